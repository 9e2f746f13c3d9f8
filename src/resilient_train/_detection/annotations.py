"""The rules for a detection record, as graph ops. Training and ``resilient-train check`` both run these."""

from typing import Any, Dict, List, NamedTuple, Optional, Tuple

from resilient_train._detection import keys
from resilient_train._detection.image_header import MAX_PIXELS, Header, exif_orientation, read_header
from resilient_train._detection.label_map import LabelMap
from resilient_train._text import printable
from resilient_train._tf import VERSION, core, tf
from resilient_train._tf.image import Tensor, bytes_of, do_not_convert
from resilient_train.augment import _formats
from resilient_train.augment._boxes import TOLERANCE, box_conditions, clip_boxes
from resilient_train.augment._conditions import Condition, first_false, listed, require, sentence

_IMAGE, _HEIGHT, _WIDTH = (key.decode() for key in (keys.IMAGE, keys.HEIGHT, keys.WIDTH))
_LABEL, _TEXT, _WEIGHT = (key.decode() for key in (keys.LABEL, keys.TEXT, keys.WEIGHT))
BOX_KEYS = tuple(key.decode() for key in keys.BOX)
_NOT_STATED = -(2**63)
_SHOWN_NAMES = 8
_SHOWN_BYTES = 100
#: How each byte of a class text is shown. TensorFlow cannot pass an error to Python that is not UTF-8.
_SPELLING = [
    chr(byte) if 32 <= byte < 127 and chr(byte) not in "\"'\\" else "%{:02X}".format(byte) for byte in range(256)
]


class Checked(NamedTuple):
    """Computing any of these raises ``InvalidArgumentError`` for a bad record. What is not used costs nothing."""

    #: The record to train on: the same bytes, unless a box had to be clipped.
    record: Tensor
    #: The encoded image. Only its header has been read.
    image: Tensor
    #: int64 ``[height, width]``, from the image's header.
    size: Tensor
    #: int64, one for each box: the class that the model will get, or 0 where that is none or is not known.
    classes: Tensor
    #: Whether a coordinate overshot [0, 1] by no more than rounding explains.
    was_clipped: Tensor
    #: Whether a label is not the id that the label map gives its text. The API goes by the text.
    label_contradicts_text: Tensor
    #: int64. Above 1, a labelling tool may have shown the image turned, while TensorFlow decodes it as it is stored.
    exif_orientation: Tensor
    #: The class texts, as the record has them.
    texts: Tensor


@do_not_convert
def check_record(
    serialized: Tensor,
    label_map: Optional[LabelMap] = None,
    num_classes: Optional[int] = None,
    max_pixels: int = MAX_PIXELS,
    allows_unknown_texts: bool = False,
) -> Checked:
    """Checks one serialized ``tf.Example``, with no ``py_func``, no table and no decoding. No boxes is valid.

    In a pipeline: ``records.map(lambda record: check_record(record, label_map, num_classes).record)``.

    Args:
        serialized: A scalar string.
        label_map: As the input reader has it. Without one, class texts are not looked up.
        num_classes: Of the model. By default, the highest id in the label map.
        max_pixels: An image whose header declares more is refused.
        allows_unknown_texts: Whether a class text may be missing from the label map. The API drops such a box.
    """
    with tf.name_scope("check_record"):
        parsed = _parse(serialized)
        header = read_header(parsed[_IMAGE], max_pixels)
        lengths = tf.stack([tf.size(parsed[key]) for key in BOX_KEYS])
        count = tf.reduce_min(lengths)
        boxes = tf.stack([parsed[key][:count] for key in BOX_KEYS], 1)
        conditions = _image_conditions(parsed, header) + _length_conditions(parsed, lengths, count)
        conditions += box_conditions(boxes, TOLERANCE)[1:]  # The first is about their shape.
        classes, contradicts, class_conditions = _classes(parsed, count, label_map, num_classes, allows_unknown_texts)

        with tf.control_dependencies([require(conditions + class_conditions)]):
            serialized, image, size, boxes, classes, contradicts = map(
                tf.identity, (serialized, parsed[_IMAGE], header.size, boxes, classes, contradicts)
            )
        clipped = clip_boxes(boxes)
        was_clipped = tf.reduce_any(tf.not_equal(clipped, boxes))
        record = tf.cond(was_clipped, lambda: with_boxes(serialized, clipped), lambda: serialized)
        record.set_shape([])
        return Checked(record, image, size, classes, was_clipped, contradicts, exif_orientation(image), parsed[_TEXT])


def _parse(serialized: Tensor) -> Dict[str, Tensor]:
    lists = {_LABEL: tf.int64, _TEXT: tf.string, **dict.fromkeys(BOX_KEYS + (_WEIGHT,), tf.float32)}
    spec: Dict[str, Any] = {key: tf.VarLenFeature(dtype) for key, dtype in lists.items()}
    spec.update({key: tf.FixedLenFeature((), tf.int64, _NOT_STATED) for key in (_HEIGHT, _WIDTH)})
    spec[_IMAGE] = tf.FixedLenFeature((), tf.string)
    parsed = tf.parse_single_example(serialized, spec)
    return {key: value.values if key in lists else value for key, value in parsed.items()}


def _image_conditions(parsed: Dict[str, Tensor], header: Header) -> List[Condition]:
    declared = tf.stack([parsed[_HEIGHT], parsed[_WIDTH]])
    declared = core.where(tf.equal(declared, tf.constant(_NOT_STATED, tf.int64)), header.size, declared)
    return [
        Condition(
            (header.format <= _formats.PNG)
            | (tf.equal(header.format, _formats.BMP) & tf.equal(header.bits_per_pixel, 24)),
            lambda: sentence(
                "the image is {}, which the detection API does not decode to [height, width, 3]",
                core.where(tf.equal(header.format, _formats.GIF), "a GIF", "a BMP of other than 24 bits a pixel"),
            ),
        ),
        Condition(
            tf.reduce_all(tf.equal(declared, header.size)),
            lambda: sentence(
                "the record declares [height, width] as {}, but the image is {}", listed(declared), listed(header.size)
            ),
        ),
    ]


def _length_conditions(parsed: Dict[str, Tensor], lengths: Tensor, count: Tensor) -> List[Condition]:
    keys = (_LABEL, _TEXT, _WEIGHT)
    sizes = tf.stack([tf.size(parsed[key]) for key in keys])
    fits = tf.equal(sizes, 0) | tf.equal(sizes, count)

    def explain() -> Tensor:
        index = first_false(fits) % len(keys)
        return sentence("{} has length {}, but the number of boxes is {}", tf.gather(keys, index), sizes[index], count)

    return [
        Condition(
            tf.reduce_all(tf.equal(lengths, count)),
            lambda: sentence("the lists [ymin, xmin, ymax, xmax] have lengths {}, but must be equal", listed(lengths)),
        ),
        Condition(tf.reduce_all(fits), explain),
    ]


def _classes(
    parsed: Dict[str, Tensor],
    count: Tensor,
    label_map: Optional[LabelMap],
    num_classes: Optional[int],
    allows_unknown: bool,
) -> Tuple[Tensor, Tensor, List[Condition]]:
    """The class of each box, whether labels and texts contradict each other, and the conditions on the classes."""
    labels, texts = parsed[_LABEL], parsed[_TEXT]
    limit = num_classes or (label_map.max_id if label_map else None)
    ids, conditions = _look_up(texts, label_map) if label_map else (tf.zeros([0], tf.int64), [])
    conditions = [] if allows_unknown else conditions
    unknown = tf.equal(ids, 0)
    is_dropped = tf.concat([unknown, tf.zeros([count], tf.bool)], 0)[:count]
    stated = tf.concat([ids, labels], 0)[:count]  # Where there are texts, the API ignores the labels.
    classes = tf.concat([stated, tf.zeros([count], tf.int64)], 0)[:count]
    in_range = (stated >= 1) & (stated <= limit) if limit else stated >= 1
    allowed = "from 1 to {}".format(limit) if limit else "from 1 on"
    conditions.append(
        _each(
            in_range | is_dropped[: tf.size(stated)],
            stated,
            count,
            "but classes go {}; 0 is the background".format(allowed),
        )
    )
    if limit:
        keys = _LABEL if label_map is None else "{} or {}".format(_LABEL, _TEXT)
        conditions.append(
            Condition(
                tf.size(stated) >= count, lambda: sentence("{} is empty, but the number of boxes is {}", keys, count)
            )
        )
    if label_map:
        known = tf.constant(sorted(label_map.names_by_id()), tf.int64)
        is_known = tf.reduce_any(tf.equal(classes[:, None], known), 1)
        conditions.append(_each(is_known | is_dropped, classes, count, "but the label map has no such id"))
    both = tf.minimum(tf.size(ids), tf.size(labels))
    contradicts = tf.reduce_any(tf.not_equal(ids[:both], labels[:both]) & ~unknown[:both])
    return classes, contradicts, conditions


def _each(is_good: Tensor, classes: Tensor, count: Tensor, rule: str) -> Condition:
    def explain() -> Tensor:
        index = first_false(is_good)
        value = tf.reduce_sum(classes[index : index + 1])
        return sentence("box {} has class {}, {}", index % tf.maximum(count, 1), value, rule)

    return Condition(tf.reduce_all(is_good), explain)


def _look_up(texts: Tensor, label_map: LabelMap) -> Tuple[Tensor, List[Condition]]:
    """A comparison with every name, since a table would need an initializer that a one-shot iterator cannot run."""
    table = label_map.ids_by_text()
    matches = tf.equal(texts[:, None], tf.constant([text.encode("utf-8") for text in table], tf.string))
    is_known = tf.reduce_any(matches, 1)
    names = ["".join(_SPELLING[byte] for byte in text.encode("utf-8")) for text in list(table)[:_SHOWN_NAMES]]
    shown = printable(", ".join("<{}>".format(name) for name in names), 300) + ", ..." * (len(table) > _SHOWN_NAMES)

    def explain() -> Tensor:
        index = first_false(is_known)
        text = bytes_of(tf.reduce_join(texts[index : index + 1], 0))[:_SHOWN_BYTES]
        spelt = tf.reduce_join(tf.gather(_SPELLING, tf.cast(text, tf.int32)), 0)
        return sentence("box {} has the class text <{}>, which is not in the label map ({})", index, spelt, shown)

    ids = tf.reduce_sum(tf.cast(matches, tf.int64) * tf.constant(list(table.values()), tf.int64), 1)
    return ids, [Condition(tf.reduce_all(is_known), explain)]


#: Every length is written as a varint of this many bytes, so that the size of each wrapper is known beforehand.
_LENGTH_BYTES = 4
_FIRST_FIELD, _SECOND_FIELD = b"\x0a", b"\x12"


def with_boxes(serialized: Tensor, boxes: Tensor) -> Tensor:
    """The record with ``boxes``, float32 ``[count, 4]``. The old lists stay, as ``image/object/orig/xmin`` and so on.

    Serialized messages that follow each other are read as one, so the new lists are simply appended.
    """
    if VERSION >= (1, 12):  # The later of two equal keys would win, but with a line in the log each time.
        serialized = tf.regex_replace(serialized, r"(\n\x16image/object/)bbox(/[xy]m(?:in|ax)\x12)", r"\1orig\2")
    floats = _as_strings(tf.reshape(tf.bitcast(tf.transpose(boxes), tf.uint8), [len(BOX_KEYS), -1]))
    key_bytes = 2 + len(BOX_KEYS[0])
    wrapper = 1 + _LENGTH_BYTES
    extras = [key_bytes + 4 * wrapper, key_bytes + 3 * wrapper, 2 * wrapper, wrapper, 0]
    features, entry, feature, float_list, values = _varints(4 * tf.shape(boxes)[0] + extras)
    keys = [_FIRST_FIELD + bytes([len(key)]) + key.encode() for key in BOX_KEYS]
    examples = tf.string_join(
        [_FIRST_FIELD, features, _FIRST_FIELD, entry, keys, _SECOND_FIELD, feature]
        + [_SECOND_FIELD, float_list, _FIRST_FIELD, values, floats]
    )
    return tf.string_join([serialized, tf.reduce_join(examples, 0)])


def _varints(numbers: Tensor) -> List[Tensor]:
    digits = numbers[:, None] // [128**index for index in range(_LENGTH_BYTES)] % 128
    return tf.unstack(_as_strings(digits + ([128] * (_LENGTH_BYTES - 1) + [0])))


def _as_strings(rows: Tensor) -> Tensor:
    """Each row of byte values as one string."""
    return tf.reduce_join(tf.gather([bytes([value]) for value in range(256)], tf.cast(rows, tf.int32)), 1)

"""Puts images and detection records through TensorFlow's decoders and the annotation rules that training runs."""

import re
import threading
from typing import Any, Callable, Dict, Iterable, List, NamedTuple, Optional, Sequence, Tuple

from resilient_train._check import labels
from resilient_train._check.image_headers import ImageHeader, header_of, is_plainly_valid_png
from resilient_train._check.precheck import PrecheckPass
from resilient_train._check.settings import Settings
from resilient_train._detection.annotations import Checked, check_record
from resilient_train._detection.image_header import MAX_PIXELS, TOO_LARGE, exif_orientation, read_header
from resilient_train._diagnosis.kinds import gist, kind_of
from resilient_train._tf import tf
from resilient_train._tf.calls import GraphCallable
from resilient_train._tf.image import Tensor
from resilient_train._tfrecord.image_signatures import FORMATS
from resilient_train.augment import decode_image

_EXIF_WITHIN = 1024


class ImageResult(NamedTuple):
    #: The kind of each fault or warning, with its message.
    findings: List[Tuple[str, str]]
    #: Height and width, or (0, 0) after a fault.
    size: Tuple[int, int] = (0, 0)
    #: The class of each box, or those that a mask holds.
    classes: Tuple[int, ...] = ()


class ImageValidator:
    """Safe to call from many threads.

    Even a branch that is not taken costs time, so each case has a graph of its own, built when it is first needed.
    """

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._max_pixels = min(settings.max_pixels or MAX_PIXELS, 2**61)
        self._calls: Dict[Callable[[Tensor], Tensor], GraphCallable] = {}
        self._lock = threading.Lock()

    def decodes_all(self, images: Iterable[bytes]) -> bool:
        """Whether all that ``image`` would take for plain JPEGs are valid. One run costs less than one for each."""
        jpegs = [data for data in images if data.startswith(b"\xff\xd8") and self._header_within_limit(data)]
        try:
            return not jpegs or bool(self._run(_brightness, jpegs))
        except tf.errors.OpError:
            return False

    def image(self, data: bytes, min_size: int, is_decoded: bool = False) -> ImageResult:
        """``is_decoded`` is what ``decodes_all`` has said of it."""
        form = FORMATS.get(data[:3], "")
        try:
            height, width = self._size_if_plainly_valid(data, form, is_decoded) or self._decoded_size(data, form)
        except tf.errors.OpError as error:
            return _refusal(error, form)
        if height * width > self._max_pixels:
            return ImageResult([("too_many_pixels", TOO_LARGE.format(height, width, "{:,}".format(self._max_pixels)))])
        if min(height, width) < min_size:
            message = "it has height {} and width {}, and the least allowed is {}".format(height, width, min_size)
            return ImageResult([("too_small", message)])
        orientation = self._run(_orientation, data)[0] if b"Exif" in data[:_EXIF_WITHIN] else 1
        warnings = [("exif_rotation", "its EXIF orientation is {}".format(orientation))] * (orientation > 1)
        warnings += [("gif", "only its first frame was decoded")] * data.startswith(b"GIF")
        return ImageResult(warnings, (height, width))

    def mask(self, data: bytes, min_size: int, is_decoded: bool = False) -> ImageResult:
        """Decodes to one channel, as DeepLab does."""
        image_result, header = self.image(data, min_size, is_decoded), header_of(data)
        if not any(image_result.size):
            return image_result
        try:
            values = self._run((_mask_values if header.bits <= 8 else _deep_mask_values) if header else _values, data)
        except tf.errors.OpError as error:
            return _refusal(error, "")
        fault = labels.mask_fault(values, header.channels if header else 1, self._settings)
        if fault:
            return ImageResult([("mask_out_of_range", "it " + fault)])
        return image_result._replace(classes=tuple(values))

    def record(
        self,
        record: bytes,
        image: bytes,
        passed: Optional[PrecheckPass],
        min_size: int,
        has_classes: bool,
        is_decoded: bool,
    ) -> ImageResult:
        """``passed`` is what the precheck made of the record."""
        form = FORMATS.get(image[:3], "")
        if passed and form:
            image_result = self.image(image, min_size, is_decoded)
            if not any(image_result.size) or passed.size in (None, image_result.size):
                return image_result._replace(classes=passed.classes)
        try:
            was_clipped, contradicts, *classes = self._run(self._rules if has_classes else self._box_rules, record)
        except tf.errors.OpError as error:
            return _refusal(error, form)
        findings, size, _ = self.image(image, min_size, is_decoded)
        if any(size):
            findings += [("clipped_box", "a coordinate overshoots [0, 1] by a rounding error")] * was_clipped
            message = "a label is not the id that the label map gives its text"
            findings += [("label_contradicts_text", message)] * contradicts
        return ImageResult(findings, size, tuple(classes))

    def _header_within_limit(self, data: bytes) -> Optional[ImageHeader]:
        header = header_of(data)
        return header if header and header.height * header.width <= self._max_pixels else None

    def _size_if_plainly_valid(self, data: bytes, form: str, is_decoded: bool) -> Sequence[int]:
        """The least work that reads every byte. Empty where that leaves a doubt."""
        header = self._header_within_limit(data)
        if header and (is_plainly_valid_png(data) if form == "PNG" else is_decoded or self.decodes_all([data])):
            return header[:2]
        return ()

    def _decoded_size(self, data: bytes, form: str) -> Sequence[int]:
        return self._run({"JPEG": self._jpeg, "PNG": self._png, "": self._other}[form], data)[:2]

    def _run(self, build: Callable[[Tensor], Tensor], data: Any) -> List[int]:
        with self._lock:
            if build not in self._calls:
                with tf.Graph().as_default():
                    feed = tf.placeholder(tf.string, [] if isinstance(data, bytes) else [None])
                    self._calls[build] = GraphCallable(feed, build(feed))
        return self._calls[build](data)

    def _rules(self, record: Tensor) -> Tensor:
        return _verdict(check_record(record, self._settings.label_map, self._settings.num_classes, self._max_pixels))

    def _box_rules(self, record: Tensor) -> Tensor:
        return _verdict(check_record(record, max_pixels=self._max_pixels))

    def _jpeg(self, data: Tensor) -> Tensor:
        """At an eighth of the size every byte is still read, and fails in the same way."""
        size = tf.image.extract_jpeg_shape(data, tf.int64)[:2]
        return self._decoded(size, lambda: tf.image.decode_jpeg(data, channels=3, ratio=8, fancy_upscaling=False))

    def _png(self, data: Tensor) -> Tensor:
        sides = tf.cast(tf.reshape(tf.decode_raw(tf.substr(data, 16, 8), tf.uint8), [2, 4]), tf.int64)
        size = tf.reduce_sum(sides * [1 << 24, 1 << 16, 1 << 8, 1], 1)[::-1]
        return self._decoded(size, lambda: tf.image.decode_png(data, channels=3))

    def _other(self, data: Tensor) -> Tensor:
        size = read_header(data, self._max_pixels).size
        with tf.control_dependencies([size]):
            return _with_a_pixel(size, decode_image(tf.identity(data)))

    def _decoded(self, size: Tensor, decode: Callable[[], Tensor]) -> Tensor:
        is_within_limit = tf.reduce_prod(tf.minimum(size, 2**31)) <= self._max_pixels
        return tf.cond(is_within_limit, lambda: _with_a_pixel(size, decode()), lambda: tf.pad(size, [[0, 1]]))


def _verdict(checked: Checked) -> Tensor:
    return tf.concat([tf.cast([checked.was_clipped, checked.label_contradicts_text], tf.int64), checked.classes], 0)


def _brightness(jpegs: Tensor) -> Tensor:
    """The sum over the first pixels. Their colours are read, and not computed."""

    def add(index: Tensor, total: Tensor) -> Tuple[Tensor, Tensor]:
        image = tf.image.decode_jpeg(jpegs[index], channels=1, ratio=8, fancy_upscaling=False)
        return index + 1, total + tf.cast(image[0, 0], tf.int64)

    count = tf.size(jpegs)
    return tf.while_loop(lambda index, _: index < count, add, [0, tf.zeros([1], tf.int64)], back_prop=False)[1]


def _mask_values(data: Tensor) -> Tensor:
    """``decode_png`` takes a JPEG too."""
    return _distinct(tf.image.decode_png(data, channels=1))


def _deep_mask_values(data: Tensor) -> Tensor:
    return _distinct(tf.image.decode_png(data, channels=1, dtype=tf.uint16))


def _values(data: Tensor) -> Tensor:
    return _distinct(decode_image(data))


def _distinct(image: Tensor) -> Tensor:
    return tf.cast(tf.unique(tf.reshape(tf.cast(image, tf.int32), [-1]))[0], tf.int64)


def _with_a_pixel(size: Tensor, image: Tensor) -> Tensor:
    """The graph optimizer drops a decoder whose output is not used."""
    return tf.concat([size, tf.cast(image[0, 0, :1], tf.int64)], 0)


def _orientation(data: Tensor) -> Tensor:
    return tf.stack([exif_orientation(data)])


def _refusal(error: Any, form: str) -> ImageResult:
    kind, message = kind_of(error.message), gist(error.message)
    code = kind.code if kind else "undecodable_image"
    if code == "undecodable_image" and form and not message.startswith("cannot decode"):
        message = "this {} is cut short or damaged ({})".format(form, message)
    return ImageResult([(code, re.sub(r"(?s), value: .*", "", message))])

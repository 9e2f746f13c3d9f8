"""Puts images and detection records through TensorFlow's decoders and the annotation rules that training runs."""

import re
import threading
from typing import Callable, Dict, List, NamedTuple, Optional, Tuple

from resilient_train._check.kinds import gist, kind_of
from resilient_train._check.screen import Sound
from resilient_train._check.settings import Settings
from resilient_train._integrations.detection.annotations import check_record
from resilient_train._integrations.image_header import MAX_PIXELS, exif_orientation, read_header
from resilient_train._tf import tf
from resilient_train._tf.calls import Call
from resilient_train._tf.image import Tensor
from resilient_train.augment import decode_image

_FORMATS = {b"\xff\xd8\xff": "JPEG", b"\x89PN": "PNG"}
_HEAD_BYTES = 1024

#: From the fed string and the image's format to the encoded image, its size, and further facts.
_Rules = Callable[[Tensor, str], Tuple[Tensor, Tensor, List[Tensor]]]


class Verdict(NamedTuple):
    #: The kind of each fault or warning, with its message.
    findings: List[Tuple[str, str]]
    #: Height and width, or (0, 0) after a fault.
    size: Tuple[int, int] = (0, 0)
    classes: Tuple[int, ...] = ()


class Inspector:
    """Safe to call from many threads. Each graph is built when it is first needed."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._max_pixels = min(settings.max_pixels or MAX_PIXELS, 2**62)
        self._calls: Dict[Tuple[_Rules, str, bool], Call] = {}
        self._lock = threading.Lock()

    def image(self, data: bytes, min_size: int) -> Verdict:
        return self._quickly(data, min_size) or self._judge(self._image_rules, data, data[:_HEAD_BYTES], min_size)

    def record(self, record: bytes, image_head: bytes, sound: Optional[Sound], min_size: int) -> Verdict:
        """``image_head`` is the beginning of the record's image, and ``sound`` what the screen made of the record."""
        verdict = sound and self._quickly(sound.image, min_size)
        if sound and verdict and sound.size in (None, verdict.size):
            return verdict._replace(classes=sound.classes)
        return self._judge(self._record_rules, record, image_head, min_size)

    def _quickly(self, data: bytes, min_size: int) -> Optional[Verdict]:
        """The verdict on a sound JPEG or PNG, from a graph that has no ops to explain a fault."""
        if data[:3] not in _FORMATS:
            return None
        verdict = self._judge(self._size_limit, data, data[:_HEAD_BYTES], min_size)
        return verdict if any(verdict.size) else None

    def _judge(self, rules: _Rules, data: bytes, head: bytes, min_size: int) -> Verdict:
        form = _FORMATS.get(head[:3], "")
        try:
            facts = self._call(rules, form, b"Exif" in head)(data)
        except tf.errors.OpError as error:
            kind, message = kind_of(error.message), gist(error.message)
            code = kind.code if kind else "undecodable_image"
            if code == "undecodable_image" and form and not message.startswith("cannot decode"):
                message = "this {} is cut short or damaged ({})".format(form, message)
            return Verdict([(code, re.sub(r"(?s), value: .*", "", message))])
        _, height, width, orientation = facts[:4]
        if min(height, width) < min_size:
            message = "it has height {} and width {}, and the least allowed is {}".format(height, width, min_size)
            return Verdict([("too_small", message)])
        was_clipped, contradicts = facts[4:6] or (0, 0)
        warnings = (
            (orientation > 1, "exif_rotation", "its EXIF orientation is {}".format(orientation)),
            (was_clipped, "clipped_box", "a coordinate overshoots [0, 1] by a rounding error"),
            (contradicts, "label_contradicts_text", "a label is not the id that the label map gives its text"),
            (head.startswith(b"GIF"), "gif", "only its first frame was decoded"),
        )
        return Verdict([(code, text) for holds, code, text in warnings if holds], (height, width), tuple(facts[6:]))

    def _call(self, rules: _Rules, form: str, may_have_exif: bool) -> Call:
        """Even a branch that is not taken costs time, so each case has a graph with only its own ops."""
        key = (rules, form, may_have_exif)
        with self._lock:
            if key not in self._calls:
                with tf.Graph().as_default():
                    feed = tf.placeholder(tf.string, [])
                    image, size, rest = rules(feed, form)
                    # A pixel is among the results, since the graph optimizer drops a decoder whose output is not used.
                    pixel = tf.cast(_decode(image, form)[0, 0, :1], tf.int64)
                    orientation = [exif_orientation(image)] if may_have_exif else tf.ones([1], tf.int64)
                    self._calls[key] = Call(feed, tf.concat([pixel, size, orientation] + rest, 0))
            return self._calls[key]

    def _record_rules(self, feed: Tensor, form: str) -> Tuple[Tensor, Tensor, List[Tensor]]:
        checked = check_record(feed, self._settings.label_map, self._settings.num_classes, self._max_pixels)
        flags = tf.cast([checked.was_clipped, checked.label_contradicts_text], tf.int64)
        return checked.image, checked.size, [flags, checked.classes]

    def _image_rules(self, feed: Tensor, form: str) -> Tuple[Tensor, Tensor, List[Tensor]]:
        size = read_header(feed, self._max_pixels).size
        with tf.control_dependencies([size]):
            return tf.identity(feed), size, []

    def _size_limit(self, feed: Tensor, form: str) -> Tuple[Tensor, Tensor, List[Tensor]]:
        if form == "JPEG":
            size = tf.image.extract_jpeg_shape(feed, tf.int64)[:2]
        else:
            sides = tf.cast(tf.reshape(tf.decode_raw(tf.substr(feed, 16, 8), tf.uint8), [2, 4]), tf.int64)
            size = tf.reduce_sum(sides * [1 << 24, 1 << 16, 1 << 8, 1], 1)[::-1]
        with tf.control_dependencies([tf.Assert(tf.reduce_prod(tf.minimum(size, 2**31)) <= self._max_pixels, [size])]):
            return tf.identity(feed), size, []


def _decode(image: Tensor, form: str) -> Tensor:
    if form == "JPEG":  # At an eighth of the size every byte is still read, and fails in the same way.
        return tf.image.decode_jpeg(image, channels=3, ratio=8, fancy_upscaling=False)
    return tf.image.decode_png(image, channels=3) if form == "PNG" else decode_image(image)

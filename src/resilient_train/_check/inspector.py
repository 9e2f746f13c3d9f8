"""Puts images and detection records through TensorFlow's decoders and the annotation rules that training runs."""

import re
import threading
from typing import Dict, List, NamedTuple, Tuple

from resilient_train._check.kinds import gist, kind_of
from resilient_train._check.settings import Settings
from resilient_train._integrations.detection.annotations import check_record
from resilient_train._integrations.image_header import MAX_PIXELS, exif_orientation, read_header
from resilient_train._tf import tf
from resilient_train._tf.calls import Call
from resilient_train._tf.image import Tensor
from resilient_train.augment import decode_image

_JPEG, _PNG = b"\xff\xd8", b"\x89P"
_NAMES = {_JPEG: "JPEG", _PNG: "PNG"}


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
        self._max_pixels = settings.max_pixels or MAX_PIXELS
        self._calls: Dict[Tuple[bool, bytes, bool], Call] = {}
        self._lock = threading.Lock()

    def image(self, data: bytes, min_size: int) -> Verdict:
        return self._judge(False, data, data, min_size)

    def record(self, record: bytes, image_head: bytes, min_size: int) -> Verdict:
        """``image_head`` is the first kilobyte of the record's image."""
        return self._judge(True, record, image_head, min_size)

    def _judge(self, is_record: bool, data: bytes, head: bytes, min_size: int) -> Verdict:
        decoder = head[:2] if head[:2] in _NAMES else b""
        try:
            facts = self._call(is_record, decoder, b"Exif" in head[:1024])(data)
        except tf.errors.OpError as error:
            kind, message = kind_of(error.message), gist(error.message)
            code = kind.code if kind else "undecodable_image"
            if code == "undecodable_image" and decoder and not message.startswith("cannot decode"):
                message = "this {} is cut short or damaged ({})".format(_NAMES[decoder], message)
            return Verdict([(code, re.sub(r"(?s), value: .*", "", message))])
        _, height, width, orientation, was_clipped, contradicts = facts[:6]
        if min(height, width) < min_size:
            message = "it has height {} and width {}, and the least allowed is {}".format(height, width, min_size)
            return Verdict([("too_small", message)])
        warnings = (
            (orientation > 1, "exif_rotation", "its EXIF orientation is {}".format(orientation)),
            (was_clipped, "clipped_box", "a coordinate overshoots [0, 1] by a rounding error"),
            (contradicts, "label_contradicts_text", "a label is not the id that the label map gives its text"),
            (head.startswith(b"GIF") and not is_record, "gif", "only its first frame was decoded"),
        )
        return Verdict([(code, text) for holds, code, text in warnings if holds], (height, width), tuple(facts[6:]))

    def _call(self, is_record: bool, decoder: bytes, may_have_exif: bool) -> Call:
        """Even a branch that is not taken costs time, so each case has a graph with only its own ops."""
        key = (is_record, decoder, may_have_exif)
        with self._lock:
            if key not in self._calls:
                with tf.Graph().as_default():
                    feed = tf.placeholder(tf.string, [])
                    self._calls[key] = Call(feed, self._facts(feed, *key))
            return self._calls[key]

    def _facts(self, feed: Tensor, is_record: bool, decoder: bytes, may_have_exif: bool) -> Tensor:
        if is_record:
            checked = check_record(feed, self._settings.label_map, self._settings.num_classes, self._max_pixels)
            image, size, orientation = checked.image, checked.size, checked.exif_orientation
            rest = [tf.cast([checked.was_clipped, checked.label_contradicts_text], tf.int64), checked.classes]
        else:
            size = read_header(feed, self._max_pixels).size
            with tf.control_dependencies([size]):
                image = tf.identity(feed)
            orientation, rest = exif_orientation(image), [tf.zeros([2], tf.int64)]
        # A pixel is among the results, since the graph optimizer drops a decoder whose output is not used.
        pixel = tf.cast(_decode(image, decoder)[0, 0, :1], tf.int64)
        return tf.concat([pixel, size, [orientation] if may_have_exif else tf.ones([1], tf.int64)] + rest, 0)


def _decode(image: Tensor, decoder: bytes) -> Tensor:
    if decoder == _JPEG:  # At an eighth of the size every byte is still read, and fails in the same way.
        return tf.image.decode_jpeg(image, channels=3, ratio=8, fancy_upscaling=False)
    return tf.image.decode_png(image, channels=3) if decoder == _PNG else decode_image(image)

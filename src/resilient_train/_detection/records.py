"""Puts the rules for annotations between the API's reader and its decoder."""

from typing import Any, Optional

import numpy as np

from resilient_train._detection.annotations import Checked, check_record
from resilient_train._detection.class_texts import likely_meant, refuse_if_no_box_is_left
from resilient_train._detection.label_map import LabelMap, read_label_map
from resilient_train._input.context import GraphInputs
from resilient_train._ledger import content_key
from resilient_train._text import printable
from resilient_train._tf import datasets, tf
from resilient_train._tfrecord.example import example_name

#: What is worth a word about a record that is used all the same. The order is that of ``_flags``.
_REMARKS = (
    "a box overshoots [0, 1] by a rounding error, and is clipped.",
    "a class label is not the id that the label map gives its class text. The API goes by the text, so check that "
    "this is the label map of these records.",
    "its EXIF data turns or flips it, which TensorFlow ignores and many labelling tools do not. If the boxes were "
    "drawn on the turned picture, save the image upright.",
)


def checked_records(context: GraphInputs, records: Any, reader: Any, num_classes: Optional[int]) -> Any:
    """The records whose annotations are valid. ``reader`` is the ``InputReader`` proto that they come from."""
    label_map = read_label_map(reader.label_map_path) if reader.label_map_path else None
    if label_map and context.mode == "train":
        refuse_if_no_box_is_left(reader.tf_record_input_reader.input_path, label_map, context.policy.max_record_bytes)

    known = {text.encode() for text in label_map.ids_by_text()} if label_map else set()

    def note_dropped(texts: Any, label_map: LabelMap) -> None:
        unknown = [(index, text) for index, text in enumerate(texts) if text not in known]
        for index, text in unknown:
            meant = likely_meant(text, label_map)
            if meant:
                message = "box {} has the class text <{}>, which is not in the label map, though <{}> is"
                raise ValueError(message.format(index, printable(text, 100), printable(meant, 100)))
        for _, text in unknown:
            message = (
                "The class <{}> is not in {}, so the API does not train on its boxes. `resilient-train report` says "
                "how many were met. If the class is wanted, add it to the label map."
            ).format(printable(text, 100), printable(label_map.path))
            key = content_key(b"class", text, context.mode.encode())
            context.ledger.record("warning", message, key, name=printable(text, 100))

    def remark(record: bytes, flags: Any, texts: Any) -> Any:
        """Names the first record of each kind, and counts the others: a phone turns every second photo."""
        if label_map:
            note_dropped(texts, label_map)
        for text in (text for text, applies in zip(_REMARKS, flags) if applies):
            message = "{}: {} The record is used. `resilient-train check` lists all such records."
            name = printable(example_name(record) or "A record without a name", 200)
            key = content_key(text.encode(), context.mode.encode())
            context.ledger.record("warning", message.format(name, text), key, name=name)
        return np.True_

    def check(record: Any) -> Any:
        checked = check_record(record, label_map, num_classes, allows_unknown_texts=True)
        flags = _flags(checked)
        drops = tf.reduce_any(tf.equal(checked.classes, 0)) & bool(label_map)
        told = tf.cond(
            tf.reduce_any(flags) | drops,
            lambda: tf.py_func(remark, [record, flags, checked.texts], tf.bool),
            lambda: tf.constant(True),
        )
        with tf.control_dependencies([told]):
            return tf.identity(checked.record)

    return records.map(datasets.without_autograph(check), max(1, getattr(reader, "num_parallel_map_calls", 1)))


def _flags(checked: Checked) -> Any:
    return tf.stack([checked.was_clipped, checked.label_contradicts_text, checked.exif_orientation > 1])

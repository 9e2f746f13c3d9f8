"""Tells a label map that names only some of the classes from one that does not fit its records."""

import collections
import contextlib
from typing import Counter, Iterator, Optional, Sequence

from resilient_train._detection import keys
from resilient_train._detection.label_map import LabelMap
from resilient_train._errors import DataError
from resilient_train._text import listed, printable
from resilient_train._tfrecord import Batch, RecordFile, example, patterns
from resilient_train._user_files import file_system

#: Records with neither a class text nor a label, after which the data is taken to have no classes.
_MAX_WITHOUT_CLASSES = 1000


def likely_meant(text: bytes, label_map: LabelMap) -> Optional[str]:
    """The name in the label map that differs from a text only by case or spaces."""
    plain = "".join(text.decode("utf-8", "replace").casefold().split())
    return next((name for name in label_map.ids_by_text() if "".join(name.casefold().split()) == plain), None)


def refuse_if_no_box_is_left(input_paths: Sequence[str], label_map: LabelMap, max_record_bytes: int) -> None:
    """Reads as far as the first box that the API keeps, which is mostly in the first record."""
    known = {text.encode() for text in label_map.ids_by_text()}
    dropped: Counter[bytes] = collections.Counter()
    try:
        for number, record in enumerate(_records(input_paths, max_record_bytes)):
            with contextlib.suppress(example.MalformedError):
                features = example.parse(record)
                texts = example.strings(record, features.get(keys.TEXT))
                if not known.isdisjoint(texts) or (
                    not texts and any(example.integers(record, features.get(keys.LABEL)))
                ):
                    return
                dropped.update(texts)
            if number >= _MAX_WITHOUT_CLASSES and not dropped:
                return
    except OSError:  # Nothing is proven, and the reader deals with the file.
        return
    if dropped:
        raise DataError(
            "{} names none of the class texts in the records, so no box would be left to train on. They have {}. Case "
            "and spaces count. Correct the label map; Policy.check_detection turns this check off.".format(
                printable(label_map.path), listed(["<{}>".format(printable(t, 40)) for t, _ in dropped.most_common()])
            )
        )


def _records(input_paths: Sequence[str], max_record_bytes: int) -> Iterator[bytes]:
    for path in (path for pattern in input_paths for path in patterns.expand(file_system(pattern), pattern)):
        with RecordFile(file_system(path), path, max_record_bytes) as file:
            yield from (record for item in file.scan() if isinstance(item, Batch) for record in item.records)

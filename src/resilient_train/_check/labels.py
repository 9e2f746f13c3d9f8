"""Checks class labels and the values of masks against the number of classes, and counts each class."""

import collections
from typing import Any, Counter, Dict, Iterable, List, Mapping, Optional, Tuple

from resilient_train._check.settings import Settings
from resilient_train._text import listed

#: What is counted for each class.
BOXES, LABELS, MASKS = "boxes", "labels", "masks"
#: By what is counted, the feature or the column that holds it, and the class.
ClassCounts = Counter[Tuple[str, str, int]]

#: DeepLab's value for the pixels that are not trained on.
_IGNORED_IN_MASKS = frozenset({255})
_MOST_ROWS_WITH_ZEROS = 10000


def label_fault(labels: Iterable[int], settings: Settings) -> Optional[str]:
    """Completes a sentence that begins with the feature's name."""
    wrong = _out_of_range(labels, settings, settings.ignored_labels)
    return "has class {}, {}".format(listed(wrong), _rule(settings)) if wrong else None


def mask_fault(values: Iterable[int], channels: int, settings: Settings) -> Optional[str]:
    ignored = settings.ignored_labels or _IGNORED_IN_MASKS
    wrong = _out_of_range(values, settings, ignored)
    if not wrong:
        return None
    message = "has pixels of class {}, {} and only {} is ignored".format(
        listed(wrong), _rule(settings), listed([str(label) for label in sorted(ignored)])
    )
    return message + ". It has colours or a palette, and TensorFlow takes their brightness" * (channels > 2)


def _out_of_range(labels: Iterable[int], settings: Settings, ignored: Any) -> List[str]:
    classes = range(settings.num_classes or 0)
    return [str(label) for label in sorted({label for label in labels if label not in classes} - ignored)]


def _rule(settings: Settings) -> str:
    return "but classes go from 0 to {}".format((settings.num_classes or 0) - 1)


def class_facts(counts: ClassCounts, settings: Settings) -> Dict[str, Any]:
    """For a subject's facts. A class that never occurs is there with 0."""
    by_source: Dict[Tuple[str, str], Dict[int, int]] = collections.defaultdict(dict)
    for (unit, name, label), count in counts.items():
        by_source[unit, name][label] = count
    boxes = by_source.pop((BOXES, ""), {})
    facts: Dict[str, Any] = {}
    if settings.label_map or (boxes and settings.num_classes):
        names = settings.label_map.names_by_id() if settings.label_map else dict.fromkeys(_ids(boxes, settings, 1), "")
        facts["classes"] = [{"id": key, "name": names[key], BOXES: boxes.get(key, 0)} for key in sorted(names) if key]
    if by_source:
        facts["labels"] = [
            {"feature": name, "unit": unit, "classes": _rows(found, settings)}
            for (unit, name), found in sorted(by_source.items())
        ]
    return facts


def _rows(found: Mapping[int, int], settings: Settings) -> List[Dict[str, int]]:
    return [{"id": label, "count": found.get(label, 0)} for label in _ids(found, settings, 0)]


def _ids(found: Iterable[int], settings: Settings, first: int) -> List[int]:
    return sorted({*found, *range(first, first + min(settings.num_classes or 0, _MOST_ROWS_WITH_ZEROS))})

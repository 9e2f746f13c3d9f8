"""What a check is asked to do."""

import contextlib
from typing import Callable, ContextManager, FrozenSet, Iterator, NamedTuple, Optional

from resilient_train._detection.label_map import LabelMap
from resilient_train._policy import Policy

#: For image files, when no least size is given. Records have none then, since a run has none.
DEFAULT_MIN_SIZE = 8

#: Takes a stage's title, its amount of work and the unit of that. It gives the function that reports work done.
Progress = Callable[[str, int, str], ContextManager[Callable[[int], object]]]


class Settings(NamedTuple):
    framing_only: bool = False
    label_map: Optional[LabelMap] = None
    num_classes: Optional[int] = None
    #: Whether every record is meant for the detection API, even one that looks like something else.
    is_detection: bool = False
    min_size: Optional[int] = None
    max_pixels: Optional[int] = None
    max_record_bytes: int = Policy().max_record_bytes
    #: Globs for the features that may be absent, or of any length.
    varying: FrozenSet[str] = frozenset()
    jobs: int = 1
    max_listed: int = 1000


@contextlib.contextmanager
def no_progress(title: str, total: int, unit: str) -> Iterator[Callable[[int], object]]:
    yield lambda amount: None

"""What a check is asked to do."""

import contextlib
from typing import Callable, ContextManager, FrozenSet, Iterator, NamedTuple, Optional, Tuple

from resilient_train._detection.label_map import LabelMap
from resilient_train._policy import Policy

#: For image files, when no least size is given. Records have none then, since a run has none.
DEFAULT_MIN_SIZE = 8

#: Takes the amount of work that has just been done.
Advance = Callable[[int], object]
#: Takes a stage's title, its amount of work and the unit of that. It gives the function that reports work done.
Progress = Callable[[str, int, str], ContextManager[Advance]]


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
    #: Whether a record that only stands out from the rest is a fault.
    strict: bool = False
    #: The features, or the columns of a list, that hold classes. By default, those of Slim and DeepLab.
    label_keys: Tuple[bytes, ...] = ()
    mask_keys: Tuple[bytes, ...] = ()
    ignored_labels: FrozenSet[int] = frozenset()
    #: The folders from which the paths in lists and annotations count.
    image_roots: Tuple[str, ...] = ()
    jobs: int = 1
    max_listed: int = 1000


@contextlib.contextmanager
def no_progress(title: str, total: int, unit: str) -> Iterator[Advance]:
    yield lambda amount: None

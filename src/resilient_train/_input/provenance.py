"""An example's identity: its source, the pass over that source, and its index there, together in one int64 tag."""

from typing import Any, Callable, Dict, List, NamedTuple, Optional, Tuple

import numpy as np

_PASS_BITS, _INDEX_BITS = 14, 30
MAX_SOURCES, MAX_OPEN_PASSES, MAX_INDEX = 1 << 19, 1 << _PASS_BITS, 1 << _INDEX_BITS

#: The tag of an example that has no identity.
UNKNOWN = -1


class TagForm(NamedTuple):
    """How to read a tensor of tags."""

    #: The tags of one example: several after a ``zip``. With one, the tensor has no dimension for them.
    width: int = 1
    #: Whether the second of two is no tag, but numbers the parts that the example was expanded into.
    has_parts: bool = False
    is_batched: bool = False
    #: Whether the tags of a batch are still in the order of its rows.
    is_aligned: bool = True

    def table(self, tags: Any) -> Any:
        """One row for each example."""
        return np.reshape(tags, (-1, self.width))


class Origin(NamedTuple):
    """Where an example is stored, as far as that is known."""

    path: str = ""
    #: Of a record, in bytes.
    offset: int = -1
    #: From 1.
    line: int = 0
    #: From 0.
    index: int = -1  # type: ignore[assignment]
    #: The strings that it began as, such as the names of files.
    texts: Tuple[bytes, ...] = ()
    #: All that it is stored as. None if that cannot be read again.
    content: Optional[bytes] = None
    part: int = -1


class Source:
    """A file, or some data in memory, as one op of a pipeline reads it.

    Args:
        number: Stands for it in tags.
        site: Numbers that op.
        name: A path, or a digest of the data.
        locate: Gives the origin of an index.
    """

    def __init__(self, number: int, site: int, name: str, locate: Callable[["Source", int], Origin]) -> None:
        self.number, self.site, self.name = number, site, name
        self._locate = locate
        #: The number of the pass that is opened next in this session.
        self.next_pass: Optional[int] = None
        #: The number of its examples, and a file's bytes, or -1.
        self.count = self.size = -1
        self.is_range = False
        #: Whether an index may mean another example in each pass.
        self.goes_by_content = False
        #: The offsets of some records, by index. The records between two of these follow each other.
        self.offsets: Dict[int, int] = {0: 0}

    @property
    def key(self) -> str:
        return "{}:{}".format(self.site, self.name)

    def origin(self, index: int) -> Origin:
        return self._locate(self, index)

    def known_offset(self, index: int) -> Tuple[int, int]:
        """The last index up to ``index`` whose offset is known, and that offset."""
        found = max(known for known in list(self.offsets) if known <= index)
        return found, self.offsets[found]

    def first_tag(self, pass_number: int) -> int:
        if self.number >= MAX_SOURCES:
            return -2 * MAX_INDEX
        return (self.number << _PASS_BITS | pass_number % MAX_OPEN_PASSES) << _INDEX_BITS


def locate_tag(tag: int, sources: List[Source]) -> Tuple[Source, int, int]:
    """The source, the pass and the index. A tag holds only the last bits of its pass, which is a recent one."""
    reading, index = divmod(int(tag), MAX_INDEX)
    source = sources[reading >> _PASS_BITS]
    latest = (source.next_pass or 1) - 1
    return source, latest - (latest - reading) % MAX_OPEN_PASSES, index

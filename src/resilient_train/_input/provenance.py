"""An example's identity: its source, the pass over that source, and its index there, together in one int64 tag."""

import base64
from typing import Any, Callable, Dict, List, NamedTuple, Optional, Tuple

import numpy as np

_PASS_BITS, _INDEX_BITS = 14, 30
MAX_SOURCES, MAX_OPEN_PASSES, MAX_INDEX = 1 << 19, 1 << _PASS_BITS, 1 << _INDEX_BITS

_KEY_BYTES, _MAX_CONTENTS = 8, 1 << 18

#: The tag of an example that has no identity.
UNKNOWN = -1
#: A reader notes an offset at least once in so many records.
_NEAR = 2048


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
    #: Whether the same content is the same example, wherever it comes.
    goes_by_content: bool = False


class Reading(NamedTuple):
    """One pass over a source, or over the parts of an example."""

    first_tag: int
    #: Whether each of the first examples is wanted, and whether those after them are.
    wanted: Any = np.ones(0, bool)
    rest_is_wanted: bool = True
    #: Whether not even gaps are needed.
    is_skipped: bool = False

    @property
    def wants_all(self) -> bool:
        return self.rest_is_wanted and bool(self.wanted.all())

    @property
    def first_wanted(self) -> int:
        """The index up to which a reader may seek."""
        return int(np.append(self.wanted, True).argmax())

    def wants(self, start: int, count: int) -> Any:
        """A bool for each of these examples."""
        known = self.wanted[start : start + count]
        return np.append(known, np.full(count - len(known), self.rest_is_wanted))


class Contents:
    """Numbers the examples of a source that has no order, by their digests. Past a limit, numbers are used again."""

    def __init__(self) -> None:
        self._indices: Dict[bytes, int] = {}
        self._others = 0

    @property
    def is_full(self) -> bool:
        return self._others > 0

    def index_of(self, digest: bytes) -> int:
        key = digest[:_KEY_BYTES]
        if key in self._indices or len(self._indices) < _MAX_CONTENTS:
            return self._indices.setdefault(key, len(self._indices))
        self._others += 1
        return _MAX_CONTENTS + self._others % (MAX_INDEX - _MAX_CONTENTS)

    def as_text(self) -> str:
        return base64.b64encode(b"".join(list(self._indices))).decode()

    def load(self, text: str) -> None:
        keys = base64.b64decode(text)
        self._indices = {keys[at : at + _KEY_BYTES]: at // _KEY_BYTES for at in range(0, len(keys), _KEY_BYTES)}
        self._others = 0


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
        #: Of some of a file's bytes.
        self.digest = ""
        self.contents: Optional[Contents] = None
        #: The offsets of some records, by index. The records between two of these follow each other.
        self.offsets: Dict[int, int] = {0: 0}

    @property
    def key(self) -> str:
        return "{}:{}".format(self.site, self.name)

    def origin(self, index: int) -> Origin:
        return self._locate(self, index)

    def known_offset(self, index: int) -> Tuple[int, int]:
        """The last index up to ``index`` whose offset is known, and that offset."""
        near = next(filter(self.offsets.__contains__, range(index, max(-1, index - _NEAR), -1)), None)
        found = max(known for known in list(self.offsets) if known <= index) if near is None else near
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

"""What reading a record file yields."""

from typing import List, NamedTuple, Optional, Union

from resilient_train._records.framing import OVERHEAD
from resilient_train._text import counted, printable


class Batch(NamedTuple):
    """Intact records that follow each other, each with the offset of its header."""

    offsets: List[int]
    records: List[bytes]

    @property
    def end(self) -> int:
        return self.offsets[-1] + len(self.records[-1]) + OVERHEAD


class Damage(NamedTuple):
    """The bytes from ``start`` up to, but without, ``end``. In a compressed file they count decompressed bytes."""

    start: int
    end: int
    reason: str
    #: Whether the range is known to be exactly one record.
    is_one_record: bool
    #: The range's bytes, or the first of them.
    sample: bytes
    compressed: bool = False
    #: An estimate of the decompressed bytes that never came out of a broken stream.
    unreadable_bytes: int = 0

    def records_lost(self, mean_record_bytes: Optional[float]) -> int:
        if self.is_one_record or not mean_record_bytes:
            return 1
        return max(1, round((self.end - self.start + self.unreadable_bytes) / mean_record_bytes))

    def describe(self) -> str:
        return "{} at {}bytes {:,}-{:,} ({})".format(
            "1 damaged record" if self.is_one_record else counted(self.end - self.start, "damaged byte"),
            "decompressed " if self.compressed else "",
            self.start,
            self.end - 1,
            printable(self.reason),
        )


class FlakyRead(NamedTuple):
    """A record that failed its checksum once and was intact on the second read. It is delivered."""

    offset: int


class NotRecords(NamedTuple):
    """The file is no TFRecord file. ``what`` completes "it is ...". This is a file's only finding."""

    what: str
    advice: str
    size: int


Finding = Union[Batch, Damage, FlakyRead, NotRecords]

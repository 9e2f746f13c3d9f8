"""Walks a record file, and accounts for each of its bytes."""

import contextlib
import struct
from typing import Any, Callable, Iterator, List, NamedTuple, Optional, Tuple, Union

from resilient_train._errors import RecordTooLargeError
from resilient_train._files import FileSystem
from resilient_train._text import counted, printable
from resilient_train._tfrecord import framing, snappy, sniff
from resilient_train._tfrecord.compression import FILLER, InflatedSource
from resilient_train._tfrecord.framing import HEADER, OVERHEAD
from resilient_train._tfrecord.resync import Gap, Resync
from resilient_train._tfrecord.sources import FileSource, Retry, Window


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


ScanItem = Union[Batch, Damage, FlakyRead, NotRecords]


_LOCAL_BUFFER_BYTES = 256 << 10
_REMOTE_BUFFER_BYTES = 4 << 20
_LARGE_RECORD_BYTES = 32 << 10
_BATCH_BYTES = 1 << 18
_BATCH_RECORDS = 2048
_SAMPLE_BYTES = 4 << 20
#: How far a file that looks like something else is searched for records that this was put in front of.
_FOREIGN_SEARCH_BYTES = 16 << 20
_SEAM = struct.Struct("<IQI")  # A footer, and the header behind it.


class RecordFile:
    """An open record file, compressed or not. Use it in a ``with`` block.

    Args:
        fs: The file system that ``path`` is on.
        path: The file.
        max_record_bytes: A larger record raises ``RecordTooLargeError``.
        retry: Wraps each access to the storage.
    """

    def __init__(
        self, fs: FileSystem, path: str, max_record_bytes: int, retry: Retry = lambda action: action()
    ) -> None:
        self._path = path
        self._max_record_bytes = max_record_bytes
        self._is_local = fs.is_local
        self._has_large_records = False
        self._file = FileSource(fs, path, retry)
        self._stored = Window(self._file, _LOCAL_BUFFER_BYTES if fs.is_local else _REMOTE_BUFFER_BYTES)
        self._window = self._stored
        self._inflated: Optional[InflatedSource] = None
        self.stat = self._file.stat
        if not self.stat.is_dir:
            self._choose_decoding()

    def __enter__(self) -> "RecordFile":
        return self

    def __exit__(self, *exc_info: Any) -> None:
        self._file.close()

    @property
    def compressed(self) -> bool:
        return self._inflated is not None

    @property
    def stored_position(self) -> int:
        """About how far the file itself has been read, whether or not it is compressed."""
        return self._file.read_to

    def record_at(self, offset: int) -> Optional[bytes]:
        """The payload of the record at ``offset``, if it is intact."""
        records = self._intact(offset, max_bytes=1)[0].records
        return records[0] if records else None

    def offset_after(self, offset: int, count: int) -> int:
        """Passes over records that are known to be intact. Only their lengths are read."""
        read, seek = self._window.file.read, self._window.file.seek
        for _ in range(count):
            seek(offset)
            offset += int.from_bytes(read(8), "little") + OVERHEAD
        return offset

    def scan(self, offset: int = 0, batch_bytes: int = _BATCH_BYTES) -> Iterator[ScanItem]:
        """Yields the findings from ``offset`` on, in the file's order."""
        if offset == 0 and (self.stat.is_dir or self.stated_length(0) is None):
            yield from self._reread_start()
            foreign = self._foreign()
            if foreign:
                yield foreign
                return
        previous = b""
        damaged = failed = False
        while True:
            batch, failed = (Batch([], []), False) if failed else self._intact(offset, batch_bytes)
            if not batch.records:
                if not self._window.reaches(offset + 1):
                    return
                self._window.forget(offset)
                batch, failed = self._intact(offset, batch_bytes)
                if batch.records or not self._window.reaches(offset + 1):
                    yield FlakyRead(offset)
                else:
                    self._refuse_if_too_large(offset)
                    gap = Resync(self._window, self._max_record_bytes).gap(offset, previous)
                    if not (damaged and self._only_repeats_damage(offset, gap)):
                        yield self._damage(offset, gap)
                    offset, damaged, failed = gap.end, True, False
            if batch.records:
                offset, previous = batch.end, batch.records[-1]
                yield batch

    def _choose_decoding(self) -> None:
        head = self._stored.read_at(0, sniff.HEAD_BYTES)
        entry = sniff.compression_entry(head)
        if entry and Resync(self._stored, self._max_record_bytes).repaired_end(0) is not None:
            entry = None  # The magic number is the length in a damaged header.
        if self._inflated:
            self._window.file.detach()
        self._inflated = InflatedSource(self._file, self._stored, entry) if entry else None
        if snappy.holds_records(head):
            self._inflated = snappy.SnappySource(self._file, self._stored, snappy.START)
        self._window = Window(self._inflated, _LOCAL_BUFFER_BYTES) if self._inflated else self._stored

    def _reread_start(self) -> Iterator[ScanItem]:
        if not self.stat.is_dir:
            self._stored.forget(0)
            self._choose_decoding()
            if self.stated_length(0) is not None:
                yield FlakyRead(0)

    def _foreign(self) -> Optional[NotRecords]:
        if self.stat.is_dir:
            return NotRecords(sniff.DIRECTORY.what, sniff.DIRECTORY.advice, 0)
        resync = Resync(self._window, self._max_record_bytes)
        if self.stated_length(0) is not None or resync.repaired_end(0) is not None:
            return None
        head = self._window.read_at(0, sniff.HEAD_BYTES)
        kind = sniff.recognise(head)
        search = resync.headers(0, _FOREIGN_SEARCH_BYTES if kind else None)
        if not (kind and kind.is_archive) and next(search, None) is not None:
            return None
        if self._inflated and self._stored.read_at(0, 1) != b"\x1f" and self._inflated.breaks(0, len(head)):
            self._window.file.detach()  # Two bytes only looked like a ZLIB header.
            self._inflated, self._window = None, self._stored
            return self._foreign()
        kind = kind or sniff.unrecognised(head)
        return NotRecords(kind.what + (" (compressed)" if self._inflated else ""), kind.advice, self.stat.size)

    def stated_length(self, offset: int) -> Optional[int]:
        return framing.payload_length(self._window.read_at(offset, HEADER.size))

    def _intact(self, offset: int, max_bytes: int) -> Tuple[Batch, bool]:
        """The intact records from ``offset`` on, and whether a failed checksum ended them."""
        if self._has_large_records and self._is_local and not self._inflated:
            with contextlib.suppress(OSError):  # A buffer would cost a copy. Any trouble is left to the way below.
                batch, failed = self._walk(self._file.bare_read(offset), offset, max_bytes)
                if batch.records or failed:
                    return batch, failed
        self._window.file.seek(offset)
        return self._walk(self._window.file.read, offset, max_bytes)

    def _walk(self, read: Callable[[int], bytes], offset: int, max_bytes: int) -> Tuple[Batch, bool]:
        """The hot loop."""
        offsets: List[int] = []
        records: List[bytes] = []
        header = read(HEADER.size)
        length = framing.payload_length(header)
        if length is None:
            return Batch(offsets, records), len(header) == HEADER.size
        limit = self._max_record_bytes if self._inflated else min(self._max_record_bytes, self._file.stat.size - offset)
        checksum, unpack, stop, failed = framing.checksum, _SEAM.unpack, offset + max_bytes, False
        for _ in range(_BATCH_RECORDS):
            if length > limit:
                break
            payload = read(length)
            seam = read(OVERHEAD)
            if len(seam) < framing.FOOTER.size or len(payload) < length:
                break
            footer, next_length, next_checksum = unpack(seam.ljust(OVERHEAD, b"\0"))
            if footer != checksum(payload):
                failed = True
                break
            offsets.append(offset)
            records.append(payload)
            offset += length + OVERHEAD
            failed = next_checksum != checksum(seam[4:12])
            if failed or offset >= stop:
                break
            length = next_length
        self._has_large_records = length >= _LARGE_RECORD_BYTES
        return Batch(offsets, records), failed

    def _refuse_if_too_large(self, offset: int) -> None:
        length = self.stated_length(offset) or 0
        if length > self._max_record_bytes and self._window.reaches(offset + OVERHEAD + length):
            raise RecordTooLargeError(
                "{}: the record at byte {:,} holds {:,} bytes, and the limit is {:,}. If records of that size are "
                "meant, raise Policy.max_record_bytes.".format(
                    printable(self._path), offset, length, self._max_record_bytes
                )
            )

    def _only_repeats_damage(self, start: int, gap: Gap) -> bool:
        """Whether this is only the stream's own checksum, which must fail after any damage."""
        breaks = self._inflated.breaks(start, gap.end) if self._inflated else []
        return gap.end - start == len(FILLER) and any(found.is_checksum for found in breaks)

    def _damage(self, start: int, gap: Gap) -> Damage:
        sample = self._window.read_at(start, min(gap.end - start, _SAMPLE_BYTES))
        damage = Damage(start, gap.end, gap.reason, gap.is_one_record, sample, self.compressed)
        breaks = self._inflated.breaks(start, gap.end) if self._inflated else []
        if not (breaks and self._inflated):
            return damage
        unreadable = int(sum(found.skipped for found in breaks) * self._inflated.expansion())
        return damage._replace(reason=breaks[0].reason, is_one_record=False, unreadable_bytes=unreadable)

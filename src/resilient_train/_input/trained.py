"""Which examples have been trained on: for each source, the passes that are over, and a bitmap for each later one."""

import base64
import zlib
from typing import Any, Dict, Tuple

import numpy as np


class Bitmap:
    """A set of small numbers."""

    def __init__(self, text: str = "") -> None:
        self._bytes = np.frombuffer(zlib.decompress(base64.b64decode(text)) if text else b"", np.uint8).copy()

    def add(self, numbers: Any) -> None:
        missing = (int(numbers.max()) >> 3) + 1 - len(self._bytes)
        if missing > 0:
            self._bytes = np.concatenate([self._bytes, np.zeros(max(missing, len(self._bytes) // 4), np.uint8)])
        np.bitwise_or.at(self._bytes, numbers >> 3, (128 >> (numbers & 7)).astype(np.uint8))

    def as_bools(self) -> Any:
        """Up to the last number in the set."""
        bools = np.unpackbits(self._bytes).view(bool)
        return bools[: len(bools) - bools[::-1].argmax()] if bools.any() else bools[:0]

    def has_all(self, count: int) -> bool:
        whole, rest = divmod(count, 8)
        if (
            count < 0
            or len(self._bytes) < whole + bool(rest)
            or (rest and self._bytes[whole] >> 8 - rest != (1 << rest) - 1)
        ):
            return False
        return bool((self._bytes[:whole] == 255).all())

    def __str__(self) -> str:
        return base64.b64encode(zlib.compress(self._bytes.tobytes(), 1)).decode()


class SourceProgress:
    """``clock`` counts the examples that the source's op has delivered, and stands for time."""

    def __init__(self) -> None:
        #: The passes before this one are over: their examples were trained on, filtered out or held out.
        self.passes_over = 0
        self.passes: Dict[int, Bitmap] = {}
        #: By pass and index, for examples that were expanded: a bit for each part that was trained on, and the clock.
        self.parts: Dict[Tuple[int, int], Tuple[int, int]] = {}
        #: As a ``Source`` has them.
        self.count = self.size = -1
        self.offsets: Dict[int, int] = {}
        self._last_seen: Dict[int, int] = {}

    def add(self, pass_number: int, indices: Any, clock: int) -> None:
        if pass_number >= self.passes_over:
            self.passes.setdefault(pass_number, Bitmap()).add(indices)
            self._last_seen[pass_number] = clock

    def add_part(self, pass_number: int, index: int, part: int, clock: int) -> int:
        """Returns the bits of the example's parts."""
        bits = self.parts.get((pass_number, index), (0, 0))[0] | 1 << part
        self.parts[pass_number, index] = bits, clock
        self.passes.setdefault(pass_number, Bitmap())
        self._last_seen[pass_number] = clock
        return bits

    def finish_example(self, pass_number: int, index: int) -> None:
        self.add(pass_number, np.array([index]), self.parts.pop((pass_number, index))[1])

    def close_passes(self, long_ago: int) -> None:
        """An example that has not come since ``long_ago`` is in no buffer, so something has dropped it."""
        for key in [key for key, (_, clock) in self.parts.items() if clock < long_ago]:
            self.finish_example(*key)
        latest = max(self.passes, default=-1)
        while self.passes_over <= latest:
            first = self.passes_over
            is_whole = first in self.passes and self.passes[first].has_all(self.count)
            seen = self._last_seen.setdefault(first, self._last_seen.get(latest, 0))
            if not (is_whole or (first < latest and seen < long_ago)):
                break
            self.passes.pop(first, None)
            del self._last_seen[first]
            self.passes_over += 1

    def as_json(self) -> Dict[str, Any]:
        return {
            "passes_over": self.passes_over,
            "passes": {number: str(bitmap) for number, bitmap in self.passes.items() if number >= self.passes_over},
            "parts": [[*key, "{:x}".format(bits)] for key, (bits, _) in self.parts.items()],
            "count": self.count,
            "size": self.size,
            "offsets": self.offsets,
        }

    @classmethod
    def from_json(cls, stored: Dict[str, Any]) -> "SourceProgress":
        progress = cls()
        progress.passes_over, progress.count, progress.size = (int(stored[k]) for k in ("passes_over", "count", "size"))
        progress.passes = {int(number): Bitmap(text) for number, text in stored["passes"].items()}
        progress.parts = {(int(number), int(index)): (int(bits, 16), 0) for number, index, bits in stored["parts"]}
        progress.offsets = {int(index): int(offset) for index, offset in stored["offsets"].items()}
        return progress

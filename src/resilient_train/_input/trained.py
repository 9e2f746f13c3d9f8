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
    """An example is accounted for when it has been delivered, or is known to have been dropped."""

    def __init__(self) -> None:
        #: The passes before this one are over.
        self.passes_over = 0
        self.passes: Dict[int, Bitmap] = {}
        #: By pass and index, for examples that were expanded: a bit for each part that is accounted for.
        self.parts: Dict[Tuple[int, int], int] = {}
        #: As a ``Source`` has them.
        self.count = self.size = -1
        self.digest = ""
        self.offsets: Dict[int, int] = {}
        self.contents = ""

    def add(self, pass_number: int, indices: Any) -> None:
        if pass_number >= self.passes_over:
            self.passes.setdefault(pass_number, Bitmap()).add(indices)

    def add_part(self, pass_number: int, index: int, part: int, count: int) -> None:
        """``count`` is that of the example's parts, or -1."""
        bits = self.parts[pass_number, index] = self.parts.get((pass_number, index), 0) | 1 << part
        if bits + 1 == 1 << max(0, count):
            del self.parts[pass_number, index]
            self.add(pass_number, np.array([index]))

    def close_passes(self, before: int = 0) -> None:
        """Closes those that are whole, and those ``before`` a pass, which the caller knows to be in no buffer."""
        first = self.passes_over
        while self.passes_over < before or self.passes.get(self.passes_over, Bitmap()).has_all(self.count or -1):
            self.passes.pop(self.passes_over, None)
            self.passes_over += 1
        if self.passes_over > first:
            self.parts = {key: bits for key, bits in self.parts.items() if key[0] >= self.passes_over}

    def as_json(self) -> Dict[str, Any]:
        return {
            "passes_over": self.passes_over,
            "passes": {number: str(bitmap) for number, bitmap in self.passes.items()},
            "parts": [[*key, "{:x}".format(bits)] for key, bits in self.parts.items()],
            **{name: getattr(self, name) for name in ("count", "size", "offsets", "digest", "contents")},
        }

    @classmethod
    def from_json(cls, stored: Dict[str, Any]) -> "SourceProgress":
        progress = cls()
        progress.passes_over, progress.count, progress.size = (int(stored[k]) for k in ("passes_over", "count", "size"))
        progress.passes = {int(number): Bitmap(text) for number, text in stored["passes"].items()}
        progress.parts = {(int(number), int(index)): int(bits, 16) for number, index, bits in stored["parts"]}
        progress.offsets = {int(index): int(offset) for index, offset in stored["offsets"].items()}
        progress.digest, progress.contents = stored.get("digest", ""), stored.get("contents", "")
        return progress

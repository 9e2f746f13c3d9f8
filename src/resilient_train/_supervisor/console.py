"""The encoding of a child's stderr. On Windows, Python writes Unicode to a console, but a code page to a pipe."""

import codecs
import io
import os
import sys


def is_windows_console() -> bool:
    return sys.platform == "win32" and os.isatty(2)


def child_encoding() -> str:
    return (sys.stderr.encoding if sys.platform == "win32" else None) or "utf-8"


def write_unicode() -> None:
    """For a child whose supervisor has a console. PYTHONIOENCODING would change a redirected stdout too."""
    stream = io.TextIOWrapper(io.FileIO(2, "w", closefd=False), "utf-8", "backslashreplace", write_through=True)
    sys.stderr = sys.__stderr__ = stream  # type: ignore[misc]


def flush() -> None:
    """If nobody reads stderr, Python would fail at this as it exits, and with a code of its own."""
    try:
        sys.stderr.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)


class StderrWriter:
    """Passes on a child's bytes as they are, or to a Windows console as text."""

    def __init__(self) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace") if is_windows_console() else None

    def write(self, chunk: bytes) -> int:
        """Returns how many bytes it has taken."""
        if self._decoder is None:
            return os.write(2, chunk)
        sys.stderr.write(self._decoder.decode(chunk))
        sys.stderr.flush()
        return len(chunk)

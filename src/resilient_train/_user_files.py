"""Opens the files that people name and type, without TensorFlow unless a URL needs it."""

import json
import os
from typing import List, NamedTuple

from resilient_train._errors import DataError
from resilient_train._files import LOCAL, FileSystem, is_url
from resilient_train._text import printable
from resilient_train._tfrecord import sniff

#: The last bytes of a checkpoint's index, and of a checkpoint in the old format of one file.
_TABLE_MAGIC = (0xDB4775248B80FB57).to_bytes(8, "little")
#: A longer line of a text file is refused.
MAX_LINE_BYTES = 64 << 20


class UnreadableFileError(DataError):
    """A label map, a config or a list cannot be understood. The message names the file, the line and the cause."""

    def __init__(self, path: str, problem: str, line: int = 0) -> None:
        super().__init__(path, problem, line)
        self.path, self.problem, self.line = path, problem, line

    def __str__(self) -> str:
        return "{}{}: {}".format(printable(self.path), ", line {}".format(self.line) * bool(self.line), self.problem)


class Text(NamedTuple):
    content: str
    #: Empty for plain UTF-8. Otherwise it completes "it is saved as ...".
    odd_encoding: str


def file_system(path: str) -> FileSystem:
    if not is_url(path):
        return LOCAL
    from resilient_train._tf import gfile

    return gfile.GFileSystem()


def as_path(text: str) -> str:
    """A typed path, for the file system. Where the locale lacks its characters, as "C" does, it is taken as UTF-8."""
    try:
        os.fsencode(text)
    except UnicodeEncodeError:
        return text if is_url(text) else os.fsdecode(text.encode("utf-8"))
    return text


def read_head(path: str) -> bytes:
    with file_system(path).open(path) as file:
        return file.read(sniff.HEAD_BYTES)


def is_checkpoint_table(path: str) -> bool:
    fs = file_system(path)
    with fs.open(path) as file:
        file.seek(max(0, fs.stat(path).size - len(_TABLE_MAGIC)))
        return file.read(len(_TABLE_MAGIC)) == _TABLE_MAGIC


def _read_lines(path: str) -> bytes:
    pieces: List[bytes] = []
    line_bytes = 0
    with file_system(path).open(path) as file:
        for piece in iter(lambda: file.read(1 << 20), b""):
            pieces.append(piece)
            line_bytes = 0 if b"\n" in piece or b"\r" in piece else line_bytes + len(piece)
            if line_bytes >= MAX_LINE_BYTES:
                problem = "it is longer than {} MB. Check that the file has its line ends.".format(MAX_LINE_BYTES >> 20)
                raise UnreadableFileError(path, problem, sum(each.count(b"\n") for each in pieces) + 1)
    return b"".join(pieces)


def read_text(path: str, has_lines: bool = True) -> Text:
    """A text file in any Unicode encoding, with ``\\n`` at the ends of its lines."""
    fs = file_system(path)
    try:
        if fs.stat(path).is_dir:
            raise UnreadableFileError(path, "it is a directory. Name the file inside it.")
        kind = sniff.identify(read_head(path))
        if kind is not sniff.EMPTY and not kind.is_plain_text:
            raise UnreadableFileError(path, "it is {}, where a typed text is expected.".format(kind.what))
        data = _read_lines(path) if has_lines else fs.read(path)
    except OSError as error:
        raise UnreadableFileError(path, "it cannot be read ({}).".format(error.strerror)) from error
    encoding = json.detect_encoding(data)
    try:
        content = data.decode(encoding)
    except UnicodeDecodeError as error:
        problem = "byte 0x{:02x} is not valid {}. Save the file as UTF-8.".format(data[error.start], error.encoding)
        raise UnreadableFileError(path, problem, data.count(b"\n", 0, error.start) + 1) from error
    odd = {"utf-8": "", "utf-8-sig": "UTF-8 with a byte order mark"}.get(encoding, encoding.upper())
    return Text(content.replace("\r\n", "\n").replace("\r", "\n"), odd)

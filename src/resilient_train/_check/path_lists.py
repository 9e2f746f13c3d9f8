"""Reads a list of image paths as people and spreadsheets write it."""

import collections
import csv
import io
import os
import re
import unicodedata
from typing import Iterator, List, NamedTuple, Tuple

from resilient_train._files import is_url
from resilient_train._user_files import UnreadableFileError, as_path, read_text

IMAGE_ENDING = re.compile(r"(?i)\.(jpe?g|jfif|png|gif|bmp|webp|tiff?|heic|avif|jp2)$")

#: None of them is in a line of one path, so the last makes one cell of it.
_DELIMITERS = ",;\t| \x1f"
_SAMPLE_CHARACTERS = 1 << 15


class Row(NamedTuple):
    line: int
    #: The image, and then its label if the list has a second column of paths. A cell that is not there is empty.
    cells: Tuple[str, ...]


def read_list(path: str) -> List[Row]:
    """Leaves out blank rows, comments, and the titles and headers above the first path."""
    text = read_text(path).content
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise UnreadableFileError(path, "it holds zero bytes, as after a crash. Write the list again.", line)
    try:
        sample = text[:_SAMPLE_CHARACTERS]
        rows = list(_rows(text, max(_DELIMITERS, key=lambda delimiter: _score(path, sample, delimiter))))
    except csv.Error as error:
        raise UnreadableFileError(path, "it is no CSV file, or a quote is never closed ({}).".format(error)) from error
    paths = collections.Counter(at for row in rows for at, cell in enumerate(row.cells) if IMAGE_ENDING.search(cell))
    if not paths:
        raise UnreadableFileError(path, "no column holds paths of images, such as pages/1.png.")
    columns = sorted(at for at, count in paths.items() if 2 * count >= max(paths.values()))[:2]
    rows = [Row(row.line, tuple("".join(row.cells[at : at + 1]) for at in columns)) for row in rows]
    first = next(at for at, row in enumerate(rows) if any(map(IMAGE_ENDING.search, row.cells)))
    for row in rows[first:]:
        if any("\n" in cell for cell in row.cells):
            raise UnreadableFileError(path, "a quote is not closed on its line.", row.line)
    return rows[first:]


def locate(list_path: str, cell: str) -> str:
    """A relative path counts from the working directory or, if it is not there, from the list's own."""
    if is_url(cell) or os.path.exists(cell):
        return cell
    beside = os.path.join(os.path.dirname(list_path), cell)
    return beside if is_url(beside) or os.path.exists(beside) else cell


def why_missing(list_path: str, cell: str) -> str:
    others = (
        (cell.replace("\\", "/"), "it exists with forward slashes, which this system needs"),
        (unicodedata.normalize("NFC", cell), "it exists with its accents stored as single characters (NFC)"),
        (unicodedata.normalize("NFD", cell), "it exists with its accents stored apart (NFD), as macOS does it"),
    )
    for other, reason in others:
        if other != cell and os.path.exists(locate(list_path, as_path(other))):
            return reason
    if os.path.isabs(cell) or is_url(cell):
        return "it does not exist"
    return "it is neither in the working directory nor beside the list"


def _rows(text: str, delimiter: str) -> Iterator[Row]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    line = 1
    for row in reader:
        cells = tuple(as_path(cell.strip()) for cell in row)
        if any(cells) and not (cells[0].startswith("#") and not re.fullmatch(r"#\S+", cells[0])):
            yield Row(line, cells)
        line = reader.line_num + 1


def _score(path: str, sample: str, delimiter: str) -> Tuple[int, int]:
    """The right delimiter gives the most files that exist and, among those, the most cells that look like one."""
    cells = [cell for row in _rows(sample, delimiter) for cell in row.cells if IMAGE_ENDING.search(cell)]
    return sum(os.path.exists(locate(path, cell)) for cell in cells), len(cells)

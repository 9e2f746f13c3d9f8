"""Reads a list of image paths as people and spreadsheets write it."""

import collections
import csv
import io
import os
import re
from typing import Callable, Counter, Iterator, List, NamedTuple, Optional, Sequence, Tuple

from resilient_train._user_files import UnreadableFileError, as_path

IMAGE_ENDING = re.compile(r"(?i)\.(jpe?g|jfif|png|gif|bmp|webp|tiff?|heic|avif|jp2)$")
NUMBER = re.compile(r"[-+]?(\d+([.,]\d*)?|\.\d+)([eE][-+]?\d+)?")

#: None of them is in a line of one path, so the last makes one cell of it.
_DELIMITERS = ",;\t| \x1f"
_SAMPLE_CHARACTERS = 1 << 15
_SAMPLE_ROWS = 200


class NoPathsError(UnreadableFileError):
    """The file is some other text."""


class Row(NamedTuple):
    line: int
    cells: Tuple[str, ...]

    def cell(self, column: Optional[int]) -> str:
        """A cell that is not there is empty."""
        return "" if column is None or column >= len(self.cells) else self.cells[column]


class Table(NamedTuple):
    #: The titles above the data. The header is the last that has a name for each column of paths.
    titles: List[Row]
    rows: List[Row]
    #: That of the image, and then that of its label if there is a second column of paths.
    path_columns: List[int]

    @property
    def header(self) -> Row:
        return next((row for row in reversed(self.titles) if all(map(row.cell, self.path_columns))), Row(0, ()))

    def column(self, *names: str) -> Optional[int]:
        """The column with the first of these names that the header has. Case, spaces and punctuation do not count."""
        found = [_plain(cell) for cell in self.header.cells]
        return next((found.index(_plain(name)) for name in names if _plain(name) in found), None)

    def filled_columns(self) -> List[int]:
        return sorted({at for row in self.rows for at, cell in enumerate(row.cells) if cell})


def read_list(path: str, text: str, exists: Callable[[str], bool]) -> Table:
    """Leaves out blank rows and comments. ``exists`` tells whether a cell names an image that is there."""
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise UnreadableFileError(path, "it holds zero bytes, as after a crash. Write the list again.", line)
    try:
        sample = text[:_SAMPLE_CHARACTERS]
        rows = list(_rows(text, max(_DELIMITERS, key=lambda delimiter: _score(sample, delimiter, exists))))
    except csv.Error as error:
        raise UnreadableFileError(path, "it is no CSV file, or a quote is never closed ({}).".format(error)) from error
    is_path: Callable[[str], object] = IMAGE_ENDING.search
    paths = _columns_with(is_path, rows)
    if not paths:  # Names without an ending, as in Pascal VOC's ImageSets.
        is_path = exists
        paths = _columns_with(is_path, [Row(row.line, row.cells[:1]) for row in rows[:_SAMPLE_ROWS]])
    if not paths:
        problem = "no column holds paths of images, such as pages/1.png. For names with no ending, give --image-root."
        raise NoPathsError(path, problem)
    columns = sorted(at for at, count in paths.items() if 2 * count >= max(paths.values()))[:2]
    first = next(at for at, row in enumerate(rows) if any(is_path(row.cell(column)) for column in columns))
    below = rows[first : first + _SAMPLE_ROWS]
    first = next((at for at in range(first) if _is_data(rows[: at + 1], below, columns)), first)
    for row in rows[first:]:
        if any("\n" in row.cell(column) for column in columns):
            raise UnreadableFileError(path, "a quote is not closed on its line.", row.line)
    return Table(rows[:first], rows[first:], columns)


def _is_data(above: Sequence[Row], below: Sequence[Row], path_columns: Sequence[int]) -> bool:
    """Whether the last row of ``above``, which has no valid path, is a faulty row like those ``below`` and no title."""
    row = above[-1]
    width = collections.Counter(map(_filled, below)).most_common(1)[0][0]
    numbered = [cell for cell in row.cells if cell]
    if numbered == [str(at) for at in range(len(numbered))] and len(numbered) >= width - 1:  # As pandas names columns.
        return False
    if len(above) > 1 and _filled(above[-2]) >= width > 1 and row.cell(path_columns[0]) != "":
        return _filled(row) <= width and any(char.isdigit() or char in "./\\" for char in "".join(row.cells))
    for at, cell in enumerate(row.cells):
        others = [other.cell(at) for other in below]
        if not cell:
            continue
        if at in path_columns:
            if _info(cell) in map(_info, others) or re.fullmatch(r"\S+\.[A-Za-z]\w{0,4}|\d+", cell):
                return True
            if os.path.dirname(cell) and os.path.dirname(cell) in map(os.path.dirname, others):
                return True
        elif _filled(row) >= width - 1 and (cell in others or all(map(NUMBER.fullmatch, [cell, *others[:3]]))):
            return True
    return False


def _info(path: str) -> str:
    """Alike for ``img_001`` and ``img_27.jpg``. A name with no digit is like no other."""
    stem = os.path.splitext(path)[0]
    return re.sub(r"\d+", "0", stem) if re.search(r"\d", stem) else path


def _filled(row: Row) -> int:
    return sum(map(bool, row.cells))


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name).lower()


def _columns_with(test: Callable[[str], object], rows: Sequence[Row]) -> Counter[int]:
    return collections.Counter(at for row in rows for at, cell in enumerate(row.cells) if cell and test(cell))


def _rows(text: str, delimiter: str) -> Iterator[Row]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    line = 1
    for row in reader:
        cells = tuple(as_path(cell.strip()) for cell in row)
        is_comment = cells and cells[0].startswith("#") and not re.fullmatch(r"#\S*", cells[0])
        if any(cells) and not is_comment and not (delimiter == " " and cells[0] == "#"):
            yield Row(line, cells)
        line = reader.line_num + 1


def _score(sample: str, delimiter: str, exists: Callable[[str], bool]) -> Tuple[int, int, int]:
    """The right delimiter gives the most files that exist, then the most cells that look like one, or a number."""
    rows = list(_rows(sample, delimiter))[:_SAMPLE_ROWS]
    cells = [cell for row in rows for cell in row.cells]
    paths = list(filter(IMAGE_ENDING.search, cells))
    found = sum(map(exists, paths or [row.cells[0] for row in rows]))
    return found, len(paths), sum(bool(NUMBER.fullmatch(cell)) for cell in cells)

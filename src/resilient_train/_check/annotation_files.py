"""Reads lists and Pascal VOC files into one form: an image, and what the file says about it."""

import collections
import os
from typing import Counter, List, NamedTuple, Optional, Tuple
from xml.etree import ElementTree

from resilient_train._check import boxes
from resilient_train._check.boxes import Box
from resilient_train._check.path_lists import NUMBER, Row, Table
from resilient_train._check.settings import Settings
from resilient_train._text import counted, listed
from resilient_train._user_files import UnreadableFileError, as_path, file_system

_CLASS_COLUMNS = ("class", "class name", "label", "label name", "class id", "category", "name")
#: What a file of Pascal VOC can hold that bears on training, and is not checked.
_OTHER_SHAPES = ("part", "polygon", "robndbox")


class Entry(NamedTuple):
    """A row of a list, or an annotation file."""

    path: str
    #: 0 for a whole file.
    line: int
    #: As they are typed: the image, and then its mask if there is one.
    images: Tuple[str, ...]
    #: The height and the width, if it declares them.
    sides: Tuple[str, ...] = ()
    boxes: Tuple[Box, ...] = ()
    #: The name of the column with the class of the whole image, and the cell.
    label: Optional[Tuple[str, str]] = None
    #: For one of several in a file that has no lines to go by.
    name: str = ""


class Entries(NamedTuple):
    entries: List[Entry]
    #: What the files hold besides, and how else they were read. Each is a part of a sentence.
    notes: List[str]


def has_boxes(table: Table) -> bool:
    return None not in map(table.column, boxes.COORDINATES)


def of_list(path: str, table: Table, settings: Settings) -> Entries:
    corners = [table.column(name) for name in boxes.COORDINATES] if has_boxes(table) else []
    sides = [table.column(name, "image " + name, "img " + name) for name in boxes.SIDES]
    sides = sides if corners and None not in sides else []  # Without corners, they may be those of a box.
    others = [at for at in table.filled_columns() if at not in table.path_columns + corners + sides]
    named = table.column(*map(os.fsdecode, settings.label_keys), *(() if settings.label_keys else _CLASS_COLUMNS))
    if corners:
        is_only_text = len(others) == 1 and not any(NUMBER.fullmatch(row.cell(others[0])) for row in table.rows)
        label = others[0] if named is None and is_only_text else named
    elif named is None and len(others) == 1 and not settings.label_keys:
        label = others[0] if _holds_classes(table.rows, others[0], settings) else None
    else:
        label = named if _holds_classes(table.rows, named, settings) else None

    def title(at: int) -> str:
        return table.header.cell(at) or "column {}".format(at + 1)

    def entry(row: Row) -> Entry:
        found = Entry(path, row.line, tuple(map(row.cell, table.path_columns)), tuple(map(row.cell, sides)))
        if not corners:
            return found if label is None else found._replace(label=(title(label), row.cell(label)))
        box = Box(tuple(map(row.cell, corners)), None if label is None else row.cell(label))
        return found._replace(boxes=(box,) * any(box.coordinates))  # A row with no box is an image with no object.

    notes = []
    if table.titles:
        lines = [str(row.line) for row in table.titles]
        notes.append("{} {} taken for the header".format("line" if len(lines) == 1 else "lines", listed(lines)))
    unused = [title(at) for at in others if at != label]
    if unused:
        hint = " (boxes are, under a header with xmin, ymin, xmax and ymax)" * (not corners and len(unused) >= 4)
        notes.append("not checked: " + listed(unused, 12) + hint)
    return Entries([entry(row) for row in table.rows], notes)


def _holds_classes(rows: List[Row], column: Optional[int], settings: Settings) -> bool:
    numbers = sum(boxes.whole_number(row.cell(column)) is not None for row in rows)
    return bool(settings.num_classes) and 2 * numbers > len(rows)


class VocReader:
    """Collects the entries of Pascal VOC files."""

    def __init__(self) -> None:
        self._entries: List[Entry] = []
        self._other_shapes: Counter[str] = collections.Counter()

    def read(self, path: str) -> None:
        """Raises ``UnreadableFileError`` and ``OSError``."""
        try:
            root = ElementTree.fromstring(file_system(path).read(path))
        except (ElementTree.ParseError, ValueError, LookupError) as error:
            raise UnreadableFileError(path, "it is not valid XML in UTF-8 ({}).".format(error)) from error
        if root.tag != "annotation":
            raise UnreadableFileError(path, "it is no Pascal VOC file, whose outer element is <annotation>.")
        found = []
        for element in root.findall("object"):
            others = [shape for shape in _OTHER_SHAPES if element.find(shape) is not None]
            self._other_shapes.update(others)
            if element.find("bndbox") is not None or not others:
                corners = tuple(_text(element, "bndbox/" + name) for name in boxes.COORDINATES)
                found.append(Box(corners, _text(element, "name")))
        sides = () if root.find("size") is None else tuple(_text(root, "size/" + side) for side in boxes.SIDES)
        image = as_path(_text(root, "filename")) or stem_of(path)
        self._entries.append(Entry(path, 0, (image,), sides, tuple(found)))

    def entries(self) -> Entries:
        others = ["{} with <{}>".format(counted(n, "object"), name) for name, n in sorted(self._other_shapes.items())]
        return Entries(self._entries, ["not checked: the shapes of " + listed(others)] * bool(others))


def stem_of(path: str) -> str:
    return os.path.splitext(os.path.basename(path))[0]


def _text(element: ElementTree.Element, path: str) -> str:
    return (element.findtext(path) or "").strip()

"""The rules for a box in pixels, as a CSV file or Pascal VOC has it. They are those for a detection record."""

import math
import re
from typing import Iterator, NamedTuple, Optional, Tuple

from resilient_train._check.path_lists import NUMBER
from resilient_train._check.settings import Settings
from resilient_train._text import listed, printable

#: The share of a side by which a box may overshoot. Training allows the same.
TOLERANCE = 0.01
COORDINATES, SIDES = ("xmin", "ymin", "xmax", "ymax"), ("height", "width")

_NOT_FINITE = re.compile(r"(?i)[-+]?(nan|inf|infinity)")
_AMBIGUOUS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")

Size = Tuple[float, float]


class Box(NamedTuple):
    """As it is typed."""

    #: In the order of ``COORDINATES``.
    coordinates: Tuple[str, ...]
    #: None if the file has no classes.
    label: Optional[str]
    #: Whether the first class is 0. If not, that is the background.
    counts_from_zero: bool = False
    #: Where its file does not give it a line or a place of its own.
    name: str = ""


class BoxFault(Exception):
    def __init__(self, kind: str, message: str) -> None:
        super().__init__(kind, message)
        self.kind, self.message = kind, message


def declared_size(sides: Tuple[str, ...], actual: Optional[Tuple[int, int]]) -> Optional[Size]:
    """The height and the width that boxes are divided by. Raises ``BoxFault``."""
    if not sides:
        return actual
    height, width = (_number(name, text) for name, text in zip(SIDES, sides))
    if not (height > 0 and width > 0) or (actual and (height, width) != actual):
        truth = ", but the image has {} and {}".format(*actual) if actual else ""
        raise BoxFault("wrong_declared_size", "it declares height {:g} and width {:g}{}".format(height, width, truth))
    return height, width


def box_warnings(box: Box, size: Optional[Size]) -> Iterator[Tuple[str, str]]:
    """The kind and the message of each. Raises ``BoxFault``."""
    xmin, ymin, xmax, ymax = values = [_number(name, text) for name, text in zip(COORDINATES, box.coordinates)]
    shown = "the box is [{}] as [xmin, ymin, xmax, ymax]".format(", ".join(map("{:g}".format, values)))
    if not all(map(math.isfinite, values)):
        raise BoxFault("box_not_finite", shown)
    overshoot = 0.0
    if size:
        shown += ", in an image of width {1:g} and height {0:g}".format(*size)
        shares = [value / side for value, side in zip(values, size[::-1] * 2)]
        overshoot = max(-min(shares), max(shares) - 1)
    if overshoot > TOLERANCE:
        raise BoxFault("box_outside", shown)
    if xmin > xmax or ymin > ymax:
        raise BoxFault("box_inverted", shown)
    if overshoot > 0:
        yield "clipped_box", shown
    if xmin == xmax or ymin == ymax:
        yield "empty_box", shown


class BoxClasses:
    """Looks up the class of a box, which may be a name or a number."""

    def __init__(self, settings: Settings) -> None:
        self._label_map = settings.label_map
        self._ids = self._label_map.ids_by_text() if self._label_map else {}
        self._known = self._label_map.names_by_id() if self._label_map else {}
        self._highest = settings.num_classes or (self._label_map.max_id if self._label_map else None)

    def id_of(self, label: str) -> Optional[int]:
        """None where the options do not tell. Raises ``BoxFault``."""
        if not label:
            raise BoxFault("bad_row", "the box has no class")
        number = self._ids.get(label, whole_number(label))
        if self._label_map and number not in self._known and (self._ids or number is not None):
            message = "the class <{}> is not in the label map ({})"
            raise BoxFault("class_not_in_label_map", message.format(printable(label, 100), listed(list(self._ids), 8)))
        if number is None or not self._highest:
            return None
        if not 1 <= number <= self._highest:
            message = "the box has class {}, but classes go from 1 to {}; 0 is the background"
            raise BoxFault("class_out_of_range", message.format(number, self._highest))
        return number


def whole_number(text: str) -> Optional[int]:
    found = re.fullmatch(r"([-+]?\d{1,18})([.,]0{1,2})?", text)
    return int(found.group(1)) if found else None


def _number(name: str, text: str) -> float:
    if _AMBIGUOUS.fullmatch(text):
        raise BoxFault("bad_row", "{} is {}, whose comma can mean two things. Leave it out".format(name, text))
    if not (NUMBER.fullmatch(text) or _NOT_FINITE.fullmatch(text)):
        what = "<{}>, which is no number".format(printable(text, 40)) if text else "missing"
        raise BoxFault("bad_row", "{} is {}".format(name, what))
    return float(text.replace(",", "."))

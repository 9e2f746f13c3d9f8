"""Checks the Python arguments of the ops, while the graph is built."""

import math
import numbers
from typing import Any, Optional, Sequence, Tuple, Union

#: ``(height, width)``, or one number for both.
Size = Union[int, Sequence[int]]
#: A size in which a side may be None, for no limit.
Limit = Union[int, Sequence[Optional[int]]]


def is_whole(value: Any, least: int) -> bool:
    return isinstance(value, numbers.Integral) and not isinstance(value, bool) and int(value) >= least


def pair(name: str, value: Any, least: int = 1, allow_none: bool = False) -> Tuple[Any, Any]:
    """``value`` as ``(height, width)``."""
    sides = value.tolist() if hasattr(value, "tolist") else value
    if not isinstance(sides, (list, tuple)):
        sides = (sides, sides)
    if len(sides) != 2 or not all(is_whole(side, least) or (allow_none and side is None) for side in sides):
        raise ValueError(
            "{} must be a Python integer of at least {}, or a (height, width) pair of them{}; got {!r}.".format(
                name, least, ", with None for no limit" if allow_none else "", value
            )
        )
    height, width = (None if side is None else int(side) for side in sides)
    return height, width


def fraction(name: str, value: Any) -> float:
    if not (isinstance(value, numbers.Real) and 0 <= float(value) <= 1):
        raise ValueError("{} must be a number from 0 to 1; got {!r}.".format(name, value))
    return float(value)


def positive(name: str, value: Any) -> float:
    if not (isinstance(value, numbers.Real) and 0 < float(value) < math.inf):
        raise ValueError("{} must be a finite number above 0; got {!r}.".format(name, value))
    return float(value)


def padding_mode(mode: Any) -> str:
    """The mode in capitals. Like ``tf.pad``, accepts any case."""
    if not isinstance(mode, str) or mode.upper() not in ("CONSTANT", "REFLECT", "SYMMETRIC"):
        raise ValueError("mode must be 'CONSTANT', 'REFLECT' or 'SYMMETRIC'; got {!r}.".format(mode))
    return mode.upper()

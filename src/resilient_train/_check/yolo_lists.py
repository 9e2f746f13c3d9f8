"""Reads the lists of the YOLO trainers: on each line an image, and then ``x1,y1,x2,y2,class`` for each box."""

import re
from typing import Optional, Tuple

from resilient_train._check.annotation_files import Entries, Entry
from resilient_train._check.boxes import Box
from resilient_train._check.path_lists import IMAGE_ENDING
from resilient_train._user_files import as_path

_BOX = re.compile(r"[^\s,]+(,[^\s,]+){4}")
_LINE = re.compile(r"(.*?{})(\s.*)?".format(IMAGE_ENDING.pattern[len("(?i)") : -len("$")]), re.IGNORECASE)
_SAMPLE_LINES = 200


def of_yolo_list(path: str, text: str) -> Optional[Entries]:
    """None for any other text."""
    lines = [(number, line.strip()) for number, line in enumerate(text.split("\n"), 1)]
    lines = [(number, line) for number, line in lines if line and not line.startswith("# ")]
    words = [word for _, line in lines[:_SAMPLE_LINES] for word in _split(line)[1].split()]
    if 2 * sum(bool(_BOX.fullmatch(word)) for word in words) <= len(words):
        return None
    entries = []
    for number, line in lines:
        image, rest = _split(line)
        entries.append(Entry(path, number, (as_path(image),), boxes=tuple(map(_box, rest.split()))))
    return Entries(entries, [])


def _split(line: str) -> Tuple[str, str]:
    found = _LINE.fullmatch(line)
    return (found.group(1), found.group(3) or "") if found else (line.split()[0], line[len(line.split()[0]) :])


def _box(word: str) -> Box:
    *corners, label = (word.split(",", 4) + [""] * 4)[:5]
    return Box(tuple(corners), label, counts_from_zero=True)

"""Finds the images that a list or an annotation names."""

import os
import re
import unicodedata
from typing import Dict, Iterator, List, Optional, Sequence

from resilient_train._check.path_lists import IMAGE_ENDING
from resilient_train._files import is_url, join
from resilient_train._text import listed
from resilient_train._user_files import as_path, file_system

_USUAL_FOLDERS = ("images", "JPEGImages")
_ENDINGS = (".jpg", ".png", ".jpeg", ".JPEG", ".JPG", ".PNG", ".bmp")
_SAMPLE = 200


class ImageRoots:
    """The folders that paths count from, in the order in which they are tried.

    Args:
        source: The list or the annotation.
        given: By the user. Without any, it is the working directory, that of ``source``, and the usual ones near it.
    """

    def __init__(self, source: str, given: Sequence[str]) -> None:
        home, split = os.path.dirname(source), re.split(r"[\W_]", os.path.basename(source))[0]
        self._is_given = bool(given)
        parent = os.path.dirname(home) if is_url(home) else os.path.normpath(os.path.join(home, os.pardir))
        self._own = list(given) or list(dict.fromkeys(["", home]))
        near = [join(folder, name) for folder in (home, parent) for name in _USUAL_FOLDERS] + [parent]
        near += [join(folder, split) for folder in (home, *near) if split]  # As train/ for train_labels.csv.
        self._near = [] if given else [folder for folder in near if file_system(folder).exists(folder)]
        #: Whether a name with no ending stands for an image with one.
        self.adds_endings = True
        self._found: Dict[str, Optional[str]] = {}
        #: The one near folder that is in use.
        self.chosen: Optional[str] = None

    def exists(self, name: str) -> bool:
        return self.locate(name) is not None

    def settle(self, names: Sequence[str]) -> None:
        """Keeps to one near folder at most, so that a missing image is not replaced by another of its name."""
        sample = [name for name in names[:: 1 + len(names) // _SAMPLE] if name]
        left = [name for name in sample if not _locate(name, self._own)]
        hits = {folder: sum(bool(_locate(name, [folder])) for name in left) for folder in self._near}
        best = max(self._near, key=hits.__getitem__, default=None)
        self.chosen = best if best is not None and hits[best] > len(sample) - len(left) else None
        self._near, self._found = [] if self.chosen is None else [self.chosen], {}

    def locate(self, name: str) -> Optional[str]:
        if name not in self._found:
            self._found[name] = _locate(name, self._own + self._near, self.adds_endings)
        return self._found[name]

    def why_missing(self, name: str) -> str:
        others = (
            (name, "it exists with an ending, which the row lacks"),
            (name.replace("\\", "/"), "it exists with forward slashes, which this system needs"),
            (unicodedata.normalize("NFC", name), "it exists with its accents stored as single characters (NFC)"),
            (unicodedata.normalize("NFD", name), "it exists with its accents stored apart (NFD), as macOS does it"),
            (os.path.splitext(name)[0], "it exists with another ending"),
        )
        for other, reason in others:
            if _locate(as_path(other), self._own + self._near):
                return reason
        if self._is_given or self.chosen is not None:
            return "it is not in " + listed(self._own if self._is_given else self._near)
        if os.path.isabs(name) or is_url(name):
            return "it does not exist"
        return "it is neither in the working directory nor beside the file that names it"


def _locate(name: str, folders: List[str], adds_endings: bool = True) -> Optional[str]:
    if not name or "\0" in name:
        return None
    endings = _ENDINGS if adds_endings and not IMAGE_ENDING.search(name) else ("",)
    paths = (path + ending for path in _places(name, folders) for ending in endings)
    return next((path for path in paths if file_system(path).exists(path)), None)


def _places(name: str, folders: List[str]) -> Iterator[str]:
    """A path that begins with a slash may count from a folder too, as in DeepLab's lists."""
    if is_url(name) or os.path.isabs(name):
        yield name
    if not is_url(name):
        yield from (join(folder, name.lstrip("/")) for folder in folders)

"""Checks images in files, alone or each with its mask."""

import collections
import functools
import os
from typing import Dict, Iterator, List, NamedTuple, Optional, Sequence, Tuple

from resilient_train._check import labels, reading, traits
from resilient_train._check.examples import RecordValidator
from resilient_train._check.findings import Finding, Result, Subject
from resilient_train._check.image_headers import ImageHeader, header_of
from resilient_train._check.parallel import in_order
from resilient_train._check.path_lists import IMAGE_ENDING
from resilient_train._check.schema import Schema
from resilient_train._check.settings import DEFAULT_MIN_SIZE, Progress, Settings
from resilient_train._text import counted, printable
from resilient_train._user_files import file_system

_IMAGE, _MASK = "the image", "the mask"


class Item(NamedTuple):
    """An image, and the picture that labels it. Either may be absent."""

    image: Optional[str]
    mask: Optional[str] = None
    #: Where a list names it.
    name: Optional[str] = None


class _Picture(NamedTuple):
    """What is kept of a file that has been decoded."""

    #: None after a fault.
    size: Optional[Tuple[int, int]] = None
    header: Optional[ImageHeader] = None
    classes: Tuple[int, ...] = ()


def pair_up(root: Tuple[str, str], images: Sequence[str], others: Sequence[str], result: Result) -> List[Item]:
    """Pairs by the path below each of the two ``root`` folders, without its ending. A label may be any file."""
    sides: List[Dict[str, List[str]]] = [collections.defaultdict(list), collections.defaultdict(list)]
    for side, folder, paths in zip(sides, root, (images, others)):
        for path in paths:
            side[os.path.splitext(path[len(folder) :].lstrip("/\\"))[0]].append(path)
    has_text_labels = bool(others) and all(path.endswith((".txt", ".cache")) for path in others)
    items = []
    for stem in sorted({*sides[0], *sides[1]}):
        pictures, partners = sides[0][stem], sides[1][stem]
        masks = [path for path in partners if IMAGE_ENDING.search(path)]
        if not partners:  # With boxes in text files, an image with no object needs none.
            message = "it has no label in " + printable(root[1])
            result.add(Finding("unpaired", path, message, is_harmless=has_text_labels) for path in pictures)
        elif not pictures and os.path.basename(stem) != "classes" and not partners[0].endswith(".cache"):
            result.add(Finding("unpaired", path, "it has no image in " + printable(root[0])) for path in partners)
        elif len(pictures) > 1 or len(masks) > 1:
            first, second = (pictures if len(pictures) > 1 else masks)[:2]
            result.add([Finding("unpaired", second, "its partner could as well be that of " + printable(first))])
        if len(pictures) == len(masks) == 1:
            items.append(Item(pictures[0], masks[0]))
        else:
            items += [Item(path) for path in pictures] + [Item(None, path) for path in masks]
    return items


class ImageCheck:
    """A file that several lists, annotations or folders hold is decoded and reported once."""

    def __init__(self, settings: Settings, validator: RecordValidator, result: Result, progress: Progress) -> None:
        self._settings = settings
        self._validator = validator
        self._result = result
        self._progress = progress
        #: By the absolute path, and whether the file's values were checked as a mask's.
        self._pictures: Dict[Tuple[str, bool], _Picture] = {}

    def size_of(self, image: Optional[str]) -> Optional[Tuple[int, int]]:
        """Of an image that has been checked, and is valid."""
        return self._picture(image, _IMAGE).size if image else None

    def check(
        self, kind: str, name: str, items: Sequence[Item], classes: labels.ClassCounts, has_boxes: bool = False
    ) -> Subject:
        """Adds the masks' classes to ``classes``. Images with boxes need not be alike: the API converts them."""
        files = [(path, role, item.name) for item in items for path, role in _files_of(item)]
        new = {self._key(*file[:2]): file for file in reversed(files) if self._key(*file[:2]) not in self._pictures}
        wanted = list(new.values())[::-1]
        with self._progress(name, len(wanted), "image") as advance:
            for file, (picture, findings) in in_order(lambda file: self._decode(*file), wanted, self._settings.jobs):
                self._pictures[self._key(*file[:2])] = picture
                self._result.add(findings)
                advance(1)
        for item in items:
            self._result.add(self._mismatch(item))
            classes.update((labels.MASKS, "the masks", label) for label in self._picture(item.mask, _MASK).classes)
        if wanted and not has_boxes:
            self._result.add(self._odd_ones(files))
        pairs = sum(bool(item.image and item.mask) for item in items)
        summary = counted(len(files), "image") + " read" + ", {}".format(counted(pairs, "pair")) * bool(pairs)
        return Subject(kind, name, summary, {"images": len(files), "pairs": pairs})

    def _key(self, path: str, role: str) -> Tuple[str, bool]:
        return os.path.abspath(path), role == _MASK and bool(self._settings.num_classes)

    def _picture(self, path: Optional[str], role: str) -> _Picture:
        return self._pictures[self._key(path, role)] if path else _Picture()

    def _decode(self, path: str, role: str, name: Optional[str]) -> Tuple[_Picture, List[Finding]]:
        fs = file_system(path)
        try:
            if fs.stat(path).size > self._settings.max_record_bytes:
                message = "the file has " + counted(fs.stat(path).size, "byte")
                return _Picture(), [Finding("record_too_large", path, message)]
            data = reading.patiently(functools.partial(fs.read, path))
        except reading.READ_ERRORS as error:
            return _Picture(), [reading.unreadable(path, error)._replace(name=name)]
        validator = self._validator.image_validator()
        decode = validator.mask if self._key(path, role)[1] else validator.image
        findings, size, classes = decode(data, self._settings.min_size or DEFAULT_MIN_SIZE)
        picture = _Picture(size, header_of(data), classes) if any(size) else _Picture()
        return picture, [Finding(kind, path, message, name=name) for kind, message in findings]

    def _mismatch(self, item: Item) -> Iterator[Finding]:
        size, label = self.size_of(item.image), self._picture(item.mask, _MASK).size
        if item.image and item.mask and size and label and size != label:
            height, width = size
            # As for assert_valid(scaled_mask=True): one factor takes the larger to within a pixel of the smaller.
            is_scaled = abs(height * label[1] - width * label[0]) < max(sum(size), sum(label))
            is_scaled &= max(abs(height - label[0]), abs(width - label[1])) > 1  # Else it is a slip, not a scale.
            message = "it has height {} and width {}, but {} has {} and {}".format(*label, printable(item.image), *size)
            yield Finding("scaled_label" if is_scaled else "mismatched", item.mask, message, name=item.name)

    def _odd_ones(self, files: Sequence[Tuple[str, str, Optional[str]]]) -> Iterator[Finding]:
        """The images are compared as the records of a set are, and so are the masks."""
        for role in (_IMAGE, _MASK):
            headers = {(path, name): self._picture(path, role).header for path, each, name in files if each == role}
            shapes = {file: (role.encode(), traits.IMAGE, 1, header) for file, header in headers.items() if header}
            tally = traits.Tally()
            tally.add(len(shapes), collections.Counter(shapes.values()))
            usual = Schema(tally, self._settings, "file")
            for (path, name), shape in shapes.items() if usual.has_exceptions() else ():
                for kind, message, is_harmless in usual.differences([shape]):
                    yield Finding(kind, path, message, name=name, is_harmless=is_harmless)


def _files_of(item: Item) -> List[Tuple[str, str]]:
    return [(path, role) for path, role in ((item.image, _IMAGE), (item.mask, _MASK)) if path]

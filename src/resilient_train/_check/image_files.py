"""Checks images in files: folders of them, ``images/`` and ``labels/`` pairs, and lists."""

import collections
import functools
import os
from typing import Dict, Iterator, List, NamedTuple, Optional, Sequence, Tuple

from resilient_train._check import path_lists, reading
from resilient_train._check.examples import RecordValidator
from resilient_train._check.findings import Finding, Result, Subject
from resilient_train._check.parallel import in_order
from resilient_train._check.path_lists import IMAGE_ENDING
from resilient_train._check.settings import DEFAULT_MIN_SIZE, Progress, Settings
from resilient_train._text import counted, printable
from resilient_train._user_files import file_system


class Item(NamedTuple):
    """An image, with the picture that labels it if there is one."""

    paths: Tuple[str, ...]
    #: Where a list names it.
    name: Optional[str] = None


def pair_up(root: Tuple[str, str], images: Sequence[str], labels: Sequence[str], result: Result) -> List[Item]:
    """Pairs by the path below each of the two ``root`` folders, without its ending. A label may be any file."""
    sides: List[Dict[str, List[str]]] = [collections.defaultdict(list), collections.defaultdict(list)]
    for side, folder, paths in zip(sides, root, (images, labels)):
        for path in paths:
            side[os.path.splitext(path[len(folder) :].lstrip("/\\"))[0]].append(path)
    items = []
    for stem in sorted({*sides[0], *sides[1]}):
        pictures, partners = sides[0][stem], sides[1][stem]
        masks = [path for path in partners if IMAGE_ENDING.search(path)]
        if not partners:
            result.add(Finding("unpaired", path, "it has no label in " + printable(root[1])) for path in pictures)
        elif not pictures and os.path.basename(stem) != "classes":
            result.add(Finding("unpaired", path, "it has no image in " + printable(root[0])) for path in partners)
        elif len(pictures) > 1 or len(masks) > 1:
            first, second = (pictures if len(pictures) > 1 else masks)[:2]
            result.add([Finding("unpaired", second, "its partner could as well be that of " + printable(first))])
        if len(pictures) == len(masks) == 1:
            items.append(Item((pictures[0], masks[0])))
        else:
            items += [Item((path,)) for path in pictures + masks]
    return items


def listed_in(path: str, result: Result) -> List[Item]:
    """Raises ``UnreadableFileError``. An image that several rows name, as one for each box, is checked once."""
    items: Dict[Tuple[str, ...], Item] = {}
    for row in path_lists.read_list(path):
        where = "{}, line {}".format(path, row.line)
        if not all(row.cells):
            what = "no label" if IMAGE_ENDING.search(row.cells[0]) else "no image"
            result.add([Finding("bad_row", path, "this row names " + what, name="line {}".format(row.line))])
        elif row.cells not in items:
            located = [(cell, path_lists.locate(path, cell)) for cell in row.cells]
            absent = [cell for cell, found in located if not file_system(found).exists(found)]
            result.add(Finding("missing_file", cell, path_lists.why_missing(path, cell), name=where) for cell in absent)
            items[row.cells] = Item(tuple(found for cell, found in located if cell not in absent), where)
    return list(items.values())


def check_images(
    kind: str,
    name: str,
    items: Sequence[Item],
    settings: Settings,
    validator: RecordValidator,
    result: Result,
    progress: Progress,
) -> None:
    with progress(name, len(items), "image") as advance:
        for _, findings in in_order(lambda item: list(_findings(item, settings, validator)), items, settings.jobs):
            result.add(findings)
            advance(1)
    images, pairs = sum(len(item.paths) for item in items), sum(len(item.paths) == 2 for item in items)
    summary = counted(images, "image") + " read" + ", {}".format(counted(pairs, "pair")) * bool(pairs)
    result.subjects.append(Subject(kind, name, summary, {"images": images, "pairs": pairs}))


def _findings(item: Item, settings: Settings, validator: RecordValidator) -> Iterator[Finding]:
    sizes = []
    for path in item.paths:
        fs = file_system(path)
        try:
            if fs.stat(path).size > settings.max_record_bytes:
                yield Finding("record_too_large", path, "the file has " + counted(fs.stat(path).size, "byte"))
                continue
            data = reading.patiently(functools.partial(fs.read, path))
        except reading.READ_ERRORS as error:
            yield reading.unreadable(path, error)._replace(name=item.name)
            continue
        image_result = validator.image_validator().image(data, settings.min_size or DEFAULT_MIN_SIZE)
        yield from (Finding(kind, path, message, name=item.name) for kind, message in image_result.findings)
        sizes += [image_result.size] if any(image_result.size) else []
    if len(sizes) == 2 and sizes[0] != sizes[1]:
        (height, width), label = sizes
        # As for assert_valid(scaled_mask=True): one factor takes the larger to within a pixel of the smaller.
        is_scaled = abs(height * label[1] - width * label[0]) < max(map(sum, sizes))
        is_scaled &= max(abs(height - label[0]), abs(width - label[1])) > 1  # Else it is a slip, not a scale.
        message = "it has height {} and width {}, but {} has {} and {}".format(
            *label, printable(item.paths[0]), *sizes[0]
        )
        yield Finding("scaled_label" if is_scaled else "mismatched", item.paths[1], message, name=item.name)

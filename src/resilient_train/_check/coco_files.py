"""Reads an annotation file of COCO."""

import collections
import json
from typing import Any, DefaultDict, Dict, List, Optional

from resilient_train._check.annotation_files import Entries, Entry
from resilient_train._check.boxes import Box
from resilient_train._check.findings import Finding, Result
from resilient_train._text import counted, printable
from resilient_train._user_files import UnreadableFileError, as_path, read_text


def of_coco_file(path: str, result: Result) -> Optional[Entries]:
    """None for any other JSON. An annotation that refers to nothing goes into ``result``."""
    text = read_text(path, has_lines=False).content
    try:
        content = json.loads(text)
    except (ValueError, RecursionError) as error:
        if '"images"' not in text and '"annotations"' not in text:
            return None
        problem = "it is not valid JSON ({}).".format(getattr(error, "msg", "it is nested too deeply"))
        raise UnreadableFileError(path, problem, getattr(error, "lineno", 0)) from error
    images, annotations, categories = (_objects(content, key) for key in ("images", "annotations", "categories"))
    if not any("file_name" in image for image in images):
        return None
    names = {str(each.get("id")): str(each.get("name", "")) for each in categories}
    boxes: DefaultDict[str, List[Box]] = collections.defaultdict(list)
    known = {str(image.get("id")) for image in images}
    for number, each in enumerate(annotations, 1):
        name, image, category = (
            "annotation {:,}".format(number),
            str(each.get("image_id")),
            str(each.get("category_id")),
        )
        if image not in known or ("bbox" in each and category not in names):
            key, value = ("category_id", category) if image in known else ("image_id", image)
            problem = "its {} is {}, which the file does not list".format(key, printable(value, 40))
            result.add([Finding("annotation", path, problem, name=name)])
        elif "bbox" in each:
            boxes[image].append(Box(_corners(each["bbox"]), names[category] or category, name=name))
    entries = [
        Entry(
            path,
            0,
            (as_path(str(image.get("file_name") or "")),),
            (str(image["height"]), str(image["width"])) if {"height", "width"} <= image.keys() else (),
            tuple(boxes[str(image.get("id"))]),
            name="image {}".format(printable(str(image.get("id")), 40)),
        )
        for image in images
    ]
    masks = sum(bool(each.get("segmentation")) for each in annotations)
    return Entries(entries, ["not checked: " + counted(masks, "segmentation")] if masks else [])


def _objects(content: Any, key: str) -> List[Dict[str, Any]]:
    found = content.get(key) if isinstance(content, dict) else None
    return [each for each in found if isinstance(each, dict)] if isinstance(found, list) else []


def _corners(bbox: Any) -> Any:
    """COCO has the width and the height in place of the second corner."""
    values = (bbox + [""] * 4)[:4] if isinstance(bbox, list) and len(bbox) <= 4 else [""] * 4
    if all(isinstance(value, (int, float)) and not abs(value) > 1e300 for value in values):
        return tuple(map(str, (values[0], values[1], values[0] + values[2], values[1] + values[3])))
    return tuple(value if isinstance(value, str) and not value else repr(value) for value in values)

"""Reads a label map, as the detection API does. It refuses one in which the API would overlook a class."""

from typing import Dict, NamedTuple, Tuple

from resilient_train._detection import text_format
from resilient_train._text import listed, printable
from resilient_train._user_files import UnreadableFileError, read_text

_FORM = "Give each class a block of its own, as in item { id: 1 name: 'cat' }."
_FIELDS = ("name", "id", "display_name", "keypoints", "ancestor_ids", "descendant_ids", "frequency", "instance_count")
_MAX_ID = 2**31 - 1


class LabelMapItem(NamedTuple):
    id: int
    name: str
    display_name: str = ""


class LabelMap(NamedTuple):
    path: str
    items: Tuple[LabelMapItem, ...]
    #: Set if the file is not plain UTF-8, which is all that the detection API reads.
    odd_encoding: str = ""
    #: What the API accepts, and may not be meant: each a line and a message.
    doubts: Tuple[Tuple[int, str], ...] = ()

    @property
    def max_id(self) -> int:
        return max(item.id for item in self.items)

    def names_by_id(self) -> Dict[int, str]:
        return {item.id: item.display_name or item.name for item in reversed(self.items)}

    def ids_by_text(self) -> Dict[str, int]:
        """The class that the API gives a text: it looks among names and display names, and takes the higher id."""
        names = {item.name: item.id for item in self.items if item.name}
        shown = {item.display_name: item.id for item in self.items if item.display_name}
        return {text: max(names.get(text, 0), shown.get(text, 0)) for text in {**names, **shown}}


def read_label_map(path: str) -> LabelMap:
    """Raises ``UnreadableFileError``, with the line and the cause."""
    text = read_text(path)
    root = text_format.parse(path, text.content)
    for field in root.fields:
        if field.name != "item":
            raise UnreadableFileError(path, "a label map has no field {}. {}".format(field.name, _FORM), field.line)
    items, doubts = [], []
    ids: Dict[str, int] = {}
    for field in root.all("item", "message"):
        item = _item(field)
        if item.name and ids.setdefault(item.name, item.id) != item.id:
            problem = "{} has both id {} and id {}, and a record with that class text gets the last."
            doubts.append((field.line, problem.format(printable(item.name), ids[item.name], item.id)))
        for name in ("name", "display_name"):
            texts = [each.text for each in field.children.all(name, "string")]
            if len(set(texts)) > 1:
                doubts.append(
                    (field.line, "one item has {}: {}, and only the last counts.".format(name, listed(texts)))
                )
        items.append(item)
    if not any(item.id for item in items):
        raise UnreadableFileError(path, "it names no class. " + _FORM)
    return LabelMap(path, tuple(items), text.odd_encoding, tuple(doubts))


def _item(field: text_format.TextField) -> LabelMapItem:
    block = field.children
    for inner in block.fields:
        if inner.name not in _FIELDS:
            raise UnreadableFileError(block.path, "an item has no field {}. {}".format(inner.name, _FORM), inner.line)
    ids = block.all("id", "word")
    if len({value.text for value in ids}) > 1:
        problem = "one item holds several classes (id: {}), and the detection API would keep only the last. {}"
        raise UnreadableFileError(block.path, problem.format(listed([each.text for each in ids]), _FORM), ids[1].line)
    number, name, display_name = block.integer("id") or 0, block.string("name"), block.string("display_name")
    if 0 < number <= _MAX_ID or (number == 0 and "background" in (name, display_name)):
        return LabelMapItem(number, name, display_name)
    problem = "{} has id {}. Count the classes from 1; 0 is the background.".format(printable(name) or "it", number)
    raise UnreadableFileError(block.path, problem if ids else "this item has no id. " + _FORM, field.line)

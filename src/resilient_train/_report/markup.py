"""Builds HTML as a tree, so that no text can turn into markup."""

from typing import Iterable, Union
from xml.etree.ElementTree import Element

from resilient_train._text import printable

Content = Union[Element, str, Iterable[Element]]

_MAX_TEXT = 8000


def tag(selector: str, *content: Content, **attributes: object) -> Element:
    """``tag("p.note", "text")`` is ``<p class="note">text</p>``. An attribute's underscores become hyphens."""
    name, *classes = selector.split(".")
    element = Element(name, {key.replace("_", "-"): str(value) for key, value in attributes.items()})
    if classes:
        element.set("class", " ".join(classes))
    for part in content:
        if isinstance(part, str):
            text = printable(part.replace("\t", " "), _MAX_TEXT, keep_newlines=True)
            if len(element):
                element[-1].tail = (element[-1].tail or "") + text
            else:
                element.text = (element.text or "") + text
        else:
            element.extend([part] if isinstance(part, Element) else list(part))
    return element

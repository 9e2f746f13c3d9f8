"""Works out what to call a failed example, and what to keep of it."""

import io
import os
import re
from typing import Any, Dict, List, NamedTuple, Optional, Sequence, Tuple

import numpy as np

from resilient_train._input.provenance import Origin
from resilient_train._text import printable
from resilient_train._tfrecord.example import example_name
from resilient_train._user_files import file_system

_MAX_TEXT_BYTES = 1024
_MAX_FILE_COPY_BYTES = 64 << 20
_MEDIA_FILE = r"(?i)[^\s?]+\.(jpe?g|png|gif|bmp|tiff?|webp|npy|wav)"


class NamedExample(NamedTuple):
    name: str
    #: The bytes that make it the same example the next time.
    content: List[bytes]
    copies: List[Tuple[str, bytes]]
    details: Dict[str, Any]


def identify(origins: Sequence[Origin], element: Sequence[Any], fallback: str, max_names: int = 8) -> NamedExample:
    """Args:
    origins: One for each stream that was zipped into the example.
    element: The values that went into the work that failed.
    fallback: The name of an example that has no better one.
    max_names: How many of its texts the name shows.
    """
    telling = [origin for origin in origins if origin.path or origin.texts] or origins[:1] or [Origin()]
    first, *others = [
        (_stored if origin.path else _in_memory)(origin, element, fallback, max_names) for origin in telling
    ]
    name = " with ".join(dict.fromkeys(each.name for each in [first, *others]))
    part = telling[0].part
    return NamedExample(
        name + ", part {:,}".format(part + 1) * (part > 0),
        [data for each in [first, *others] for data in each.content] + [b"%d" % part] * (part > 0),
        list(dict.fromkeys(copy for each in [first, *others] for copy in each.copies)),
        first.details,
    )


def _stored(origin: Origin, element: Sequence[Any], fallback: str, max_names: int) -> NamedExample:
    """A record or a line of a file."""
    details: Dict[str, Any] = {"path": origin.path}
    if origin.offset >= 0:
        number = ", record {:,}".format(origin.index + 1) if origin.index >= 0 else ""
        where, details["offset"] = "at byte {:,}{}".format(origin.offset, number), origin.offset
    elif origin.line:
        where, details["line"] = "at line {}".format(origin.line), origin.line
    else:
        where, details["index"] = "at record {:,}".format(origin.index + 1), origin.index
    where = "{} {}".format(printable(origin.path), where)
    if origin.content is None:
        names = [example_name(item) or _file_in(item) for value in element for item in _strings(value)]
    else:
        names = [_file_in(origin.content) if origin.line else example_name(origin.content)]
    name = details["example_name"] = next((name for name in names if name), None)
    ending = ".txt" if origin.line else ".example" if origin.offset >= 0 else ".bin"
    copies = _copies(element) if origin.content is None else [(ending, origin.content)]
    content = [os.fsencode(origin.path)] + [data for _, data in copies] + [b"%d" % origin.line] * bool(origin.line)
    return NamedExample("{} ({})".format(printable(name, 200), where) if name else where, content, copies, details)


def _in_memory(origin: Origin, element: Sequence[Any], fallback: str, max_names: int) -> NamedExample:
    strings = origin.texts or [item for value in element for item in _strings(value)]
    texts = _unique([example_name(item) or _text(item) for item in strings])
    files = {text: _file_content(text) for text in texts[:max_names]}
    copies = [(_ending(path), data) for path, data in files.items() if data is not None]
    paths = [path for path, data in files.items() if data is not None]
    names = [
        text if re.fullmatch(r"[^\s?,]*", text) else _file_in(text.encode("utf-8", "surrogateescape"))
        for text in texts[:max_names]
    ]
    shown = [printable(text, 200) for text in paths or names if text] + ["..."] * (len(texts) > max_names)
    if origin.index >= 0:
        fallback = "example {:,} of the input (index {})".format(origin.index + 1, origin.index)
    # What a later stage gets may differ from epoch to epoch, so a name counts for more than the values do.
    content = [text.encode("utf-8", "backslashreplace") for text in texts] + [data for _, data in copies]
    copies = copies or _copies(element)
    if not (texts and origin.texts):
        content += (
            [data for _, data in copies]
            if origin.index < 0
            else [b"%d" % (0 if origin.goes_by_content else origin.index), origin.content or b""]
        )
    details: Dict[str, Any] = {"path": next(iter(paths), None), "example_name": next(filter(None, names), None)}
    details.update({"index": origin.index} if origin.index >= 0 else {})
    return NamedExample(", ".join(shown) or fallback, content, copies, details)


def _strings(value: Any) -> List[bytes]:
    if isinstance(value, bytes):
        return [value]
    return list(value.ravel()) if isinstance(value, np.ndarray) and value.dtype == object else []


def _unique(texts: Sequence[Optional[str]]) -> List[str]:
    return list(dict.fromkeys(text for text in texts if text))


def _text(item: bytes) -> Optional[str]:
    """A path, or a line of a list, as opposed to binary data."""
    if len(item) > _MAX_TEXT_BYTES or re.search(b"[\0-\x08\n-\x1f]", item):
        return None
    return item.decode("utf-8", "surrogateescape")


def _file_in(line: bytes) -> Optional[str]:
    """The field of a line that names a file. Its other fields may be private, and so stay out of the log."""
    fields = re.split(r"[,;\t]", _text(line) or "") + (_text(line) or "").split()
    return next((each for each in fields if os.path.isfile(each) or re.fullmatch(_MEDIA_FILE, each)), None)


def _file_content(path: str) -> Optional[bytes]:
    """The content of the local file that a text names. A URL in the data is not followed."""
    fs = file_system(path)
    try:
        if fs.is_local and os.path.isfile(path) and fs.stat(path).size <= _MAX_FILE_COPY_BYTES:
            return fs.read(path)
    except (OSError, ValueError):
        pass
    return None


def _ending(path: str) -> str:
    found = re.search(r"\.[A-Za-z0-9]{1,5}$", path)
    return found.group().lower() if found else ".bin"


def _copies(element: Sequence[Any]) -> List[Tuple[str, bytes]]:
    """A lone string as it is. Anything else as arrays that ``np.load`` reads one by one, without pickle."""
    if len(element) == 1 and isinstance(element[0], bytes):
        return [(".example" if example_name(element[0]) else ".bin", element[0])]
    buffer = io.BytesIO()
    for value in element:
        for item in _strings(value) if np.asarray(value).dtype.kind in "OS" else [value]:
            np.save(buffer, np.frombuffer(item, np.uint8) if isinstance(item, bytes) else item, allow_pickle=False)
    return [(".npy", buffer.getvalue())]

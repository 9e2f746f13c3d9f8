"""Works out what to call a failed example, and what to keep of it."""

import io
import os
import re
from typing import Any, Callable, Dict, List, NamedTuple, Optional, Sequence, Tuple

import numpy as np

from resilient_train._text import printable
from resilient_train._tfrecord.example import example_name
from resilient_train._user_files import file_system

_MAX_TEXT_BYTES = 1024
_MAX_FILE_COPY_BYTES = 64 << 20


class Identity(NamedTuple):
    name: str
    content: List[bytes]
    copies: List[Tuple[str, bytes]]
    details: Dict[str, Any]


def identify(
    source: Any,
    offset: Any,
    element: Sequence[Any],
    record_at: Callable[[str, int], Optional[bytes]],
    fallback: str,
    max_names: int = 8,
) -> Identity:
    """Args:
    source: From the example's tag: a record file, or the texts that the example began as, joined by NULs.
    offset: From the tag: the record's offset, or -1.
    element: The values that went into the function that failed.
    record_at: Reads a record again.
    fallback: The name of an example that has no better one.
    max_names: How many of its texts the name shows.
    """
    strings = [item for value in element for item in _strings(value)]
    origins = list(zip(np.ravel(np.array(source, object)), np.ravel(offset)))
    if len(origins) == 1 and origins[0][1] >= 0:
        path, at = os.fsdecode(origins[0][0]), int(origins[0][1])
        record = record_at(path, at)
        names = [example_name(record)] if record else [example_name(item) or _text(item) for item in strings]
        where = "{} at byte {:,}".format(printable(path), at)
        name = next((name for name in names if name), None)
        copies = [(".example", record)] if record is not None else _copies(element)
        details = {"path": path, "offset": at, "example_name": name}
        title = "{} ({})".format(printable(name, 200), where) if name else where
        return Identity(title, [os.fsencode(path)] + [data for _, data in copies], copies, details)

    began_as = [item for text, at in origins if at < 0 for item in text.split(b"\0")]
    record_files = _unique([os.fsdecode(path) for path, at in origins if at >= 0])
    texts = _unique([example_name(item) or _text(item) for item in (began_as if any(began_as) else strings)])
    files = {text: _file_content(text) for text in texts[:max_names]}
    copies = [(_ending(path), data) for path, data in files.items() if data is not None] if len(origins) == 1 else []
    paths = [path for path, data in files.items() if data is not None]
    shown = [printable(text, 200) for text in paths or texts[:max_names]] + ["..."] * (len(texts) > max_names)
    title = ", ".join(shown) or fallback
    if record_files:
        title += " (from {})".format(printable(", ".join(record_files[:max_names])))
    copies = copies or _copies(element)
    # What a later stage gets may differ from epoch to epoch, so a name counts for more than the values do.
    content = [text.encode("utf-8", "backslashreplace") for text in texts]
    if paths or not any(began_as):
        content += [data for _, data in copies]
    details = {"path": next(iter(paths or record_files), None), "example_name": texts[0] if texts else None}
    return Identity(title, content, copies, details)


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

"""Turns numbers and users' data into text that is safe to print."""

import re
from typing import List, Sequence, Tuple, Union

#: Starts TensorFlow's list of the nodes that an error passed, innermost first.
_NODE = re.compile(r"(?:\s|\\t)*\[\[(?:\{\{node |node |Node: )([^\s}\]]+)")
_OUTER_NODE = re.compile(r"(?m)^\s*\[\[([\w/.-]+)\]\]")
_STACKS = re.compile(r"\A(?:Detected at node .*?\nNode: '[^\n]*'\n)+", re.DOTALL)
#: Starts the message where several devices have failed. The first error is the cause.
_ROOT_ERRORS = re.compile(r"\A\d+ root error\(s\) found\.\s+\(0\) [\w ]+: +")
#: Comes between an error of TensorFlow's and what the library adds to it.
SEEN = "\n\nresilient_train has seen this:\n"


class Wording:
    """Of this process."""

    #: Comes before the name of a setting where that is given as a flag.
    flag_prefix = ""


def worded(text: str) -> str:
    """A remedy names a setting as the user gives it."""
    prefix = Wording.flag_prefix
    separator = "_" if prefix.endswith("_") else "-"
    return (
        re.sub(r"\bPolicy\.([a-z_]+)", lambda name: prefix + name.group(1).replace("_", separator), text)
        if prefix
        else text
    )


def printable(value: Union[str, bytes], limit: int = 2000, keep_newlines: bool = False) -> str:
    """Escapes control characters and invalid UTF-8, and drops the middle of a text longer than ``limit``."""
    text = value.decode("utf-8", "backslashreplace") if isinstance(value, bytes) else value
    if len(text) > limit:
        text = text[: limit * 3 // 4] + " [...] " + text[-(limit // 4) :]
    return "".join(
        char if char.isprintable() or (keep_newlines and char == "\n") else char.encode("unicode_escape").decode()
        for char in text
    )


def counted(count: int, noun: str, plural: str = "") -> str:
    """``counted(1024, "record")`` is ``"1,024 records"``."""
    return "{:,} {}".format(count, noun if count == 1 else plural or noun + "s")


def listed(names: Sequence[str], limit: int = 5) -> str:
    """``listed("abc", 2)`` is ``"a, b and 1 more"``."""
    rest = " and {:,} more".format(len(names) - limit) if len(names) > limit else ""
    return ", ".join(printable(name, 200) for name in names[:limit]) + rest


def message_and_node(error: BaseException) -> Tuple[str, str]:
    """What an exception says, without what TensorFlow puts around that, and the node that raised it if one did."""
    message = getattr(error, "message", None)
    text = message if isinstance(message, str) else str(error)
    if text.startswith("Graph execution error:"):  # TensorFlow 2 puts the stack first, if it knows one.
        text = text.partition("\n\n")[2]
        text = _STACKS.sub("", text, count=1)
    text = text.partition(SEEN)[0].partition("\n\nOriginal stack trace")[0]
    text = re.sub(r"\{\{function_node [^}]*\}\} ?", "", _ROOT_ERRORS.sub("", text))
    node = _NODE.search(text)
    return (text[: node.start()].strip(), node.group(1)) if node else (text.strip(), "")


def nodes_in(error: BaseException) -> List[str]:
    """Those that an error of TensorFlow's has passed, innermost first."""
    message = getattr(error, "message", "")
    return _NODE.findall(message) + _OUTER_NODE.findall(message)


def describe_error(error: BaseException, limit: int = 2000) -> str:
    """The type and message of an exception, without the stack of graph construction that TensorFlow appends."""
    text, node = message_and_node(error)
    text += " (at {})".format(node) if node else ""
    return "{}: {}".format(type(error).__name__, printable(text, limit, keep_newlines=True))

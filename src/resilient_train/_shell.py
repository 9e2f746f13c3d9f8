"""Command lines as this system's shell writes them."""

import os
import re
import shlex
from typing import List


def command_line(*words: str) -> str:
    return " ".join(map(_quote_for_cmd if os.name == "nt" else shlex.quote, words))


def split_words(text: str) -> List[str]:
    """On Windows a backslash is part of a path, and no escape. Raises ``ValueError`` for a quote that is left open."""
    lexer = shlex.shlex(text, posix=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    if os.name == "nt":
        lexer.escape = ""
    return list(lexer)


def _quote_for_cmd(word: str) -> str:
    """``cmd`` takes ``&`` and its like for its own outside quotes, and expands ``%NAME%`` even inside them."""
    if re.fullmatch(r"[\w.:/\\=+@~-]+", word):
        return word
    parts = (re.sub(r'(\\*)("|\Z)', lambda end: end.group(1) * 2 + end.group(2) * 2, part) for part in word.split("%"))
    return "^%".join('"{}"'.format(part) for part in parts)

"""Reads the text format of protocol buffers without a schema, and keeps each field's line.

The ``protobuf`` package needs the schema, which differs with each checkout of the detection API. It also lets the last
of two values for one field win in silence, and that is one of the mistakes to be found.
"""

import codecs
import re
import warnings
from typing import Iterator, List, NamedTuple, NoReturn, Optional

from resilient_train._text import printable
from resilient_train._user_files import UnreadableFileError

_TOKEN = re.compile(
    r"""(?P<blank>\s+|\#.*)
      | (?P<string>"[^"\\\n]*(?:\\.[^"\\\n]*)*"|'[^'\\\n]*(?:\\.[^'\\\n]*)*')
      | (?P<word>[A-Za-z0-9_.+-]+)
      | (?P<mark>[{}<>\[\]:,;/])
      | (?P<other>.)""",
    re.VERBOSE,
)
_CLOSING = {"{": "}", "<": ">"}
_MAX_DEPTH = 100
_BACKSLASHES = "A backslash starts an escape here; write paths with forward slashes."


class _Token(NamedTuple):
    kind: str
    text: str
    line: int


class TextField(NamedTuple):
    name: str
    line: int
    #: "message", "string", or "word" for a number, a bool or an enum's name.
    kind: str
    text: str
    children: "Message"


class Message:
    """Fields in the order of the file. The getters raise ``UnreadableFileError`` for a value of the wrong type."""

    def __init__(self, path: str, fields: Optional[List[TextField]] = None) -> None:
        self.path = path
        self.fields = fields or []

    def all(self, name: str, kind: str) -> List[TextField]:
        found = [field for field in self.fields if field.name == name]
        for field in found:
            if field.kind != kind:
                form = {"message": "{} {{ ... }}", "string": '{}: "..." in quotes', "word": "{}: 1, without quotes"}
                raise UnreadableFileError(self.path, "write it as {}.".format(form[kind].format(name)), field.line)
        return found

    def child(self, name: str) -> "Message":
        """All blocks of that name, merged as protobuf does it."""
        return Message(self.path, [inner for field in self.all(name, "message") for inner in field.children.fields])

    def string(self, name: str) -> str:
        return "".join(field.text for field in self.all(name, "string")[-1:])

    def integer(self, name: str) -> Optional[int]:
        for field in self.all(name, "word")[-1:]:
            try:
                return int(field.text, 8 if re.fullmatch(r"-?0\d+", field.text) else 0)
            except ValueError:
                hint = " Leave out the leading zero." * field.text.isdigit()
                problem = "{} must be a whole number, not {}.{}".format(name, field.text, hint)
                raise UnreadableFileError(self.path, problem, field.line) from None
        return None


def parse(path: str, text: str) -> Message:
    return _Parser(path, text).message(None, 0)


class _Parser:
    def __init__(self, path: str, text: str) -> None:
        self._path = path
        self._tokens = self._tokenize(text)
        self._next = next(self._tokens)

    def message(self, opening: Optional[_Token], depth: int) -> Message:
        if depth > _MAX_DEPTH:
            self._fail(self._next, "the blocks are nested more than {} deep.".format(_MAX_DEPTH))
        fields: List[TextField] = []
        while not (self._skip(_CLOSING[opening.text]) if opening else self._next.kind == "end"):
            if opening and self._next.kind == "end":
                self._fail(opening, "this {} is never closed.".format(opening.text))
            name = self._name()
            has_colon = self._skip(":")
            if self._skip("["):
                while not self._skip("]"):
                    fields.append(self._value(name, has_colon, depth))
                    self._skip(",")
            else:
                fields.append(self._value(name, has_colon, depth))
            if not self._skip(","):
                self._skip(";")
        return Message(self._path, fields)

    def _name(self) -> _Token:
        token = self._take()
        if token.text == "[":  # An extension.
            while self._next.kind != "end" and self._take().text != "]":
                pass
        elif token.kind != "word":
            self._fail(token, "expected the name of a field, and found {}.".format(printable(token.text, 40)))
        return token

    def _value(self, name: _Token, has_colon: bool, depth: int) -> TextField:
        token = self._take()
        if token.text in _CLOSING:
            return TextField(name.text, name.line, "message", "", self.message(token, depth + 1))
        if not has_colon:
            self._fail(name, "expected : or {{ after {}. A text needs quotes around it.".format(name.text))
        if token.kind not in ("string", "word"):
            self._fail(name, "{} has no value. A text needs quotes around it.".format(name.text))
        text = token.text
        if token.kind == "string":
            text = self._unquote(token)
            while self._next.kind == "string":
                text += self._unquote(self._take())
        return TextField(name.text, name.line, token.kind, text, Message(self._path))

    def _unquote(self, token: _Token) -> str:
        """Escapes such as ``\\303`` stand for bytes of UTF-8, and such as ``\\u00e9`` for characters."""
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # An unknown escape stays as it is, as in protobuf.
                text = re.sub(r"\\\\|\\u[0-9A-Fa-f]{4}|\\U[0-9A-Fa-f]{8}", _wide_escape, token.text[1:-1])
                return codecs.decode(text.encode("utf-8"), "unicode_escape").encode("latin-1").decode("utf-8")
        except UnicodeError:
            self._fail(token, "{} cannot be read. {}".format(printable(token.text, 200), _BACKSLASHES))

    def _tokenize(self, text: str) -> Iterator[_Token]:
        line = 1
        for match in _TOKEN.finditer(text):
            token = _Token(match.lastgroup or "", match.group(), line)
            if token.kind == "other":
                self._fail(token, _stray(token.text))
            if token.kind != "blank":
                yield token
            line += token.text.count("\n")
        while True:
            yield _Token("end", "the end of the file", line)

    def _take(self) -> _Token:
        token, self._next = self._next, next(self._tokens)
        return token

    def _skip(self, mark: str) -> bool:
        return self._next.text == mark and bool(self._take())

    def _fail(self, token: _Token, problem: str) -> NoReturn:
        raise UnreadableFileError(self._path, problem, token.line)


def _wide_escape(match: "re.Match[str]") -> str:
    return match.group() if match.group() == "\\\\" else codecs.decode(match.group().encode(), "unicode_escape")


def _stray(character: str) -> str:
    if character in "\u2018\u2019\u201c\u201d\u201e":
        return "{} is a curly quote, as word processors type them. Use a straight one.".format(character)
    if character in "\"'":
        return "the quote {} is not closed on its line. {}".format(character, _BACKSLASHES)
    if character == "=":
        return "write name: value, with a colon in place of the = sign."
    return "the character {} (U+{:04X}) cannot stand outside quotes.".format(printable(character), ord(character))

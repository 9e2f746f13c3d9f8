"""The examples that a search has blamed. Their sources leave them out, also in later processes."""

import contextlib
import json
import threading
from typing import Any, Callable, Dict, List, Optional, Tuple

from resilient_train._files import join
from resilient_train._input.naming import identify
from resilient_train._input.provenance import Origin, Source
from resilient_train._ledger import content_key
from resilient_train._ledger.events import DIRECTORY
from resilient_train._text import describe_error
from resilient_train._user_files import file_system

_VERSION = 1
_BY_CONTENT = "content "


class LeftOut:
    """Args:
    context: Its directory holds the file, and its mode says which entries count.
    on_meet: Gets an entry's facts and the guard site, each time that it is left out.
    """

    def __init__(self, context: Any, on_meet: Callable[[Dict[str, Any], Any], None]) -> None:
        self._context, self._on_meet = context, on_meet
        self._lock = threading.Lock()
        #: By the source's name, then by index and part.
        self._entries: Optional[Dict[str, Dict[Tuple[int, int], Dict[str, Any]]]] = None
        self._verified: Dict[Tuple[str, int], str] = {}

    def add(self, source: Source, index: int, part: int, facts: Dict[str, Any]) -> None:
        """``facts`` are JSON values."""
        entries = self._all()
        content = self._content(source, index)
        name, index = _place(source, index)
        with self._lock:
            entries.setdefault(name, {})[index, part] = dict(facts, content=content)
            stored = [
                dict(entry, source=name, index=key[0], part=key[1])
                for name, of_source in entries.items()
                for key, entry in of_source.items()
                if entry["content"]
            ]
        path = self._path()
        try:
            if path:
                file_system(path).write(path, json.dumps({"v": _VERSION, "examples": stored}).encode())
        except OSError as error:
            self._context.ledger.warn_once("The list of blamed examples cannot be stored. " + describe_error(error))

    def meet(self, source: Source, index: int, site: Any) -> List[int]:
        """The parts of the example ``index`` to leave out; for -1, the whole examples of the source."""
        found: List[int] = []
        if not self._all():
            return found
        name, place = _place(source, index)
        for (at, part), facts in list(self._all().get(name, {}).items()):
            is_meant = part < 0 if index < 0 else at == place and part >= 0
            if is_meant and facts["content"] == self._content(source, at if index < 0 else index):
                self._on_meet(facts, site)
                found.append(at if index < 0 else part)
        return found

    def meet_content(self, origin: Origin, site: Any) -> bool:
        """Whether to leave out an example of a source that goes by content."""
        facts = self._all().get(_BY_CONTENT + (origin.content or b"").decode(), {}).get((0, -1))
        if not facts or facts["content"] != _with_files(origin):
            return False
        self._on_meet(facts, site)
        return True

    def _content(self, source: Source, index: int) -> str:
        """Changes when the example is repaired. Empty if that would not show."""
        if source.goes_by_content:
            return _with_files(source.origin(index))
        if (source.name, index) not in self._verified:
            origin = source.origin(index)
            can_tell = origin.content is not None or origin.texts
            self._verified[source.name, index] = content_key(*identify([origin], [], "").content) if can_tell else ""
        return self._verified[source.name, index]

    def _path(self) -> Optional[str]:
        directory = self._context.model_dir
        return directory and join(directory, DIRECTORY, "left_out_{}.json".format(self._context.mode))

    def _all(self) -> Dict[str, Dict[Tuple[int, int], Dict[str, Any]]]:
        with self._lock:
            if self._entries is None:
                self._entries, path = {}, self._path()
                with contextlib.suppress(OSError, ValueError, KeyError, TypeError):  # Then they are blamed again.
                    stored = json.loads(file_system(path).read(path).decode()) if path else {}
                    for entry in stored["examples"] if stored["v"] == _VERSION else ():
                        facts = {name: entry[name] for name in ("content", "key", "name", "problem", "details")}
                        self._entries.setdefault(entry["source"], {})[int(entry["index"]), int(entry["part"])] = facts
            return self._entries


def _place(source: Source, index: int) -> Tuple[str, int]:
    if not source.goes_by_content:
        return source.name, index
    return _BY_CONTENT + (source.origin(index).content or b"").decode(), 0


def _with_files(origin: Origin) -> str:
    """Changes when a file that the example names is repaired. Where it comes in its pass does not count."""
    return content_key(*identify([origin._replace(index=0)], [], "").content)

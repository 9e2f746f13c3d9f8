"""The examples that have made a step fail before. A search tries them first."""

import contextlib
import json
from typing import Any, Dict, Optional, Sequence, Tuple

from resilient_train._files import join
from resilient_train._input.faults import Fault
from resilient_train._input.source_table import Place
from resilient_train._ledger.events import DIRECTORY, content_key
from resilient_train._user_files import file_system

_VERSION = 1


class Suspects:
    """Of one graph. The first are those that ``left_out_<mode>.json`` lists, if the model directory has one."""

    def __init__(self, model_dir: Optional[str], mode: str) -> None:
        self._named: Dict[Tuple[Place, ...], Fault] = {}
        self._stored: Dict[Tuple[str, int, int], Any] = {}
        path = model_dir and join(model_dir, DIRECTORY, "left_out_{}.json".format(mode))
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError):  # Then they are searched for again.
            stored: Any = json.loads(file_system(path).read(path).decode()) if path else {}
            for entry in stored["examples"] if stored["v"] == _VERSION else ():
                self._stored[entry["source"], int(entry["index"]), int(entry["part"])] = entry

    def __bool__(self) -> bool:
        return bool(self._named or self._stored)

    def __contains__(self, places: Sequence[Place]) -> bool:
        return tuple(places) in self._named or (bool(self._stored) and any(map(self._entry, places)))

    def fault_at(self, places: Sequence[Place]) -> Optional[Fault]:
        """As it was first reported."""
        return self._named.get(tuple(places))

    def add(self, places: Sequence[Place], fault: Fault) -> Fault:
        """Returns it under the key that the ledger knows it by."""
        for entry in filter(None, map(self._entry, places) if self._stored else ()):
            if entry.get("content") == content_key(*fault.content):
                fault = fault._replace(content=[str(entry.get("key")).encode()])
        if places:
            self._named[tuple(places)] = fault._replace(copies=())
        return fault

    def _entry(self, place: Place) -> Any:
        source, index, part = place
        if source.contents:
            return self._stored.get(("content " + (source.origin(index).content or b"").decode(), 0, part))
        return self._stored.get((source.name, index, part))

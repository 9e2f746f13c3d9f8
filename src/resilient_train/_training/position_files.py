"""The files that hold the input's position. ``docs/ledger.md`` has their format."""

import contextlib
import json
from typing import Any, Dict

from resilient_train._files import join
from resilient_train._ledger import Ledger
from resilient_train._ledger.events import DIRECTORY
from resilient_train._text import describe_error
from resilient_train._user_files import file_system

_VERSION = 1


class PositionFiles:
    """``position.json`` counts the batches before each checkpoint. Further files list their examples."""

    def __init__(self, model_dir: str, ledger: Ledger, task: str = "", kept: int = 20) -> None:
        """Each ``task`` of several has files of its own."""
        self._fs, self._ledger, self._kept = file_system(model_dir), ledger, kept
        names = ("position{}.json", "positions{}")
        self._counts, self._examples = (join(model_dir, DIRECTORY, n.format(task and "_" + task)) for n in names)

    def counts(self) -> Dict[str, Any]:
        """Empty if the file is missing or damaged, as for ``examples``."""
        return self._read(self._counts)

    def has_counts(self) -> bool:
        return self._fs.exists(self._counts)

    def examples(self, step: int) -> Dict[str, Any]:
        return self._read(self._path(step))

    def store_counts(self, content: Dict[str, Any]) -> None:
        self._write(self._counts, content)

    def store_examples(self, step: int, content: Dict[str, Any]) -> None:
        with contextlib.suppress(OSError):
            self._fs.makedirs(self._examples)
        self._write(self._path(step), content)
        with contextlib.suppress(OSError):
            steps = [int(name[:-5]) for name in self._fs.listdir(self._examples) if name[:-5].isdigit()]
            for old in sorted(each for each in steps if each < step)[: -self._kept]:
                self._fs.remove(self._path(old))

    def _path(self, step: int) -> str:
        return join(self._examples, "{}.json".format(step))

    def _read(self, path: str) -> Dict[str, Any]:
        try:
            stored = json.loads(self._fs.read(path).decode())
        except (OSError, ValueError):
            return {}
        return stored if isinstance(stored, dict) and stored.get("v") == _VERSION else {}

    def _write(self, path: str, content: Dict[str, Any]) -> None:
        try:
            self._fs.write(path, json.dumps(dict(content, v=_VERSION)).encode())
        except OSError as error:
            self._ledger.warn_once("The input's position cannot be stored. " + describe_error(error).split("'")[0])

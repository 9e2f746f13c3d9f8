"""The files of the library's own checkpoints, which lie between two of the script's."""

import json
import os
import shutil
from typing import Callable, List, NamedTuple, Optional

from resilient_train._files import LOCAL
from resilient_train._ledger.events import DIRECTORY

#: So many checkpoints must fit on the disk besides one of ours. The script's next save may need two.
_ROOM = 3
_NOTE = "parent.json"


class RecoveryCheckpoint(NamedTuple):
    step: int
    prefix: str


class RecoveryFiles:
    """Each has a folder, and counts only once that holds the note of its parent.

    Args:
        model_dir: A local one.
        on_removed: Is told the step of each that goes.
    """

    def __init__(self, model_dir: str, on_removed: Callable[[int], None]) -> None:
        self._model_dir, self._on_removed = model_dir, on_removed
        self._directory = os.path.join(model_dir, DIRECTORY, "recovery")

    def newest(self, parent: str) -> Optional[RecoveryCheckpoint]:
        """Of those that descend from a checkpoint, given by its digest."""
        return next((self._at(step) for step in reversed(self._steps()) if self._parent_of(step) == parent), None)

    def has_room(self, size: int) -> bool:
        return shutil.disk_usage(self._model_dir).free > (1 + _ROOM) * size

    def write(self, step: int, parent: str, save: Callable[[str], object]) -> None:
        """The one before goes only when this one is whole."""
        folder = os.path.dirname(self._at(step).prefix)
        os.makedirs(folder, exist_ok=True)
        save(self._at(step).prefix)
        LOCAL.write(os.path.join(folder, _NOTE), json.dumps(parent).encode())
        self.remove(but=step)

    def remove(self, but: Optional[int] = None) -> None:
        for step in (step for step in self._steps() if step != but):
            shutil.rmtree(os.path.dirname(self._at(step).prefix), ignore_errors=True)
            self._on_removed(step)
        if but is None:
            shutil.rmtree(self._directory, ignore_errors=True)

    def _at(self, step: int) -> RecoveryCheckpoint:
        return RecoveryCheckpoint(step, os.path.join(self._directory, str(step), "model.ckpt"))

    def _steps(self) -> List[int]:
        return sorted(int(name) for name in LOCAL.listdir(self._directory) if name.isdecimal())

    def _parent_of(self, step: int) -> object:
        try:
            return json.loads(LOCAL.read(os.path.join(self._directory, str(step), _NOTE)).decode())
        except (OSError, ValueError):
            return None

"""The ledger of a hand-written loop, whose directory belongs to the script."""

from typing import Callable, List, Optional, Sequence

from resilient_train._files import FileSystem
from resilient_train._ledger import moving
from resilient_train._ledger.events import Event, kind_of
from resilient_train._ledger.ledger import Ledger
from resilient_train._ledger.log import LOGGER
from resilient_train._ledger.store import Store
from resilient_train._policy import Policy
from resilient_train._text import printable

DEFAULT_DIRECTORY = "resilient_train_run"


class HeldLedger(Ledger):
    """It writes nothing before the first fault, or ``write_all``."""

    def __init__(self, policy: Policy, directory: str, fs: FileSystem, announce: Callable[[], None]) -> None:
        self._held: Optional[List[Event]] = []
        super().__init__(policy, directory, fs, "loop", on_first_write=announce)

    @property
    def is_written(self) -> bool:
        return self._held is None

    def move_to(self, directory: str, fs: FileSystem, writers: Sequence[str]) -> None:
        """Once, when the run ends. ``writers`` are those of the earlier launches."""
        with self._lock:
            old = self.model_dir or ""
            self._safely("move the ledger", lambda: moving.move(old, fs, directory, [*writers, self.writer]))
            # An object store has no append, so the files that were moved are not written to again.
            writer = self.writer + (".1" if self.is_written and not fs.is_local else "")
            self._store, self.model_dir = Store(fs, directory, writer, self._policy.max_quarantine_bytes), directory
            if self.is_written and self._on_first_write is None:
                LOGGER.info("The ledger has moved to %s, where the script saves.", printable(directory))
            self._on_first_write = None

    def write_all(self) -> None:
        with self._lock:
            held, self._held = self._held or [], None
            for event in held:
                super()._write(event)

    def _write(self, event: Event) -> None:
        if self._held is not None and kind_of(event).is_routine:
            self._held.append(event)
        else:
            self.write_all()
            super()._write(event)

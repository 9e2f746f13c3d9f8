"""The ledger of a hand-written loop, whose directory belongs to the script."""

import os
from typing import List, Optional

from resilient_train._files import is_url
from resilient_train._ledger import Event, Ledger
from resilient_train._ledger.events import kind_of
from resilient_train._ledger.log import LOGGER
from resilient_train._ledger.store import Store
from resilient_train._policy import Policy
from resilient_train._supervisor import link, loop_ledger
from resilient_train._text import printable
from resilient_train._user_files import file_system

DEFAULT_DIRECTORY = "resilient_train_run"


class LoopLedger(Ledger):
    """It writes nothing before the first fault.

    Unless it was given a directory, it begins in the default one and follows the script's saves. Some scripts empty
    their directory before each save, and fail on a folder in it. So it moves once a save has left the one before alone,
    or at the end.
    """

    def __init__(self, policy: Policy, model_dir: Optional[str]) -> None:
        self._link = link.current()
        earlier = self._link.loop_ledger
        self._default = os.path.abspath(DEFAULT_DIRECTORY)
        directory = model_dir or (earlier.directory if earlier else self._default)
        self._is_fixed = model_dir is not None or os.path.realpath(directory) != os.path.realpath(self._default)
        self._destination = earlier.destination if earlier and not model_dir else directory
        self._held: Optional[List[Event]] = None if self._link.relaunched else []
        super().__init__(policy, directory, file_system(directory), "loop", on_first_write=self._announce)
        self._writers = (earlier.writers if earlier else []) + [self.writer]
        self._report_place()

    @property
    def is_written(self) -> bool:
        return self._held is None

    def saved_in(self, directory: str, left_last_alone: Optional[bool]) -> None:
        """``left_last_alone`` is None at the first save."""
        if self._is_fixed:
            return
        destination = directory if is_url(directory) else os.path.abspath(directory)
        if left_last_alone is False:
            destination, self._is_fixed = self._default, True
        if destination != self._destination:
            self._destination = destination
            self._report_place()
        if left_last_alone:
            self.settle()

    def settle(self) -> None:
        """Moves to where the script has saved."""
        with self._lock:
            old, new, self._is_fixed = self.model_dir or "", self._destination, True
            if new == old:
                return
            fs, had_files = file_system(new), os.path.isdir(old)
            self._safely("move the ledger", lambda: loop_ledger.move(old, fs, new, self._writers))
            # An object store has no append, so the files that were moved are not written to again.
            writer = self.writer + ".1" * (had_files and not fs.is_local)
            self._store, self.model_dir = Store(fs, new, writer, self._policy.max_quarantine_bytes), new
            self._report_place()
            if had_files and self.is_written and self._on_first_write is None:
                LOGGER.info("The ledger has moved to %s, where the script saves.", printable(new))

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

    def _announce(self) -> None:
        if self.model_dir == self._default:
            LOGGER.warning(
                "Until the script has shown where it saves, the ledger goes to %s. To choose, give --model-dir, or "
                "protect(model_dir=...).",
                printable(self._default),
            )

    def _report_place(self) -> None:
        self._link.place_ledger(link.LoopLedger(self.model_dir or "", self._destination, self._writers))

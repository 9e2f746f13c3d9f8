"""The supervisor's ledger, which must neither create a model directory nor be lost when the script clears one."""

from typing import Any, Dict, Optional, Sequence, Tuple

from resilient_train._files import LOCAL, FileSystem, is_url
from resilient_train._ledger import Event, Ledger, moving
from resilient_train._ledger.events import encode
from resilient_train._ledger.log import LOGGER
from resilient_train._ledger.store import Store
from resilient_train._policy import Policy
from resilient_train._supervisor.closing import Closing
from resilient_train._supervisor.link import LoopLedger
from resilient_train._text import describe_error, printable


class _WholeFiles(FileSystem):
    is_local = False  # So the store writes its file anew, and writing twice does no harm.


def write(fs: FileSystem, model_dir: str, writer: str, lines: str) -> None:
    """Writes all of a supervisor's events for one directory. Its child does this for a URL."""
    try:
        Store(fs, model_dir, writer, 0).append(lines.encode("ascii"))
    except OSError as error:
        LOGGER.warning("Could not write the supervisor's ledger; the run goes on. %s", describe_error(error))


class Events:
    """Logs each event at once, and stores it in the directory that the child entered last."""

    def __init__(self, policy: Policy, default_dir: Optional[str]) -> None:
        self.closing = Closing()
        #: Takes the events of a run that enters no directory.
        self.default_dir = default_dir
        self.ledger = Ledger(policy, role="supervisor", sink=self._take)
        self._directory = ""
        self._lines: Dict[str, str] = {}
        self._undelivered = self._is_settled = False

    @property
    def is_stored(self) -> bool:
        """Whether an event reaches a file at once."""
        return bool(self._directory) and not is_url(self._directory)

    def record(self, kind: str, message: str, **details: Any) -> None:
        self.ledger.record(kind, message, **{name: value for name, value in details.items() if value is not None})

    def enter(self, directory: str) -> Optional[Tuple[str, str]]:
        """Moves to a directory. For a URL, returns the arguments that the child is to give to ``write``."""
        self._directory = self.ledger.model_dir = self.closing.model_dir = directory
        lines = self._lines[directory] = self._lines.get(directory, "") + self._lines.pop("", "")
        self._undelivered = self._is_settled = False
        self._store()
        return (self.ledger.writer, lines) if lines and is_url(directory) else None

    def follow(self, directory: str) -> None:
        """Goes where the ledger of a hand-written loop goes."""
        old, self.default_dir = self.default_dir, directory
        if old and old == self._directory != directory and self._is_settled:
            self._lines[""] = self._lines.pop(old)
            self._undelivered = self.enter(directory) is not None
            self._is_settled = True
            if self.is_stored:
                self.move(old, directory, [self.ledger.writer])
                self._store()

    def move(self, source: str, target: str, writers: Sequence[str]) -> None:
        try:
            moving.move(source, LOCAL, target, writers)
        except OSError as error:
            LOGGER.warning("Could not move the ledger out of %s. %s", printable(source), describe_error(error))

    def settle(self) -> None:
        """Stops waiting for the child to enter a directory, and uses the default one until it does."""
        if self.default_dir and not self._directory:
            self._undelivered = self.enter(self.default_dir) is not None
            self._is_settled = True

    def close(self, loop: Optional[LoopLedger]) -> None:
        """Stores what is left. A loop that was killed for good has not brought its ledger to its checkpoints."""
        if loop and loop.destination != loop.directory and not is_url(loop.destination) and self.default_dir:
            self.move(loop.directory, loop.destination, loop.writers)
            self.follow(loop.destination)
        if self._lines.get(""):
            self.settle()
        if self._undelivered and is_url(self._directory):
            LOGGER.warning(
                "The supervisor cannot write to %s, so its last events are only in this log.",
                printable(self._directory),
            )

    def _take(self, event: Event) -> None:
        self.closing.add(event)
        self._lines[self._directory] = self._lines.get(self._directory, "") + encode(event).decode("ascii")
        self._undelivered = True
        self._store()

    def _store(self) -> None:
        if self.is_stored and self._lines[self._directory]:
            write(_WholeFiles(), self._directory, self.ledger.writer, self._lines[self._directory])

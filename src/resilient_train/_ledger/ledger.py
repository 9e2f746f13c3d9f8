"""Takes the events of a run, and passes them to the log, the files, the report and the user's callback."""

import collections
import re
import threading
import time
import uuid
from typing import Any, Callable, Deque, Dict, List, Optional, Sequence, Tuple, TypeVar

from resilient_train._files import LOCAL, FileSystem
from resilient_train._ledger.events import Event, content_key, encode
from resilient_train._ledger.log import LOGGER, EventLog
from resilient_train._ledger.report import Report, ReportBuilder
from resilient_train._ledger.store import Store
from resilient_train._policy import Policy
from resilient_train._retry import Attempt
from resilient_train._text import describe_error

T = TypeVar("T")

_COUNTS_INTERVAL_SECS = 60


class Ledger:
    """One writer. It is safe to call from any thread, and never raises because of its storage.

    Args:
        policy: Gives the cap of the quarantine and the callback.
        model_dir: Where the files go. With None, nothing is stored until ``store_in`` is called.
        fs: The file system that ``model_dir`` is on.
        role: Names the writer's files, as in "chief-0" or "supervisor".
        clock: Gives seconds since the epoch.
        sink: Gets each new event, for a writer that stores them in its own way.
        on_first_write: Is called before the first file is written.
    """

    def __init__(
        self,
        policy: Policy,
        model_dir: Optional[str] = None,
        fs: FileSystem = LOCAL,
        role: str = "train",
        clock: Callable[[], float] = time.time,
        sink: Callable[[Event], object] = lambda event: None,
        on_first_write: Optional[Callable[[], None]] = None,
    ) -> None:
        self._policy = policy
        self._clock = clock
        self._lock = threading.RLock()
        self._log = EventLog(clock)
        self._builder = ReportBuilder()
        self._store: Optional[Store] = None
        self._repeats: Dict[str, int] = {}
        self._counted_at = clock()
        self._warned: List[str] = []
        started = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime(clock()))
        self.role = role
        self.writer = "{}-{}-{}".format(started, re.sub(r"[^\w-]", "_", role), uuid.uuid4().hex[:8])
        self.model_dir: Optional[str] = None
        self._sink, self._on_first_write = sink, on_first_write
        self._undelivered: Deque[Event] = collections.deque()
        self._delivery = threading.RLock()
        self._is_delivering = False
        if model_dir is not None:
            self.store_in(model_dir, fs)

    def store_in(self, model_dir: str, fs: FileSystem) -> None:
        """Starts to write, beginning with the events so far. A ledger that has a directory keeps it."""
        with self._lock:
            if self._store is None:
                store = self._store = Store(fs, model_dir, self.writer, self._policy.max_quarantine_bytes)
                self.model_dir = model_dir
                backlog = b"".join(encode(event) for event in self._builder.events)
                if backlog:
                    self._safely("write the ledger", lambda: store.append(backlog))

    def take_over(self, other: "Ledger") -> None:
        """Stores the events of a ledger that had no directory. They have been logged already."""
        with self._lock:
            for event in other.report().events:
                if not (event.key and self.knows(event.key)):
                    self._builder.add(event._replace(writer=self.writer))
                    self._write(event)

    def knows(self, key: str) -> Optional[Event]:
        with self._lock:
            return self._builder.find(key)

    def record(
        self,
        kind: str,
        message: str,
        key: Optional[str] = None,
        copies: Sequence[Tuple[str, bytes]] = (),
        **details: Any,
    ) -> Event:
        """Records an event. One whose ``key`` was recorded before only raises that one's count.

        Args:
            kind: One of those in ``docs/ledger.md``.
            message: What, where, the consequence, and what to do.
            key: Identifies a fault that can recur; see ``content_key``.
            copies: For the quarantine: each a file name's ending and the bytes.
            **details: JSON values.
        """
        with self._lock:
            known = self._builder.find(key) if key else None
            if known and key:
                self._builder.repeat(key, 1)
                self._repeats[key] = self._repeats.get(key, 0) + 1
                if self._clock() - self._counted_at > _COUNTS_INTERVAL_SECS:
                    self.flush()
                return known
            paths = [self._quarantine(copy) for copy in copies]
            if copies:
                details["quarantine"] = list(filter(None, paths))
            event = Event(kind, message, self._clock(), details, key, writer=self.writer)
            self._builder.add(event)
            self._write(event)
            self._log.write(event)
            self._sink(event)
            if self._policy.on_event:
                self._undelivered.append(event)
        if "" in paths:
            self.warn_once(
                "The quarantine has no room for some copies. Those examples are still named in the ledger. To keep "
                "more, raise Policy.max_quarantine_bytes."
            )
        self._deliver(waits=kind in ("retry", "run_ended"))
        return event

    def record_retry(self, attempt: Attempt, **details: Any) -> None:
        error, rule = attempt.error, attempt.rule
        message = "Attempt {} of {} failed while {}; trying again in {:.1f} s. {}\n{}".format(
            attempt.number,
            self._policy.max_attempts,
            attempt.what,
            attempt.wait_secs,
            rule.advice,
            describe_error(error, 600),
        )
        details.update(what=attempt.what, diagnosis=rule.name, verdict=rule.verdict.value, attempt=attempt.number)
        self.record("retry", message, wait_secs=attempt.wait_secs, error=describe_error(error), **details)

    def warn_once(self, message: str) -> None:
        key = content_key(message.encode("utf-8", "backslashreplace"))
        if not self.knows(key):
            self.record("warning", message, key)

    def flush(self) -> None:
        """Writes how often known faults were met again."""
        with self._lock:
            if self._repeats and self._store:
                self._write(Event("counts", "", self._clock(), {"repeats": self._repeats}))
                self._repeats = {}
            self._counted_at = self._clock()

    def end_run(self, error: Optional[BaseException], reason: str, **facts: Any) -> Report:
        """Records the end of a run, with the summary as its message."""
        self.flush()
        facts.update(outcome="stopped" if error else "finished", reason=describe_error(error) if error else reason)
        if isinstance(error, SystemExit) and self.report().of_kind("preempted"):
            facts["reason"] = "a signal has ended it, with exit code {}".format(error.code)
        self.record("run_ended", self.report().ended(facts).summary(), **facts)
        return self.report()

    def report(self) -> Report:
        with self._lock:
            return self._builder.build(self.model_dir)

    def _deliver(self, waits: bool) -> None:
        """Calls ``on_event`` in order, one event at a time. A thread that is at it takes the others' too."""
        callback = self._policy.on_event
        while callback and self._undelivered and self._delivery.acquire(blocking=waits):
            if self._is_delivering:  # The callback has recorded an event itself.
                self._delivery.release()
                return
            self._is_delivering = True
            try:
                if self._undelivered:
                    self._safely("call Policy.on_event", lambda: callback(self._undelivered.popleft()))
            finally:
                self._is_delivering = False
                self._delivery.release()

    def _write(self, event: Event) -> None:
        store = self._store
        if store:
            announce, self._on_first_write = self._on_first_write, None
            if announce:
                announce()
            self._safely("write the ledger", lambda: store.append(encode(event)))

    def _quarantine(self, copy: Tuple[str, bytes]) -> Optional[str]:
        """The copy's path. It is empty if there is no room, and None if there is no store or that fails."""
        store, (ending, data) = self._store, copy
        if store is None:
            return None
        return self._safely("write the quarantine", lambda: store.quarantine(content_key(data) + ending, data) or "")

    def _safely(self, what: str, action: Callable[[], T]) -> Optional[T]:
        try:
            return action()
        except Exception as error:
            if what not in self._warned:
                self._warned.append(what)
                LOGGER.warning("Could not %s; training goes on. %s", what, describe_error(error))
            return None

"""The link of a child that has a supervisor."""

import base64
import contextlib
import os
import pickle
import threading
import time
from typing import Any, Callable, Dict, Iterator, Optional, Sequence, Set, Tuple, TypeVar

from resilient_train import _roles
from resilient_train._errors import NonFiniteError, ResilientTrainError, RestartRequiredError
from resilient_train._files import FileSystem, is_url
from resilient_train._ledger import Event
from resilient_train._ledger.log import LOGGER
from resilient_train._rules import RelaunchFacts
from resilient_train._supervisor import closing, events, exit_status, unfinished
from resilient_train._supervisor.channel import Channel, Message
from resilient_train._supervisor.earlier import EarlierLaunches
from resilient_train._supervisor.heartbeat import MAY_END, STEP, STEPS, WARM, Activities
from resilient_train._supervisor.history import Checkpoint, LaunchHistory, canonical
from resilient_train._supervisor.job import Job
from resilient_train._supervisor.journal import Journal, TrainCall, Unmatched
from resilient_train._supervisor.link import Link, LoopLedger, LoopSave, Plan
from resilient_train._text import describe_error, printable

T = TypeVar("T")

_MAX_RESULT_BYTES = 1 << 22
_REPLY_POLLS, _REPLY_POLL_SECS = 6000, 0.01


class SupervisedLink(Link):
    """The methods are described in ``Link``.

    Args:
        channel: Its first message is the supervisor's setup.
        file_system: Gives the file system of a URL, for which the supervisor has none.
    """

    supervised = True

    def __init__(self, channel: Channel, file_system: Callable[[str], FileSystem]) -> None:
        (setup,) = channel.receive()
        self.job = Job(*setup["job"])
        self.relaunched, self.has_console = setup["relaunched"], setup.get("has_console")
        past = LaunchHistory.from_json(setup["history"])
        self._earlier = EarlierLaunches(past, self.job, setup["kept"], self._send)
        self.loop_ledger, self.spare_directory = past.loop_ledger, setup["spare_directory"]
        self.newest_checkpoint = past.newest_checkpoint
        self._channel, self._file_system = channel, file_system
        self._cells, self._activities = channel.heartbeat.cells, Activities(channel.heartbeat)
        self._pid, self._started = os.getpid(), time.time()
        self._lock = threading.RLock()
        self._roles: Set[Tuple[str, str]] = set()
        self._directory = ""
        self._journals: Dict[str, Journal] = {}
        self._journal: Optional[Journal] = None
        self._has_loop_saved = self._has_failed_to_send = False

    @property
    def skips_calls(self) -> bool:
        """Whether a training call may be left out."""
        return any(self._journal_of(directory).is_repeating for directory in self._earlier.past.calls)

    def enter(self, model_dir: str, role: str, has_ledger: bool = True) -> None:
        directory = canonical(model_dir)
        with self._lock:
            if (directory, role) not in self._roles and os.getpid() == self._pid:
                if has_ledger:
                    self._earlier.check_directory(directory, {name for name, _ in self._roles})
                reply = self._ask("enter", directory=directory, role=role, has_ledger=has_ledger)
                if reply.get("refusal"):
                    raise ResilientTrainError(reply["refusal"])
                if reply.get("events"):
                    events.write(self._file_system(directory), directory, *reply["events"])
                self._roles.add((directory, role))
            self._directory = directory

    def place_ledger(self, place: LoopLedger) -> None:
        directory, destination = canonical(place.directory), canonical(place.destination)
        self._send("loop_ledger", place=LoopLedger(directory, destination, place.writers))

    @contextlib.contextmanager
    def activity(self, name: str) -> Iterator[None]:
        thread = self._activities.push(name)
        try:
            yield
        finally:
            self._activities.pop(thread, name)

    def ran(self) -> None:
        self._activities.ran()

    def left_loop(self) -> None:
        self._activities.watch_own_code(False)

    def thread_died(self, description: str) -> None:
        self._send("thread_died", description=description, steps=self._cells[STEPS])
        self._activities.watch_own_code(True)  # The loop may be waiting for its first batch.

    def stepped(self, step: Optional[int]) -> None:
        cells = self._cells
        if step is not None:
            cells[STEP] = int(step)
        cells[STEPS] += 1
        cells[WARM] = 1

    def in_lockstep(self) -> None:
        self._send("lockstep")

    def devices(self, has_gpu: bool) -> None:
        if has_gpu:
            self._send("gpu")
        elif self._earlier.past.had_gpu:
            error = RestartRequiredError(
                "An earlier launch had a GPU, and this process finds none. Training does not go on on the CPU alone."
            )
            self.failed(error)
            raise error

    def checkpoint(self, prefix: str, step: int, files: Sequence[str]) -> None:
        prefix, *paths = (path if is_url(path) else os.path.abspath(path) for path in [prefix, *files])
        found = Checkpoint(prefix, int(step), paths)
        with self._lock:
            directory = canonical(os.path.dirname(prefix))
            if self._directory and all(directory != entered for entered, _ in self._roles):
                directory = self._directory
            self._earlier.report(directory, found)

    def progressed(self, step: int) -> None:
        self._send("progressed", directory=self._directory, step=int(step))

    def may_end_hang(self, is_so: bool) -> None:
        self._cells[MAY_END] = is_so

    def with_user_word(self, facts: RelaunchFacts) -> RelaunchFacts:
        job = self.job
        not_restored = "" if job.relaunch_arguments or job.script_resumes else facts.not_restored
        return facts._replace(not_restored=not_restored, script_resumes=job.script_resumes)

    def forward(self, event: Event) -> bool:
        return self._send("event", **closing.as_message(event))

    def begin_training(
        self, model_dir: str, step: int, steps: Optional[int], max_steps: Optional[int], fell_back: bool = False
    ) -> Plan:
        directory = canonical(model_dir)
        steps, max_steps = (None if limit is None else int(limit) for limit in (steps, max_steps))
        with self._lock:
            if not (self.relaunched or self._journal):
                self._leave_if_unfinished(directory, int(step), fell_back)
            self._earlier.check_step(directory, int(step), fell_back, self._file_system)
            self._cells[STEP] = int(step)
            self._activities.cool()
            journal = self._journal = self._journal_of(directory)
            had_skipped = journal.has_skipped
            try:
                plan = journal.begin(TrainCall.here(steps, max_steps, int(step)))
            except Unmatched as why:
                self._earlier.check(RelaunchFacts("", unmatched_calls=str(why)))
                raise
            if plan.done and not had_skipped:
                LOGGER.info("Skipping the training calls that were complete before the relaunch.")
            return plan

    def _leave_if_unfinished(self, directory: str, step: int, fell_back: bool) -> None:
        """Only a relaunch is matched with earlier calls from its first line on, so the supervisor has to make one."""
        can_relaunch = not (self.job.script_resumes or _roles.in_lockstep()) and self.job.policy.max_attempts > 1
        past = unfinished.stored_history(self.job, directory) if can_relaunch else None
        saved = past and past.checkpoints.get(directory)
        is_there = saved and saved.step > 0 and (saved.step <= step or fell_back)
        if is_there and self._send("unfinished", directory=directory):
            os._exit(1)

    def end_training(self, step: int) -> None:
        with self._lock:
            if self._journal:
                self._journal.end(int(step))

    def journaled(self, model_dir: str, name: str, action: Callable[[], T], is_valid: Callable[[T], bool] = bool) -> T:
        directory = canonical(model_dir)
        with self._lock:
            journal = self._journal_of(directory)
            key = journal.result_key(name)
            known = journal.recall(key)
        if known is not None:  # This very script has pickled it, in an earlier launch.
            result: T = pickle.loads(base64.b64decode(known))
            if result is None or is_valid(result):
                return result
            if journal.has_skipped:
                why = "it asks for the checkpoint of a call that was complete, and that has been deleted since"
                self._earlier.check(RelaunchFacts("", unmatched_calls=why))
            journal.look = "the newest checkpoint"
        result = action()
        with contextlib.suppress(pickle.PicklingError, TypeError, AttributeError):
            data = pickle.dumps(result, 3)
            if len(data) <= _MAX_RESULT_BYTES and journal.is_worth_noting(key):
                self._send("result", directory=directory, key=key, value=base64.b64encode(data).decode())
        return result

    def read_progress(self, path: str) -> None:
        past = self._earlier.past
        with contextlib.suppress(OSError, ValueError):
            place = canonical(path)
            is_own_file = os.path.isfile(place) and past.training_since <= os.stat(place).st_mtime <= self._started
            for directory in past.calls:
                journal = self._journal_of(directory)
                if (is_own_file or place == directory) and not journal.has_skipped:
                    journal.look = journal.look or printable(path)

    def check_relaunch(self, facts: RelaunchFacts) -> None:
        if self.relaunched:
            self._earlier.check(facts)

    def took_weights(self, model: str) -> None:
        self._send("took_weights", model=model)

    def saved_earlier(self, digest: str) -> Optional[int]:
        return self._earlier.loop_saves.get(digest)

    def has_saved_in(self, directory: str) -> bool:
        return canonical(directory) in self._earlier.past.loop_directories

    def loop_begins(self, model: str, has_resumed: bool) -> None:
        with self._lock:
            self._earlier.check_loop(model, has_resumed)
            if self._has_loop_saved:
                self._send("loop_moved_on")

    def loop_saves(self, directory: str, has_resumed: bool) -> None:
        with self._lock:
            self._earlier.check_save(canonical(directory), has_resumed)

    def loop_saved(self, save: LoopSave) -> None:
        prefix, *files = (path if is_url(path) else os.path.abspath(path) for path in [save.prefix, *save.files])
        self._has_loop_saved = True
        directory = canonical(os.path.dirname(prefix))
        self._send("loop_saved", directory=directory, save=save._replace(prefix=prefix, files=files))

    def check_complete(self) -> None:
        """For a script that has ended well. Raises ``ResilientTrainError`` if skipped calls have cut it short."""
        if any(journal.has_skipped and journal.has_calls_left for journal in self._journals.values()):
            why = "it has ended before the training call that was cut short, and may have left calls out by itself"
            self._earlier.check(RelaunchFacts("", unmatched_calls=why))

    def failed(self, error: BaseException) -> None:
        if isinstance(error, NonFiniteError):
            self._send("diverged")
        if not isinstance(error, SystemExit):
            self._send("failed", failure=exit_status.failure_of(error, self._cells[STEPS]))

    def ended(self) -> None:
        """Reports that the script has returned or raised. A crash from here on is none of the training's."""
        self._send("ended")
        self.left_loop()

    def _journal_of(self, directory: str) -> Journal:
        if directory not in self._journals:
            past = self._earlier.past
            self._journals[directory] = Journal(
                past.calls.get(directory, []),
                past.results.get(directory, {}),
                past.checkpoints[directory].step if directory in past.checkpoints else 0,
                self.job.script_resumes,
                lambda index, call: self._send("call", directory=directory, index=index, call=call, time=time.time()),
            )
        return self._journals[directory]

    def _send(self, kind: str, **fields: Any) -> bool:
        if os.getpid() != self._pid:
            return False
        try:
            self._channel.send(dict(fields, kind=kind))
        except OSError as error:
            if not self._has_failed_to_send:
                self._has_failed_to_send = True
                LOGGER.warning(
                    "Could not report to the supervisor. Training goes on, but a relaunch may repeat steps. Make room "
                    "in the temporary directory. %s",
                    describe_error(error),
                )
            return False
        return True

    def _ask(self, kind: str, **fields: Any) -> Message:
        """The reply, which is empty if none comes. Training is not held up for good by a busy supervisor."""
        with self.activity("waiting"):
            for _ in range(_REPLY_POLLS if self._send(kind, **fields) else 0):
                for reply in self._channel.receive():
                    if reply["to"] == dict(fields, kind=kind):
                        return reply
                time.sleep(_REPLY_POLL_SECS)
        return {}

"""The link of a child that has a supervisor."""

import contextlib
import logging
import os
import threading
import time
from typing import Any, Callable, Dict, Iterator, NoReturn, Optional, Sequence, Set, Tuple

from resilient_train._errors import CheckpointError, NonFiniteError, ResilientTrainError, RestartRequiredError
from resilient_train._files import LOCAL, FileSystem, is_url, join
from resilient_train._ledger.events import DIRECTORY
from resilient_train._ledger.log import LOGGER
from resilient_train._supervisor import events, exit_status
from resilient_train._supervisor.call_site import ProgressReads, current_call_site
from resilient_train._supervisor.channel import Channel, Message
from resilient_train._supervisor.heartbeat import STEP, STEPS, WARM, Activities
from resilient_train._supervisor.job import Job
from resilient_train._supervisor.link import Link, LoopLedger, LoopSave, Plan
from resilient_train._supervisor.relaunch import Checkpoint, LaunchHistory, Planner, TrainCall, canonical
from resilient_train._text import describe_error, printable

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
        self._kept: Dict[str, Sequence[str]] = setup["kept"]
        self._past = LaunchHistory.from_json(setup["history"])
        self.loop_ledger, self.spare_directory = self._past.loop_ledger, setup["spare_directory"]
        self.newest_checkpoint = self._past.newest_checkpoint
        #: Whether a training call may be skipped.
        self.has_past_calls = bool(self._past.calls) and not self.job.script_resumes
        self._loop_saves = dict(self._past.loop_saves)
        self._reads = ProgressReads()
        self._channel = channel
        self._file_system = file_system
        self._cells = channel.heartbeat.cells
        self._activities = Activities(channel.heartbeat)
        self._pid, self._started = os.getpid(), time.time()
        self._lock = threading.RLock()
        self._roles: Set[Tuple[str, str]] = set()
        self._directory = ""
        #: The checkpoints of earlier launches from which this one has yet to resume, and lower ones reported since.
        self._expected = dict(self._past.checkpoints)
        self._held_back: Dict[str, Checkpoint] = {}
        self._planners: Dict[str, Planner] = {}
        self._planner: Optional[Planner] = None
        self._said: Set[str] = set()
        self._has_loop_saved = self._has_failed_to_send = False

    def enter(self, model_dir: str, role: str, has_ledger: bool = True) -> None:
        directory = canonical(model_dir)
        with self._lock:
            if (directory, role) not in self._roles and os.getpid() == self._pid:
                if has_ledger:
                    self._check_directory(directory)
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
        elif self._past.had_gpu:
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
            expected = self._expected.get(directory)
            if expected and found.step < expected.step:
                self._held_back[directory] = found  # It must not displace the one that is protected.
            else:
                self._send("checkpoint", directory=directory, checkpoint=found)

    def begin_training(
        self, model_dir: str, step: int, steps: Optional[int], max_steps: Optional[int], fell_back: bool = False
    ) -> Plan:
        directory = canonical(model_dir)
        steps, max_steps = (None if limit is None else int(limit) for limit in (steps, max_steps))
        with self._lock:
            self._check_step(directory, int(step), fell_back)
            self._activities.cool()
            if directory not in self._planners:
                self._planners[directory] = Planner(
                    self._past.calls.get(directory, []),
                    self.job.script_resumes,
                    lambda index, call: self._send(
                        "call", directory=directory, index=index, call=call, time=time.time()
                    ),
                )
            self._planner = self._planners[directory]
            call = TrainCall(steps, max_steps, *current_call_site(), int(step))
            read = self._reads.before_this_loop()
            if read and max_steps is None and self._planner.would_skip(call):
                self._say_once(
                    logging.WARNING,
                    "The script has read {} before its loop of training calls, so it is taken to leave out those that "
                    "were complete, and none is skipped. If it does not, the run trains for longer than it would have; "
                    "use max_steps= to avoid that.".format(printable(read)),
                )
            plan = self._planner.begin(call, knows_progress=bool(read) and max_steps is None)
            if plan.done:
                self._say_once(logging.INFO, "Skipping the training calls that were complete before the relaunch.")
            return plan

    def end_training(self, step: int) -> None:
        with self._lock:
            if self._planner:
                self._planner.end(int(step))

    def read_progress(self, path: str) -> None:
        with contextlib.suppress(OSError, ValueError):
            place = canonical(path)
            if os.path.isfile(place):
                is_progress = self._past.training_since <= os.stat(place).st_mtime <= self._started
            else:
                is_progress = place in self._past.calls
            if is_progress:
                self._reads.add(path)

    def saved_earlier(self, digest: str) -> Optional[int]:
        return self._loop_saves.get(digest)

    def has_saved_in(self, directory: str) -> bool:
        return canonical(directory) in self._past.loop_directories

    def loop_begins(self, model: str, has_resumed: bool) -> None:
        directory, saved_model = self._past.unfinished or ("", "")
        with self._lock:
            if saved_model == model and directory in self._expected:
                self._check_resumed(directory, has_resumed, "is about to train")
            if self._has_loop_saved:
                self._send("loop_moved_on")

    def loop_saves(self, directory: str, has_resumed: bool) -> None:
        directory = canonical(directory)
        with self._lock:
            if directory in self._expected and directory in self._past.loop_directories:
                self._check_resumed(directory, has_resumed, "is about to save")
                del self._expected[directory]

    def loop_saved(self, save: LoopSave) -> None:
        prefix, *files = (path if is_url(path) else os.path.abspath(path) for path in [save.prefix, *save.files])
        self._has_loop_saved = True
        directory = canonical(os.path.dirname(prefix))
        self._send("loop_saved", directory=directory, save=save._replace(prefix=prefix, files=files))

    def check_complete(self) -> None:
        """For a script that has ended well. Raises ``ResilientTrainError`` if skipped calls have cut it short."""
        if any(planner.has_skipped and planner.has_calls_left for planner in self._planners.values()):
            reason = (
                "The relaunched script has ended before it came to the training call that was cut short. It seems to "
                "leave out its completed calls by itself, and as many were skipped on top of that, so training is not "
                "complete. Run it again with --script-resumes."
            )
            self._send("stop", reason=reason, step_fell=False)
            raise ResilientTrainError(reason)

    def failed(self, error: BaseException) -> None:
        if isinstance(error, NonFiniteError):
            self._send("diverged")
        if not isinstance(error, SystemExit):
            self._send("failed", failure=exit_status.failure_of(error, self._cells[STEPS]))

    def ended(self) -> None:
        """Reports that the script has returned or raised. A crash from here on is none of the training's."""
        self._send("ended")
        self.left_loop()

    def _check_directory(self, directory: str) -> None:
        known = self._past.directories
        entered = {name for name, _ in self._roles}
        if known and directory not in known and known[-1] not in entered:
            reason = (
                "The relaunched script uses the model directory {}, where it used {} before. It would train from the "
                "start again, so the run stops. Give the script a fixed directory, with no time or random part in its "
                "name.".format(printable(directory), printable(next(name for name in known if name not in entered)))
            )
            self._send("stop", reason=reason, step_fell=False)
            raise ResilientTrainError(reason)

    def _check_step(self, directory: str, step: int, fell_back: bool) -> None:
        expected = self._expected.get(directory)
        if expected and step < expected.step:
            if not fell_back and not self._is_set_aside(directory, expected):
                self._refuse(
                    directory,
                    "the relaunched script starts at step {:,}, but step {:,} had been saved. It has cleared the "
                    "directory or does not restore".format(step, expected.step),
                )
            self._send("fell_back", directory=directory)
        self._expected.pop(directory, None)
        if directory in self._held_back:
            self._send("checkpoint", directory=directory, checkpoint=self._held_back.pop(directory))
        self._cells[STEP] = step

    def _check_resumed(self, directory: str, has_resumed: bool, action: str) -> None:
        if not (has_resumed or self.job.script_resumes):
            expected = self._expected[directory]
            problem = "the relaunched script {} without having restored {}, which an earlier launch saved at step {:,}"
            name = printable(os.path.basename(expected.prefix))
            self._refuse(directory, problem.format(action, name, expected.step) + ". It would start over")

    def _refuse(self, directory: str, problem: str) -> NoReturn:
        copy = next(filter(os.path.isdir, self._kept.get(directory, ())), None)
        reason = (
            "{}: {}, so the run stops. {}\nIf the script has a flag to resume, give it in relaunches, as in "
            "--relaunch-args='--checkpoint_dir={{checkpoint_dir}}' or --relaunch-args='--restore_from={{checkpoint}}'. "
            "The supervisor fills in the braces.".format(
                printable(directory),
                problem,
                "That checkpoint is kept in {}.".format(printable(copy)) if copy else "No copy could be kept.",
            )
        )
        self._send("stop", reason=reason, step_fell=True)
        raise CheckpointError(reason)

    def _say_once(self, level: int, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            LOGGER.log(level, "%s", message)

    def _is_set_aside(self, directory: str, checkpoint: Checkpoint) -> bool:
        """A launch may have died between setting a checkpoint aside and saying so."""
        fs = self._file_system(directory) if is_url(directory) else LOCAL
        names = [name.rpartition(".")[0] for name in fs.listdir(join(directory, DIRECTORY, "set_aside"))]
        return os.path.basename(checkpoint.prefix) in names and not all(map(fs.exists, checkpoint.files))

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

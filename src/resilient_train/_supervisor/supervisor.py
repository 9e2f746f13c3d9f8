"""Launches a script until it ends in a way that another launch would not change."""

import json
import os
import shutil
import sys
import tempfile
import time
import uuid
from typing import Callable, Dict, Optional, Tuple

from resilient_train._diagnosis import Phase, Symptom, Verdict, diagnose
from resilient_train._errors import ResilientTrainError, RetriesExhaustedError
from resilient_train._ledger import Event
from resilient_train._retry import Attempt, Retrier
from resilient_train._roles import Role
from resilient_train._supervisor import console
from resilient_train._supervisor.backup import CheckpointBackup
from resilient_train._supervisor.channel import Message
from resilient_train._supervisor.child import POLL_SECS
from resilient_train._supervisor.crash_notes import CrashNotes
from resilient_train._supervisor.events import Events
from resilient_train._supervisor.exit_status import ProcessExit, signal_name
from resilient_train._supervisor.heartbeat import HeartbeatSample, Watchdog
from resilient_train._supervisor.history import LaunchHistory, canonical
from resilient_train._supervisor.job import Job
from resilient_train._supervisor.locks import RoleLocks
from resilient_train._supervisor.ranks import launch_class
from resilient_train._supervisor.signals import SignalForwarder
from resilient_train._supervisor.unfinished import UnfinishedRun
from resilient_train._text import Wording, counted, describe_error, printable

_GROWTH_VARIABLE = "TF_FORCE_GPU_ALLOW_GROWTH"
#: Only a chief saves checkpoints. For any other task, a launch that lasts this long is progress.
_STEADY_SECS = 600
#: After progress, these deaths leave nothing to wait for.
_AT_ONCE = ("killed", "crash", "hang")


class _Died(Exception):
    """A launch failed."""


class _Interrupted(Exception):
    """A signal came while no child was running."""


class Supervisor:
    """One run. It takes over the process's signals and orphans, so it belongs in a process of its own."""

    def __init__(self, job: Job, clock: Callable[[], float] = time.monotonic) -> None:
        self._job = job
        self._clock = clock
        self._events = Events(job.policy, canonical(job.model_dir) if job.model_dir else None)
        self._locks = RoleLocks(job, self._events.ledger.warn_once)
        self._backup = CheckpointBackup(self._events.ledger.warn_once)
        self._watchdog = Watchdog(job.policy.hang_timeout_secs)
        self._retrier = Retrier(
            job.policy,
            self._log_relaunch,
            self._wait,
            (Verdict.RESTART,),
            self._before_relaunch,
            lambda rule: rule.name in _AT_ONCE and self._has_progressed,
        )
        self._has_progressed = False
        self._history = LaunchHistory()
        self._unfinished = UnfinishedRun(job)
        #: The directory in which this launch has found an unfinished run, and whether any launch has.
        self._found_in, self._is_taken_up = "", False
        self._crash_notes = CrashNotes()
        self._environment = dict(os.environ)
        self._role = Role.expected() or Role("worker")
        self._highest_steps: Dict[str, int] = {}
        self._launches = 0
        self._has_stepped = self._step_fell = self._has_diverged = False
        #: Why the run must not go on, whatever the exit status says.
        self._stop_reason = ""
        #: The outcome and the reason, where the supervisor has more to say than the script's own ledger does.
        self._verdict: Optional[Tuple[str, str]] = None
        self._step: Optional[int] = None
        #: The step at which a launch died with training left to do, until a later one takes it up.
        self._cut_at: Optional[int] = None
        self._exit = ProcessExit(1)
        self._spare_directory = os.path.join(tempfile.gettempdir(), "resilient-train-spare-" + uuid.uuid4().hex)
        #: The steps of the last launch that failed, and how many in a row have failed with no more.
        self._steps_to_failure = self._repeats = 0

    def run(self) -> int:
        """Returns the exit code."""
        refusal = self._locks.find_conflict()
        if refusal:
            raise ResilientTrainError(refusal)
        self._signals = SignalForwarder()
        Wording.flag_prefix, code = self._job.flag_prefix, 1
        try:
            code = self._run()
            return code
        except OSError as error:
            raise ResilientTrainError(
                "Could not launch the script. Check that the temporary directory has room, and that there is memory "
                "for a new process. {}".format(describe_error(error))
            ) from error
        finally:
            self._backup.close(self._history.checkpoints, code == 0, self._step_fell)
            if not code or not (self._signals.stop_signal or self._history.is_cut_short(None) or self._stop_reason):
                self._unfinished.remove()
            self._close(code)
            shutil.rmtree(self._spare_directory, ignore_errors=True)
            self._crash_notes.close()
            self._locks.close()
            self._signals.close()
            console.flush()

    def _run(self) -> int:
        try:
            self._retrier.call(self._launch, Phase.EXIT, symptom=self._symptom)
        except _Interrupted:
            number = self._signals.stop_signal or 0
            self._end("{} came before the next launch.".format(signal_name(number)))
            return 128 + number
        except RetriesExhaustedError:
            self._end(
                "Gave up after {} without progress. {} To try for longer, raise Policy.max_attempts.".format(
                    counted(self._retrier.failures, "launch", "launches"), self._explanation()
                )
            )
        except _Died as death:
            # A script that ended by itself has said why, on stderr and in its own ledger.
            if self._exit.status < 0 or self._exit.is_native or diagnose(self._symptom(death)).advice:
                self._end(self._explanation())
        else:
            if self._stop_reason:
                way_out = "\nTo begin a new run at the checkpoint, delete {}.".format(printable(self._unfinished.path))
                self._end(self._stop_reason + way_out * self._is_taken_up)
                return self._exit.exit_code or 1
            if self._exit.status < 0:
                self._end("{} It was asked to end, so it is not relaunched.".format(self._exit.describe()))
            elif self._exit.status == 0:
                self._end_well()
        return self._exit.exit_code

    def _launch(self) -> None:
        if self._signals.stop_signal is not None:
            raise _Interrupted()
        setup = {
            "job": self._job,
            "relaunched": self._launches > 0,
            "history": vars(self._history),
            "kept": self._backup.places,
            "spare_directory": self._spare_directory,
        }
        self._launches += 1
        self._has_diverged = self._has_progressed = False
        started = self._clock()
        launch = launch_class(self._job)(
            self._job, self._signals, self._watchdog, self._events, self._handle, self._clock
        )
        self._exit = launch.run(setup, self._environment)
        self._locks.end_launch()
        if self._found_in:
            self._take_up()
            return self._launch()
        self._step = launch.sample.step
        self._has_stepped |= launch.sample.steps > 0
        if not self._role.is_chief and self._clock() - started > _STEADY_SECS:
            self._retrier.reset_attempts()
        self._mind_unfinished(launch.sample)
        if self._crash_notes.after_launch(self._exit.is_crash, self._environment):
            self._retrier.reset_attempts()
        if self._exit.status and not self._stop_reason and self._signals.stop_signal is None:
            self._mind_repeats(launch.sample.steps)
            raise _Died()

    def _take_up(self) -> None:
        self._history = self._unfinished.take_up(self._found_in) or self._history
        self._found_in, self._is_taken_up = "", True
        newest = self._history.newest_checkpoint
        message = "This command was cut short before. The script is launched again, to do only what was left then."
        self._events.record("relaunch", message, step=newest and newest.step, diagnosis="unfinished", wait_secs=0)
        self._protect_checkpoints()

    def _mind_unfinished(self, sample: HeartbeatSample) -> None:
        """Some scripts leave out training if they find its directory or a checkpoint, as a relaunch does."""
        if sample.step is not None:
            is_in_loop = sample.place is not None or self._has_diverged
            self._cut_at = sample.step if self._history.is_cut_short(sample.step if is_in_loop else None) else None
        elif self._cut_at is not None and self._role.is_chief and not self._job.script_resumes:
            if not (self._exit.status or self._stop_reason or self._signals.stop_signal):
                self._stop_reason = (
                    "The relaunched script has ended without training, though training was cut short at step {:,}. It "
                    "may take the directory or a checkpoint for a sign that training is done. Give it its resume flag "
                    "with --relaunch-args, or give --script-resumes if it is right.".format(self._cut_at)
                )

    def _mind_repeats(self, steps: int) -> None:
        """A loop that counts its steps afresh, and always fails at the same count, saves each time and never ends."""
        diverged = self._has_diverged
        is_repeat = steps <= self._steps_to_failure if diverged else steps == self._steps_to_failure
        self._steps_to_failure, self._repeats = steps, self._repeats + 1 if is_repeat else 1
        if diverged:
            self._retrier.failures = max(self._retrier.failures, self._repeats - 1)
        elif steps and self._history.loop_saves and self._repeats == self._job.policy.max_attempts > 1:
            self._events.ledger.warn_once(
                "The last {} launches have each died after exactly {}. If the script counts its steps from 0 in each "
                "launch, it will never reach its end.".format(self._repeats, counted(steps, "step"))
            )

    def _handle(self, message: Message) -> Optional[Message]:
        if message["kind"] == "enter":
            refusal = self._locks.claim(message["directory"], message["role"], message["has_ledger"])
            if refusal:
                self._stop_reason, self._events.default_dir = refusal, None  # The ledger there is the other's.
                return {"refusal": refusal}
            self._role = self._role if self._history.directories else Role.parse(message["role"])
            self._note(message)
            return {"events": self._events.enter(message["directory"])} if message["has_ledger"] else {}
        self._note(message)
        if message["kind"] == "event":
            self._events.closing.add(Event(*message["event"]))
        elif message["kind"] == "loop_ledger" and self._history.loop_ledger:
            self._events.follow(self._history.loop_ledger.directory)
        elif message["kind"] == "unfinished":
            self._found_in = message["directory"]
        elif message["kind"] == "diverged":
            self._has_diverged = True
        elif message["kind"] == "thread_died":
            self._watchdog.thread_died(message["description"], message["steps"])
        elif message["kind"] == "stop":
            self._stop_reason, self._step_fell = message["reason"], message["step_fell"]
        elif message["kind"] in ("checkpoint", "loop_saved", "progressed"):
            step = message.get("step") or self._history.checkpoints[message["directory"]].step
            if step > self._highest_steps.get(message["directory"], 0):
                self._highest_steps[message["directory"]], self._has_progressed = step, True
                self._retrier.reset_attempts()
        return None

    def _note(self, message: Message) -> None:
        self._history.apply(message)
        self._unfinished.note(message)

    def _symptom(self, error: BaseException) -> Symptom:
        if not isinstance(error, _Died):
            return Symptom(Phase.EXIT)
        # Parameter servers and evaluators never take a step, so they have no first one to fail at.
        progressed = self._has_stepped or not self._role.takes_steps
        growth = self._environment.get(_GROWTH_VARIABLE) == "true"
        return self._exit.symptom(progressed, growth, self._role.is_evaluator)

    def _explanation(self) -> str:
        description = self._exit.describe().replace("\n", " ")
        advice = diagnose(self._symptom(_Died())).advice
        return "{}{} {}".format(description, "" if description.endswith(".") else ".", advice).strip()

    def _log_relaunch(self, attempt: Attempt) -> None:
        explanation, growth = self._explanation(), attempt.rule.wants_memory_growth
        if self._has_stepped:  # Only a hand-written loop takes steps with no directory named.
            self._events.settle()
        self._events.record(
            "relaunch",
            "{}\nRelaunching in {:.1f} s{}, as attempt {} of {}.".format(
                explanation,
                attempt.wait_secs,
                " with {}=true".format(_GROWTH_VARIABLE) if growth else "",
                attempt.number + 1,
                self._job.policy.max_attempts,
            ),
            step=self._step,
            exit_status=self._exit.status,
            error=self._exit.describe(),
            stderr=self._exit.stderr[-4000:],
            diagnosis=attempt.rule.name,
            attempt=attempt.number,
            wait_secs=attempt.wait_secs,
        )

    def _before_relaunch(self, attempt: Attempt) -> None:
        if attempt.rule.wants_memory_growth:
            self._environment[_GROWTH_VARIABLE] = "true"
        for damaged, older in self._history.pass_over_damaged_saves():
            self._events.ledger.warn_once(
                "The files of {} have been cut short or removed since it was saved. The last good checkpoint is {}, of "
                "step {:,}.".format(printable(damaged.prefix), printable(older.prefix), older.step)
            )
        self._protect_checkpoints()

    def _protect_checkpoints(self) -> None:
        for directory, checkpoint in self._history.checkpoints.items():
            self._backup.protect(directory, checkpoint)

    def _wait(self, secs: float) -> None:
        end = self._clock() + secs
        while self._clock() < end and self._signals.stop_signal is None:
            time.sleep(min(secs, POLL_SECS))

    def _end(self, reason: str) -> None:
        self._verdict = "stopped", reason

    def _end_well(self) -> None:
        failure = self._exit.failure
        if failure and (failure.wants_restart or "ResilientTrainError" in failure.types):
            self._end(
                "The script exited with code 0, but its last protected call had failed, so training may be "
                "incomplete. " + failure.description
            )
        elif self._launches > 1 and self._signals.stop_signal is None:
            self._verdict = (
                "finished",
                "the script ended after " + counted(self._launches - 1, "relaunch", "relaunches"),
            )

    def _close(self, code: int) -> None:
        events, loop = self._events, self._history.loop_ledger
        closing, outcome = events.closing, "stopped" if code else "finished"
        if loop and closing.model_dir in (None, loop.directory):
            closing.model_dir = loop.destination
        if self._verdict:
            facts = dict(zip(("outcome", "reason"), self._verdict), exit_status=self._exit.status)
            message = closing.statement(*self._verdict, self._step)
            events.record("run_ended", message, step=self._step, launches=self._launches, **facts)
        events.close(loop)
        if not self._verdict and self._launches:
            is_said = not code or closing.report.outcome == "stopped"
            closing.log(outcome, "" if is_said else self._exit.describe(), self._step)


def main(job: str) -> None:
    """The process that ``app.run`` turns into. The job is in JSON."""
    try:
        sys.exit(Supervisor(Job(*json.loads(job))).run())
    except ResilientTrainError as error:
        sys.exit("resilient-train: {}".format(error))

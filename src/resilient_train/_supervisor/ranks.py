"""One launch of all the ranks of a job, through a launcher such as ``horovodrun``."""

import os
import signal
import time
import uuid
from typing import Dict, List, NamedTuple, Optional, Set, Type

from resilient_train._diagnosis import Verdict, diagnose
from resilient_train._supervisor import launchers, rank_process
from resilient_train._supervisor.channel import Message
from resilient_train._supervisor.child import KILL_MARGIN_SECS, POLL_SECS, Child, Launch
from resilient_train._supervisor.exit_status import Failure, ProcessExit
from resilient_train._supervisor.heartbeat import HeartbeatSample
from resilient_train._supervisor.job import Job
from resilient_train._supervisor.rank_process import RankProcess

#: After a rank has failed, the others have this long to say how they fared. Not every launcher ends them.
_LAST_WORDS_SECS = 10.0
_FOLLOWS = 2


class _Report(NamedTuple):
    exit: ProcessExit
    #: Whether the rank had been asked to end, as a launcher does when another has failed.
    was_signalled: bool


def launch_class(job: Job) -> Type[Launch]:
    return RanksLaunch if not job.is_module and launchers.is_launcher(job.target) else Launch


class RanksLaunch(Launch):
    """To the supervisor it looks like a launch of rank 0 that ends as the rank at fault does."""

    def run(self, setup: Message, environment: Dict[str, str]) -> ProcessExit:
        command, token = launchers.split(Job(*setup["job"])), "resilient-train-" + uuid.uuid4().hex[:12]
        self._by_srun = os.path.basename(command.prefix[0]) == "srun"
        self._word = launchers.pack([token, dict(setup, job=command.job)])
        self._reader = launchers.ReportReader(token)
        self._reports: List[_Report] = []
        self._started: Dict[int, RankProcess] = {}
        self._asked: Set[int] = set()
        self._launcher_is_asked = False
        self._failed_at: Optional[float] = None
        self._is_refused = False
        words = [*command.prefix, "-m", "resilient_train._supervisor.rank", self._word]
        self._child = Child(words, environment, self._reader.filter)
        try:
            self._signals.attach(self._child.process.pid, "")
            self._watch()
        finally:
            status = self._child.finish(self._signals.reaper_pid)
            self._signals.detach()
        self._listen()
        return self._outcome(status)

    def _watch(self) -> None:
        grace_secs = self._policy.grace_secs + KILL_MARGIN_SECS
        while self._child.process.poll() is None:
            self._signals.forward(but=signal.SIGTERM)
            self._child.reap_orphans(self._signals.reaper_pid)
            self._listen()
            now = self._clock()
            is_left_over = self._failed_at is not None and now > self._failed_at + _LAST_WORDS_SECS
            if self._deadline is None and (self._signals.terminated or is_left_over or self._is_refused):
                self._deadline = now + grace_secs
            was_signalled = any(report.was_signalled for report in self._reports)
            if self._deadline is not None or (was_signalled and not self._running()):
                self._ask_to_end(lets_save=self._signals.terminated or was_signalled)
            if self._deadline is not None and now > self._deadline:
                return
            time.sleep(POLL_SECS)

    def _running(self) -> List[int]:
        return sorted(set(self._started) - {report.exit.rank for report in self._reports})

    def _ask_to_end(self, lets_save: bool) -> None:
        """The ranks first, and the launcher once they have ended. In lockstep, rank 0 needs the others for its step."""
        running = self._running() if lets_save else []
        due = [rank for rank in ([0] if self._in_lockstep and 0 in running else running) if rank not in self._asked]
        self._asked.update(due)
        if due and not rank_process.terminate([self._started[rank] for rank in due], self._word, self._by_srun):
            if self._signals.terminated and (0 in due or not self._in_lockstep):
                self._events.ledger.warn_once(
                    "A rank that saves is on another machine, so SIGTERM goes to it through the launcher, which may "
                    "kill it before it has saved. Run the supervisor on the machine of rank 0."
                )
            running = []
        if not (running or self._launcher_is_asked):
            self._launcher_is_asked = True
            self._child.process.terminate()

    def _listen(self) -> None:
        for rank, message in self._reader.take():
            if message["kind"] == "rank_event":
                kind, text, details = message["event"]
                self._events.record(kind, "Rank {}: {}".format(rank, text), **details)
            elif message["kind"] == "started":
                self._started[rank] = RankProcess(*message["process"])
                self._in_lockstep |= message["in_lockstep"]
            elif message["kind"] == "lockstep":
                self._in_lockstep = True
            elif message["kind"] == "exit":
                self._add_report(message)
            elif (self._handle(message) or {}).get("refusal"):
                self._is_refused = True

    def _add_report(self, message: Message) -> None:
        ended, sample = ProcessExit(*message["exit"]), HeartbeatSample(*message["sample"])
        ended = ended._replace(failure=ended.failure and Failure(*ended.failure))
        self._reports.append(_Report(ended, message["signal"] is not None))
        if sample.steps >= self.sample.steps:
            self.sample = sample
        if ended.status and self._failed_at is None:
            self._failed_at = self._clock()

    def _outcome(self, status: int) -> ProcessExit:
        failed = [report for report in self._reports if report.exit.status]
        if (status or failed) and self._signals.stop_signal is not None:
            return ProcessExit(128 + self._signals.stop_signal, script_ended=True)
        if not failed:  # Then it is the launcher that has failed, if anything has.
            return ProcessExit(status, self._child.stderr.text_since(0))
        cause = min(failed, key=self._distance_from_cause)
        if self._distance_from_cause(cause) < _FOLLOWS:
            return cause.exit
        # No rank knows of a fault. So one has finished before the others, been asked to end, or vanished.
        has_finished = len(failed) < len(self._reports)
        if has_finished and not all(report.was_signalled for report in failed):
            return cause.exit._replace(mark="RankFinished")
        size = max([len(self._started), *(rank.size or 0 for rank in self._started.values())])
        if len(self._reports) >= size and any(report.was_signalled for report in failed):
            return ProcessExit(128 + signal.SIGTERM, script_ended=True)
        return cause.exit._replace(mark="RankLost")

    def _distance_from_cause(self, report: _Report) -> int:
        """A fault that would recur comes first, then any other, and last what follows from another rank's end."""
        rule = diagnose(report.exit.symptom(self.sample.steps > 0, False))
        was_ended = report.was_signalled and not (report.exit.failure and report.exit.script_ended)
        if was_ended or rule.name in ("rank_lost", "asked_to_end"):
            return _FOLLOWS + was_ended
        return 0 if rule.verdict is Verdict.STOP else 1

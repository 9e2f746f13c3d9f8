"""The process that a launcher starts for each rank. It watches the script for one launch, and reports on stderr."""

import contextlib
import os
import signal
import sys
import time
from typing import Any, Optional, cast

from resilient_train import _roles
from resilient_train._ledger import Ledger
from resilient_train._supervisor import launchers
from resilient_train._supervisor.channel import Message
from resilient_train._supervisor.child import KILL_MARGIN_SECS, Launch
from resilient_train._supervisor.events import Events
from resilient_train._supervisor.heartbeat import Watchdog
from resilient_train._supervisor.history import LaunchHistory
from resilient_train._supervisor.job import Job
from resilient_train._supervisor.rank_process import RankProcess
from resilient_train._supervisor.signals import SignalForwarder

_STDERR_CHARS = 16 << 10


class _Reporter:
    """Has what ``Launch`` needs of ``Events``. The supervisor's ledger is the one that stores them."""

    is_stored = True

    def __init__(self, job: Job, token: str, rank: int, watchdog: Watchdog) -> None:
        self.ledger = Ledger(job.policy)
        self._token, self._rank, self._watchdog = token, rank, watchdog

    def send(self, message: Message) -> None:
        with contextlib.suppress(OSError):
            for line in launchers.report_lines(self._token, self._rank, message):
                os.write(2, line)

    def handle(self, message: Message) -> Optional[Message]:
        if message["kind"] == "thread_died":
            self._watchdog.thread_died(message["description"], message["steps"])
        elif not self._rank:
            self.send(message)
        return {} if message["kind"] == "enter" else None

    def settle(self) -> None:
        pass

    def record(self, kind: str, message: str, **details: Any) -> None:
        self.send({"kind": "rank_event", "event": [kind, message, details]})


class _RankLaunch(Launch):
    def _enter_lockstep(self) -> None:
        super()._enter_lockstep()
        cast(_Reporter, self._events).send({"kind": "lockstep"})


def main(word: str) -> int:
    token, setup = launchers.unpack(word)
    job, rank = Job(*setup["job"]), _roles.launched_as()[0] or 0
    if rank:  # The history is that of rank 0's directory.
        setup.update(history=dict(vars(LaunchHistory()), had_gpu=setup["history"]["had_gpu"]), kept={})
    watchdog = Watchdog(job.policy.hang_timeout_secs)
    reporter, signals = _Reporter(job, token, rank, watchdog), SignalForwarder()
    launch = _RankLaunch(job, signals, watchdog, cast(Events, reporter), reporter.handle, time.monotonic)
    try:
        reporter.send({"kind": "started", "process": RankProcess.current(), "in_lockstep": _roles.in_lockstep()})
        ended = launch.run(setup, dict(os.environ))
        ended = ended._replace(stderr=ended.stderr[-_STDERR_CHARS:], rank=rank, in_lockstep=False)
        reporter.send({"kind": "exit", "exit": ended, "sample": launch.sample, "signal": signals.stop_signal})
    finally:
        signals.close()
    if ended.status and signals.stop_signal == signal.SIGTERM:
        # At a rank's failure a launcher kills the others, which may still be saving. The supervisor ends this wait.
        time.sleep(job.policy.grace_secs + KILL_MARGIN_SECS)
    return ended.exit_code


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))

"""One child process from its start to its end: its stderr, its messages, and the processes that it leaves behind."""

import contextlib
import ctypes
import itertools
import os
import subprocess
import sys
import threading
import time
from typing import Callable, Dict, List, Optional

from resilient_train import _roles
from resilient_train._supervisor import console, reaper, stacks
from resilient_train._supervisor.channel import Channel, Message
from resilient_train._supervisor.events import Events
from resilient_train._supervisor.exit_status import Failure, ProcessExit
from resilient_train._supervisor.heartbeat import HeartbeatSample, Stall, Watchdog
from resilient_train._supervisor.job import Job, python_command
from resilient_train._supervisor.job_object import JobObject
from resilient_train._supervisor.signals import SignalForwarder

_TAIL_BYTES = 64 << 10
_PR_SET_CHILD_SUBREAPER = 36
_RELAY = "import os\nfor data in iter(lambda: os.read(0, 4096), b''): os.write(1, data)"

#: Gets each chunk of stderr, and an empty one at the end. Returns what is to be passed on.
Filter = Callable[[bytes], bytes]


class Tee:
    """Copies a pipe to stderr as it comes, and remembers the end."""

    def __init__(self, descriptor: int, keep: Filter) -> None:
        self._descriptor, self._keep = descriptor, keep
        #: The number of bytes so far, and the last of them. One value, so that another thread sees them agree.
        self._seen = (0, b"")
        self._is_writing = False
        self._thread = threading.Thread(target=self._copy, daemon=True)
        self._thread.start()

    @property
    def position(self) -> int:
        return self._seen[0]

    def text_since(self, position: int) -> str:
        total, tail = self._seen
        return tail[max(0, len(tail) - (total - position)) :].decode(console.child_encoding(), "replace")

    def drain(self) -> None:
        """Waits for the final stderr however slowly they are read, but not for a daemon that has inherited the pipe."""
        limit, idle_ticks = self.position + (2 << 20), 0
        while self._thread.is_alive() and idle_ticks < 20 and self.position < limit:
            self._thread.join(0.05)
            idle_ticks += not self._is_writing

    def hand_over(self) -> None:
        """Has a small process copy on, since a job that still writes to the pipe would die when this one closes it."""
        if self._thread.is_alive():
            with contextlib.suppress(OSError):
                subprocess.Popen([sys.executable, "-S", "-c", _RELAY], stdin=self._descriptor, stdout=2)

    def _copy(self) -> None:
        writer = console.StderrWriter()
        for read in itertools.chain(iter(lambda: os.read(self._descriptor, _TAIL_BYTES), b""), [b""]):
            chunk = self._keep(read)
            self._is_writing = True
            self._seen = (self._seen[0] + len(chunk), (self._seen[1] + chunk)[-_TAIL_BYTES:])
            while chunk:
                try:
                    chunk = chunk[writer.write(chunk) :]
                except BlockingIOError:
                    time.sleep(0.01)
                except OSError:
                    break  # Nobody reads it any more, which is no reason to hold up training.
            self._is_writing = False
        os.close(self._descriptor)


class Child:
    """It stays in the supervisor's process group, so the terminal, job control and debuggers work as without one."""

    def __init__(self, command: List[str], environment: Dict[str, str], keep: Filter = bytes) -> None:
        if sys.platform == "linux":
            with contextlib.suppress(OSError, AttributeError):  # Orphans then come to this process, to be ended.
                ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        self._strangers = reaper.descendants(os.getpid())
        self._job_object = JobObject()
        reader, writer = os.pipe()
        self.stderr = Tee(reader, keep)
        try:
            # What the shell has opened for the script stays open. Python's own files are never inherited.
            self.process = self._job_object.start(command, env=environment, stderr=writer, close_fds=False)
        finally:
            os.close(writer)

    def reap_orphans(self, reaper_pid: int) -> None:
        if sys.platform == "linux":
            with contextlib.suppress(ChildProcessError):
                while True:
                    dead = os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
                    if dead is None or dead.si_pid in (self.process.pid, reaper_pid):
                        return
                    os.waitpid(dead.si_pid, 0)

    def finish(self, reaper_pid: int) -> int:
        """Ends the child if it lives, and returns its status.

        What it has started may hold a GPU or a port, and is ended too. After a good end it is left, as a shell would.
        """
        self.process.kill()
        status = self.process.wait()
        self._job_object.close(ends_processes=status != 0)
        for _ in range(40 if status else 0):
            left = [pid for pid in reaper.descendants(os.getpid()) if pid not in self._strangers + [reaper_pid]]
            if not left:
                break
            reaper.kill(left)
            time.sleep(0.05)
        self.reap_orphans(reaper_pid)
        self.stderr.drain()
        if not status:
            self.stderr.hand_over()
        return status


POLL_SECS = 0.05
#: The child keeps to the grace time by itself. This much later it is clear that it cannot.
KILL_MARGIN_SECS = 3.0


class Launch:
    """One child's life.

    Args:
        handle: Takes the messages that concern the whole run, and returns the reply if one is due.
        clock: Gives seconds.
    """

    def __init__(
        self,
        job: Job,
        signals: SignalForwarder,
        watchdog: Watchdog,
        events: Events,
        handle: Callable[[Message], Optional[Message]],
        clock: Callable[[], float],
    ) -> None:
        self._policy = job.policy
        self._signals = signals
        self._watchdog = watchdog
        self._events = events
        self._handle = handle
        self._clock = clock
        self.sample = HeartbeatSample()
        self._failure: Optional[Failure] = None
        self._script_ended = False
        self._in_lockstep = _roles.in_lockstep()
        self._hang = ""
        self._deadline: Optional[float] = None
        #: Positions in stderr: at the last look, and at the last look that a step is known to have followed.
        self._stderr_seen = self._stderr_harmless = 0

    def run(self, setup: Message, environment: Dict[str, str]) -> ProcessExit:
        self._channel = Channel.create()
        try:
            self._channel.send(dict(setup, has_console=console.is_windows_console()))
            self._child = Child(python_command("_launch", self._channel.directory), environment)
            try:
                self._signals.attach(self._child.process.pid, self._channel.directory)
                self._watch()
            finally:
                status = self._child.finish(self._signals.reaper_pid)
                self._signals.detach()
            self._listen()
        finally:
            self._channel.remove()
        stderr = self._child.stderr.text_since(self._stderr_harmless)
        ended = ProcessExit(status, stderr, self._failure, self._script_ended, self._hang)
        return ended._replace(in_lockstep=self._in_lockstep, on_windows=sys.platform == "win32")

    def _watch(self) -> None:
        self._watchdog.start(self._clock())
        while self._child.process.poll() is None:
            self._signals.forward()
            self._child.reap_orphans(self._signals.reaper_pid)
            self._listen()
            stall = self._watchdog.look(self.sample, self._clock())
            if stall and self._signals.stop_signal is None:
                self._report(stall)
            if self._hang or self._is_overdue():
                return
            time.sleep(POLL_SECS)

    def _listen(self) -> None:
        for message in self._channel.receive():
            if message["kind"] == "failed":
                self._failure = Failure(*message["failure"])
            elif message["kind"] == "ended":
                self._script_ended = True
            elif message["kind"] == "lockstep":
                self._enter_lockstep()
            else:
                reply = self._handle(message)
                if reply is not None:
                    self._reply(dict(reply, to=message))
        position, sample = self._child.stderr.position, self._channel.heartbeat.read()
        if sample.steps != self.sample.steps:
            self._stderr_harmless = self._stderr_seen
        self._stderr_seen, self.sample = position, sample
        if self._failure and sample.steps > self._failure.steps:
            self._failure = None

    def _enter_lockstep(self) -> None:
        self._in_lockstep = True

    def _reply(self, reply: Message) -> None:
        try:
            self._channel.send(reply)
        except OSError as error:
            self._events.ledger.warn_once("Could not answer the script, which will wait a minute: {}".format(error))

    def _is_overdue(self) -> bool:
        """Whether the child should have left by now. A thread that never ends can hold back one that has failed."""
        wants_restart = self._script_ended and self._failure and self._failure.wants_restart
        if self._deadline is None and (self._signals.terminated or wants_restart):
            self._deadline = self._clock() + self._policy.grace_secs + KILL_MARGIN_SECS
        if self._deadline is None or self._clock() < self._deadline:
            return False
        self._record_stacks(
            "warning",
            "The process has not left within the grace time of {:g} s, and is killed. Steps since its last checkpoint "
            "are lost. If it needs longer, raise Policy.grace_secs.".format(self._policy.grace_secs),
        )
        return True

    def _report(self, stall: Stall) -> None:
        what = stall.describe(self.sample.step)
        if stall.is_hang:
            self._hang, consequence = what, "The process is ended."
        elif not (
            self._policy.hang_timeout_secs or (self.sample.idle_ticks and self._policy.hang_timeout_secs is None)
        ):
            consequence = "The run is left alone. To have it relaunched after a stall, give --hang-timeout-secs."
        else:
            consequence = "The process is relaunched if this lasts."
        self._record_stacks("stall", what + " " + consequence, stalled_secs=stall.secs, ended=stall.is_hang)

    def _record_stacks(self, kind: str, message: str, **details: object) -> None:
        dump = stacks.collect(self._channel, self._child.process.pid)
        if self.sample.step_due:  # Only a hand-written loop is in a step with no directory named.
            self._events.settle()
        if not dump:
            message += " It does not answer a request for its stacks."
        else:
            message += " The stacks of its threads are in the ledger." if self._events.is_stored else "\n" + dump
        self._events.record(kind, message, step=self.sample.step, stacks=dump, **details)

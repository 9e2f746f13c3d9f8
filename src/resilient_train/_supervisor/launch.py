"""Watches one child from its start to its end."""

import time
from typing import Callable, Dict, Optional

from resilient_train._supervisor import stacks
from resilient_train._supervisor.channel import Channel, Message
from resilient_train._supervisor.child import Child
from resilient_train._supervisor.death import Ending, Failure
from resilient_train._supervisor.events import Events
from resilient_train._supervisor.job import Job, python_command
from resilient_train._supervisor.pulse import Reading
from resilient_train._supervisor.relay import Relay
from resilient_train._supervisor.watchdog import Stall, Watchdog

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
        relay: Relay,
        watchdog: Watchdog,
        events: Events,
        handle: Callable[[Message], Optional[Message]],
        clock: Callable[[], float],
    ) -> None:
        self._policy = job.policy
        self._relay = relay
        self._watchdog = watchdog
        self._events = events
        self._handle = handle
        self._clock = clock
        self.reading = Reading()
        self._failure: Optional[Failure] = None
        self._script_ended = False
        self._hang = ""
        self._deadline: Optional[float] = None
        #: Positions in stderr: at the last look, and at the last look that a step is known to have followed.
        self._stderr_seen = self._stderr_harmless = 0

    def run(self, briefing: Message, environment: Dict[str, str]) -> Ending:
        self._channel = Channel.create()
        try:
            self._channel.send(briefing)
            self._child = Child(python_command("_launch", self._channel.directory), environment)
            try:
                self._relay.attach(self._child.process.pid, self._channel.directory)
                self._watch()
            finally:
                status = self._child.finish(self._relay.sentry_pid)
                self._relay.detach()
            self._listen()
        finally:
            self._channel.remove()
        stderr = self._child.stderr.text_since(self._stderr_harmless)
        return Ending(status, stderr, self._failure, self._script_ended, self._hang)

    def _watch(self) -> None:
        self._watchdog.start(self._clock())
        while self._child.process.poll() is None:
            self._relay.forward()
            self._child.reap_orphans(self._relay.sentry_pid)
            self._listen()
            stall = self._watchdog.look(self.reading, self._clock())
            if stall and self._relay.stop_signal is None:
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
            else:
                reply = self._handle(message)
                if reply is not None:
                    self._reply(dict(reply, to=message))
        position, reading = self._child.stderr.position, self._channel.pulse.read()
        if reading.steps != self.reading.steps:
            self._stderr_harmless = self._stderr_seen
        self._stderr_seen, self.reading = position, reading
        if self._failure and reading.steps > self._failure.steps:
            self._failure = None

    def _reply(self, reply: Message) -> None:
        try:
            self._channel.send(reply)
        except OSError as error:
            self._events.ledger.warn_once("Could not answer the script, which will wait a minute: {}".format(error))

    def _is_overdue(self) -> bool:
        """Whether the child should have left by now. A thread that never ends can hold back one that has failed."""
        wants_restart = self._script_ended and self._failure and self._failure.wants_restart
        if self._deadline is None and (self._relay.terminated or wants_restart):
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
        what = stall.describe(self.reading.step)
        if stall.is_hang:
            self._hang, consequence = what, "The process is ended."
        elif self._policy.hang_timeout_secs is None:
            consequence = "The run is left alone. To have it relaunched after a stall, give --hang-timeout-secs."
        else:
            consequence = "The process is relaunched if this lasts."
        self._record_stacks("stall", what + " " + consequence, stalled_secs=stall.secs, ended=stall.is_hang)

    def _record_stacks(self, kind: str, message: str, **details: object) -> None:
        dump = stacks.collect(self._channel, self._child.process.pid)
        if self.reading.judged:  # Only a hand-written loop is in a step with no directory named.
            self._events.settle()
        if not dump:
            message += " It does not answer a request for its stacks."
        else:
            message += " The stacks of its threads are in the ledger." if self._events.is_stored else "\n" + dump
        self._events.record(kind, message, step=self.reading.step, stacks=dump, **details)

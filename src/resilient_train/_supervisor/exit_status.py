"""Turns the end of a child into a symptom for the diagnosis table."""

import re
import signal
from typing import List, NamedTuple, Optional

from resilient_train._diagnosis import Phase, Symptom
from resilient_train._diagnosis.stderr import significant
from resilient_train._errors import ResilientTrainError, RestartRequiredError
from resilient_train._text import describe_error, printable

#: TensorFlow's fatal log line, the C++ runtime's and Python's, in the order of how much they tell.
_FATAL_LINES = (r"(?m)^(?:.*: )?F[ \d].*\] .*", r"(?m)^ *what\(\):.*", r"Fatal Python error:.*")
#: Where TensorFlow 1 aborts for a failed GPU, TensorFlow 2 raises a RuntimeError that begins like this.
_BAD_STATUS = "Bad StatusOr access: "
_SIGKILL = 9
_CRASH_SIGNALS = ("SIGABRT", "SIGBUS", "SIGFPE", "SIGILL", "SIGSEGV")
#: On Windows: what ``abort()`` gives, and the range in which the system has its own codes.
_ABORTED, _SYSTEM_CODES = 3, range(0x80000000, 0xFFFFFFFF)
_CODE_NAMES = {
    0xC0000005: "access violation",
    0xC0000006: "in-page error",
    0xC0000017: "no memory",
    0xC000001D: "illegal instruction",
    0xC0000094: "integer division by zero",
    0xC00000FD: "stack overflow",
    0xC0000135: "DLL not found",
    0xC000013A: "Ctrl-C",
    0xC0000142: "DLL initialisation failed",
    0xC0000374: "heap corruption",
    0xC0000409: "fail-fast abort",
    0xE06D7363: "unhandled C++ exception",
}


class Failure(NamedTuple):
    """An exception in the child, as JSON values."""

    types: List[str]
    #: What the table may match.
    text: str
    description: str
    #: The steps that the launch had completed. If it completes more, the script has got over the exception.
    steps: int

    @property
    def wants_restart(self) -> bool:
        return "RestartRequiredError" in self.types


def failure_of(error: BaseException, steps: int) -> Failure:
    link: Optional[BaseException] = error
    for _ in range(20):  # A launcher may have wrapped the request in an exception of its own.
        if isinstance(link, RestartRequiredError):
            causes = [link] + ([link.__cause__] if link.__cause__ else [])
            text = "\n".join(Symptom.of(cause, Phase.EXIT).text for cause in causes)
            return Failure(["RestartRequiredError"], text, describe_error(causes[-1], 600), steps)
        if link is None or isinstance(link, ResilientTrainError):
            break
        link = link.__cause__ or link.__context__
    symptom = Symptom.of(error, Phase.EXIT)
    is_native = "OpError" in symptom.types or (type(error) is RuntimeError and symptom.text.startswith(_BAD_STATUS))
    text = symptom.text if is_native else ""  # No wording makes an ordinary exception a GPU fault.
    return Failure(sorted(symptom.types), text, describe_error(error, 600), steps)


class ProcessExit(NamedTuple):
    """How a launch ended."""

    #: Negative for a signal.
    status: int
    #: What the child wrote since about its last step.
    stderr: str = ""
    failure: Optional[Failure] = None
    #: Whether the script had returned or raised.
    script_ended: bool = False
    #: Why the watchdog ended it, if it did.
    hang: str = ""
    #: Which rank it was, if the supervisor runs a launcher.
    rank: Optional[int] = None
    #: Whether it was one of several ranks, of which this supervisor has only the one.
    in_lockstep: bool = False
    #: What the end of the other ranks says of it, as a type for the table.
    mark: str = ""
    #: Whether the status is that of a script's process on Windows, which has no signals.
    on_windows: bool = False

    @property
    def exit_code(self) -> int:
        """As a shell reports it. Python on Windows can pass on a large code only as a signed number."""
        return 128 - self.status if self.status < 0 else self.status - (self.status >> 31 << 32)

    @property
    def _was_terminated(self) -> bool:
        """``TerminateProcess`` gives whatever code its caller likes, mostly 1."""
        return self.on_windows and self.is_native and self.status != 0 and not self.is_crash

    @property
    def is_crash(self) -> bool:
        """Whether native code has ended the process, and not someone outside it."""
        if self.hang or not self.is_native:
            return False
        if self.on_windows:
            return self.status == _ABORTED or self.status in _SYSTEM_CODES
        return self.status < 0 and signal_name(-self.status) in _CRASH_SIGNALS

    @property
    def is_native(self) -> bool:
        """Whether Python had no say in it."""
        return not (self.script_ended or (self.status > 0 and self.failure and self.failure.wants_restart))

    def symptom(self, progressed: bool, memory_growth: bool, is_evaluator: bool = False) -> Symptom:
        return self._symptom(progressed, memory_growth, is_evaluator)._replace(in_lockstep=self.in_lockstep)

    def _symptom(self, progressed: bool, memory_growth: bool, is_evaluator: bool) -> Symptom:
        marks = ["MemoryGrowth"] if memory_growth else []
        if self.mark:
            return Symptom(Phase.EXIT, frozenset([self.mark]), "", None, progressed)
        if self.hang:
            return Symptom(Phase.EXIT, frozenset(["Hang"]), "", None, progressed)
        if self.is_native:
            status = -_SIGKILL if self._was_terminated else self.status
            return Symptom(Phase.EXIT, frozenset(marks), significant(self.stderr, False), status, progressed)
        types, text = self.failure[:2] if self.failure else ([], "")
        if (is_evaluator or self.rank) and "CheckpointError" in types and "ModelMismatchError" not in types:
            marks.append("EvaluatorCheckpoint")
        said = significant(self.stderr, misses_gpu="RestartRequiredError" in types)
        return Symptom(Phase.EXIT, frozenset(types + marks), text and text + "\n" + said, None, progressed)

    def describe(self) -> str:
        return self._describe() if self.rank is None else "Rank {}: {}".format(self.rank, self._describe())

    def _describe(self) -> str:
        if self.hang:
            return self.hang
        if self.failure and not self.is_native:
            return "The script failed with " + self.failure.description
        how = self._how()
        if self.script_ended:
            return "The process {}{}.".format(how, " after the script had ended" if self.status < 0 else "")
        words = next(filter(None, (re.findall(pattern, self.stderr) for pattern in _FATAL_LINES)), None)
        return "The process {}{}".format(how, ": " + printable(words[-1].strip(), 600) if words else ".")

    def _how(self) -> str:
        if self.status < 0:
            return "died of " + signal_name(-self.status)
        code = ("0x{:08X}" if self.status >> 31 else "{}").format(self.status)
        if self.status in _CODE_NAMES:
            return "died of {} ({})".format(code, _CODE_NAMES[self.status])
        return ("was terminated with code " if self._was_terminated else "exited with code ") + code


def signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return "signal {}".format(number)

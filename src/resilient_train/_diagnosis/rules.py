"""What a row of the diagnosis table is, and what it is matched against."""

import enum
import re
from typing import Any, FrozenSet, NamedTuple, Optional, Tuple

from resilient_train import _roles
from resilient_train._diagnosis import stderr, system_errors
from resilient_train._text import message_and_node

#: The errors whose messages quote fields and paths, which may read like anything.
QUOTING_TYPES = ("InvalidArgumentError", "DataLossError", "NotFoundError", "ValueError", "LookupError")


class Verdict(enum.Enum):
    SKIP = "skip"
    RETRY = "retry"
    RESTART = "restart the process"
    ROLL_BACK = "roll back"
    STOP = "stop"


class Phase(enum.Enum):
    """What was being done. The same error can be bad data in one phase and a bug in another."""

    EXAMPLE = "preparing an example"
    READ = "reading a file"
    CREATE = "creating the session"
    STEP = "running a step"
    SAVE = "saving a checkpoint"
    EXIT = "running the process"


class ErrorContext(NamedTuple):
    """What was learnt of an exception on its way up. The exception keeps its type, since scripts catch it."""

    #: The saver, the graph and the path of a restore that raised it.
    failed_restore: Optional[Tuple[Any, Any, str]] = None
    #: What TensorFlow's native code wrote meanwhile.
    native_stderr: str = ""


def context_of(error: BaseException) -> ErrorContext:
    return getattr(error, "_resilient_train", ErrorContext())


def add_context(error: BaseException, **facts: Any) -> None:
    vars(error)["_resilient_train"] = context_of(error)._replace(**facts)


class Symptom(NamedTuple):
    """All that is known of a fault. Exception types go by name, so that no TensorFlow is needed to match them."""

    phase: Phase
    #: With the name of the system's error, such as "EIO", if there is one.
    types: FrozenSet[str] = frozenset()
    #: The exception's message, followed by native stderr where that was captured.
    text: str = ""
    #: Negative for a signal, as in ``subprocess``.
    exit_status: Optional[int] = None
    #: Whether the run has completed a step.
    progressed: bool = False
    #: Whether the process is one of several ranks whose steps are collectives.
    in_lockstep: bool = False

    @classmethod
    def of(cls, error: BaseException, phase: Phase, progressed: bool = False) -> "Symptom":
        types = frozenset(
            name for kind in type(error).__mro__ for name in (kind.__name__, kind.__module__ + "." + kind.__name__)
        )
        message = message_and_node(error)[0]
        types |= set(filter(None, [system_errors.name_of(error, types, message)]))
        said = stderr.significant(context_of(error).native_stderr, misses_gpu=True)
        in_lockstep = phase in (Phase.CREATE, Phase.STEP) and _roles.in_lockstep()
        return cls(phase, types, message + "\n" + said if said else message, None, progressed, in_lockstep)


class Rule(NamedTuple):
    """One row. A condition that is left empty always holds."""

    name: str
    verdict: Verdict
    advice: str = ""
    phases: Tuple[Phase, ...] = ()
    types: Tuple[str, ...] = ()
    pattern: str = ""
    exit_statuses: Tuple[int, ...] = ()
    progressed: Optional[bool] = None
    #: Types for which the row does not hold.
    unless: Tuple[str, ...] = ()
    #: No condition: whether the next process is to take GPU memory only as it needs it.
    wants_memory_growth: bool = False

    def matches(self, symptom: Symptom) -> bool:
        return (
            (not self.phases or symptom.phase in self.phases)
            and (not self.types or not symptom.types.isdisjoint(self.types))
            and symptom.types.isdisjoint(self.unless)
            and (not self.exit_statuses or symptom.exit_status in self.exit_statuses)
            and self.progressed in (None, symptom.progressed)
            and re.search(self.pattern, symptom.text) is not None
        )

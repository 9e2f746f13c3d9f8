"""May an input be brought to where a checkpoint was taken, in a given way?"""

import enum
from typing import NamedTuple, Optional

from resilient_train._errors import DataError
from resilient_train._rules.refusal import Refusal

_ANEW = "To go on with the input from its beginning, as stock TensorFlow does, set Policy.restart_input."


class Way(enum.Enum):
    #: The examples that were trained on are left out.
    LEAVE_OUT = enum.auto()
    #: As many batches are taken again.
    REPLAY = enum.auto()
    START_ANEW = enum.auto()


class ResumeFacts(NamedTuple):
    way: Way
    #: Why the examples that were trained on are not known. Empty if they are.
    why_unknown: str = "nothing is stored of them"
    #: Whether a new session gives the same batches again, and they can be taken without a step.
    is_deterministic: bool = False
    is_too_slow: bool = False
    #: Whether the position is of other files or of another pipeline.
    is_other_input: bool = False
    #: Whether it is a generator that has never ended, and so has no epochs.
    never_ends: bool = False
    #: Whether other tasks train the same weights, so that no checkpoint has one position.
    is_one_of_several: bool = False
    #: ``Policy.restart_input``.
    may_start_anew: bool = False


def may_resume(facts: ResumeFacts) -> Optional[Refusal]:
    is_safe = {
        Way.LEAVE_OUT: not facts.why_unknown,
        Way.REPLAY: facts.is_deterministic and not facts.is_too_slow,
        Way.START_ANEW: facts.is_other_input or facts.never_ends or facts.is_one_of_several or facts.may_start_anew,
    }
    if is_safe[facts.way] and (facts.way is Way.START_ANEW or not facts.is_other_input):
        return None
    cause = "the examples that were trained on cannot be left out, since " + facts.why_unknown
    if facts.is_too_slow:
        cause += ", and taking their batches again is too slow"
        return Refusal(cause, "Raise Policy.max_catch_up_secs. " + _ANEW, DataError)
    return Refusal(cause + ", so some would come twice and others never", _ANEW, DataError)

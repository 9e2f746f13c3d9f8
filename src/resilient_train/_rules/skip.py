"""May an example be left out?"""

import enum
from typing import NamedTuple, Optional, Tuple

from resilient_train._errors import DataError, PairingError
from resilient_train._rules.refusal import Refusal

#: So many examples just past one range are a class or a vocabulary that is too small.
MANY_ALIKE = 3
_REPAIR = "Repair or remove the example."
_UNRELATED = _REPAIR + " If the position of an example does not matter, set Policy.independent_streams."


class Purpose(enum.Enum):
    """What the runs that take from an input do with it. Where they differ, the last of these counts."""

    UNKNOWN = 0
    #: No run has taken from it yet. The question is asked again before the first one.
    AWAITED = 1
    READS = 2
    MAKES_METRICS = 3
    PREDICTS = 4
    TRAINS = 5


class SkipFacts(NamedTuple):
    purpose: Purpose = Purpose.UNKNOWN
    #: All that meets the examples by their position, in words.
    partners: Optional[Tuple[str, ...]] = None
    #: The op at which a split would move, and the first op of which nothing is known.
    split: str = ""
    unknown_op: str = ""
    #: A queue on the way that the script fills itself, and never closes.
    filled_queue: str = ""
    #: The user's word that position does not matter.
    is_independent: bool = False
    #: Whether it is a whole batch, in which no single example is at fault or can be left out.
    is_whole_batch: bool = False
    #: How many examples have failed with a value just past one range, and the words of the last error.
    alike: int = 0
    out_of_range: str = ""
    #: How many examples an evaluation has counted a second time in place of those that were left out.
    counted_twice: int = 0


def may_skip(facts: SkipFacts) -> Optional[Refusal]:
    if facts.alike >= MANY_ALIKE:
        cause = "{} examples fail alike ({}), so the fault is not theirs".format(facts.alike, facts.out_of_range)
        return Refusal(cause, "Raise the number of classes or the vocabulary's size, or count from 0.", DataError)
    if facts.is_whole_batch:
        cause = "the batch's valid examples would be lost with it"
        return Refusal(cause, "Correct the function, or have it take single examples and batch after it.", DataError)
    if facts.split:
        cause = "the split at {} would move, and examples would change sides".format(facts.split)
        return Refusal(cause, _REPAIR + " Or split the examples before they are filtered or batched.", PairingError)
    if facts.counted_twice:
        cause = "the evaluation repeats its input, so {} would count twice".format(facts.counted_twice)
        return Refusal(cause, _REPAIR + " Or let the evaluation go through its input once.", DataError)
    if facts.purpose is Purpose.UNKNOWN or facts.partners is None:
        return Refusal("it is not known what the run does with its input", _REPAIR, DataError)
    if facts.is_independent:
        return None
    if facts.purpose is Purpose.PREDICTS:
        cause = "the run gives an output for each example, so each later output would belong to another"
    elif facts.partners:
        cause = "this input is paired by position with {}, so later examples would get the wrong partners"
        cause = cause.format(facts.partners[0])
    elif facts.unknown_op:
        cause = "it is not known what {} does when an example is missing".format(facts.unknown_op)
    elif facts.filled_queue:
        cause = "the script fills the queue {} itself, and may wait for ever for each example that it has put in"
        cause = cause.format(facts.filled_queue)
    else:
        return None
    return Refusal(cause, _UNRELATED, PairingError)

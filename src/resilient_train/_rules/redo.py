"""May a step that has failed be run again?"""

from typing import NamedTuple, Optional, Tuple

from resilient_train._errors import DataError
from resilient_train._rules.refusal import Refusal

_CHECK_FIRST = "Repair or remove the example, or reject it in the input, as guard_input_fn's validate= does."


class RedoFacts(NamedTuple):
    #: Whether the step's updates waited for an op that never ran.
    was_held_back: bool = False
    #: The writes that can neither wait nor be undone.
    other_writes: Optional[Tuple[str, ...]] = None
    #: Whether another thread or task has meanwhile written what would be undone.
    is_raced: bool = True
    #: Why the step cannot be run on the rest of its batch. Empty if it can.
    why_no_rest: str = ""


def may_redo(facts: RedoFacts) -> Optional[Refusal]:
    if facts.other_writes is None or facts.other_writes:
        what = facts.other_writes[0] if facts.other_writes else "what it writes"
        cause = "the step may be half applied, since {} can neither wait for the gradients nor be undone".format(what)
    elif not facts.was_held_back:
        cause = "the step has failed while it updated the variables, so it may be half applied"
    elif facts.is_raced:
        cause = "another thread or task has written the variables that the step would have to set back"
    elif facts.why_no_rest:
        cause = facts.why_no_rest
    else:
        return None
    return Refusal(cause, _CHECK_FIRST, DataError)

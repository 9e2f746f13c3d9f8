"""May training go back to a checkpoint, in a new session of this process?"""

from typing import NamedTuple, Optional

from resilient_train._rules.refusal import Refusal


class RollBackFacts(NamedTuple):
    #: Whether a new session gets the newest checkpoint, or the weights that other tasks hold.
    restores: bool = False
    #: Whether the global step or the input ends the loop, and not a count of the script's.
    ends_by_global_step: bool = False
    #: Whether the runs since the checkpoint were nothing but steps without feeds.
    has_only_stepped: bool = False
    #: Whether each of those runs is known, with its feeds, and so can be made again unseen by the script.
    can_repeat_runs: bool = False


def may_roll_back(facts: RollBackFacts) -> Optional[Refusal]:
    if not facts.restores:
        cause = "the session has no checkpoint directory, so a new one would start from step 0"
        return Refusal(cause, "Give it a directory to save in and restore from.")
    if facts.can_repeat_runs or (facts.ends_by_global_step and facts.has_only_stepped):
        return None
    return Refusal(
        "the script has counted or fed the steps since the checkpoint, and they cannot be made again",
        "Start it again, or save more often.",
    )

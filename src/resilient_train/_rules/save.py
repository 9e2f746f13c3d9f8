"""May a checkpoint be saved that the script has not asked for?"""

from typing import NamedTuple, Optional

from resilient_train._rules.refusal import Refusal


class SaveFacts(NamedTuple):
    is_between_steps: bool = False
    #: Whether the session holds what its steps have made, and not moving averages or NaN, say.
    has_trained_weights: bool = False
    #: Whether the place is the library's own. If not, the following are of the script's series of saves.
    is_own_place: bool = False
    is_periodic: bool = False
    is_numbered_by_step: bool = False
    would_overwrite: bool = True


def may_save(facts: SaveFacts) -> Optional[Refusal]:
    if not (facts.is_between_steps and facts.has_trained_weights):
        return Refusal("the session does not hold the weights of a whole step", "Resume from the last checkpoint.")
    if facts.is_own_place or (facts.is_periodic and facts.is_numbered_by_step and not facts.would_overwrite):
        return None
    cause = "the script's own saves are not periodic and numbered by the step, so they may be its best models"
    return Refusal(cause, "To resume from this step, restore it by its path.")

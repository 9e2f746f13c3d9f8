"""What the library is allowed to do to a run: one pure function for each of its six interventions.

Each gets facts that were observed, and returns None or a ``Refusal``. The default of each fact is "not known", and
that refuses.
"""

from resilient_train._rules.redo import RedoFacts, may_redo
from resilient_train._rules.refusal import Refusal
from resilient_train._rules.relaunch import RelaunchFacts, may_relaunch
from resilient_train._rules.resume import ResumeFacts, Way, may_resume
from resilient_train._rules.roll_back import RollBackFacts, may_roll_back
from resilient_train._rules.save import SaveFacts, may_save
from resilient_train._rules.skip import Purpose, SkipFacts, may_skip

__all__ = [
    "Purpose",
    "RedoFacts",
    "Refusal",
    "RelaunchFacts",
    "ResumeFacts",
    "RollBackFacts",
    "SaveFacts",
    "SkipFacts",
    "Way",
    "may_redo",
    "may_relaunch",
    "may_resume",
    "may_roll_back",
    "may_save",
    "may_skip",
]

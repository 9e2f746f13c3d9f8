"""Each rule allows its safe facts, and refuses if any one of them changes."""

import pytest

from resilient_train._rules import (
    Purpose,
    RedoFacts,
    RelaunchFacts,
    ResumeFacts,
    RollBackFacts,
    SaveFacts,
    SkipFacts,
    Way,
    may_redo,
    may_relaunch,
    may_resume,
    may_roll_back,
    may_save,
    may_skip,
)

pytestmark = pytest.mark.no_tensorflow

SKIP, REDO = SkipFacts(Purpose.TRAINS, ()), RedoFacts(True, (), False)
ROLL_BACK, RELAUNCH = RollBackFacts(True, True, True), RelaunchFacts("")
LEAVE_OUT, REPLAY = ResumeFacts(Way.LEAVE_OUT, ""), ResumeFacts(Way.REPLAY, is_deterministic=True)
SAVE = SaveFacts(True, True, is_periodic=True, is_numbered_by_step=True, would_overwrite=False)

#: The rule, safe facts, a change, and some words of its refusal. None is for a change that is allowed.
TABLE = [
    (may_skip, SKIP, {"purpose": Purpose.MAKES_METRICS}, None),
    (may_skip, SKIP, {"purpose": Purpose.READS}, None),
    (may_skip, SKIP, {"purpose": Purpose.PREDICTS}, "an output for each example"),
    (may_skip, SKIP, {"purpose": Purpose.UNKNOWN}, "not known"),
    (may_skip, SKIP, {"partners": None}, "not known"),
    (may_skip, SKIP, {"partners": ("the labels",)}, "paired by position with the labels"),
    (may_skip, SKIP, {"partners": ("the labels",), "is_independent": True}, None),
    (may_skip, SKIP, {"split": "take", "is_independent": True}, "split at take"),
    (may_skip, SKIP, {"unknown_op": "Odd"}, "what Odd does"),
    (may_skip, SKIP, {"filled_queue": "names"}, "queue names"),
    (may_skip, SKIP, {"is_whole_batch": True}, "valid examples"),
    (may_skip, SKIP, {"alike": 2}, None),
    (may_skip, SKIP, {"alike": 3, "out_of_range": "9 is not in [0, 9)"}, "9 is not in [0, 9)"),
    (may_skip, SKIP, {"counted_twice": 1}, "count twice"),
    (may_redo, REDO, {"was_held_back": False}, "half applied"),
    (may_redo, REDO, {"other_writes": None}, "half applied"),
    (may_redo, REDO, {"other_writes": ("the allreduce",)}, "the allreduce"),
    (may_redo, REDO, {"is_raced": True}, "another thread"),
    (may_redo, REDO, {"why_no_rest": "it is alone"}, "it is alone"),
    (may_roll_back, ROLL_BACK, {"restores": False, "can_repeat_runs": True}, "step 0"),
    (may_roll_back, ROLL_BACK, {"ends_by_global_step": False}, "counted or fed"),
    (may_roll_back, ROLL_BACK, {"has_only_stepped": False}, "counted or fed"),
    (may_roll_back, ROLL_BACK, {"ends_by_global_step": False, "can_repeat_runs": True}, None),
    (may_resume, LEAVE_OUT, {"why_unknown": "they have no tags"}, "they have no tags"),
    (may_resume, LEAVE_OUT, {"is_other_input": True}, "twice"),
    (may_resume, REPLAY, {"is_deterministic": False}, "twice"),
    (may_resume, REPLAY, {"is_too_slow": True}, "max_catch_up_secs"),
    (may_resume, REPLAY, {"way": Way.START_ANEW}, "restart_input"),
    (may_resume, REPLAY, {"way": Way.START_ANEW, "never_ends": True}, None),
    (may_resume, REPLAY, {"way": Way.START_ANEW, "may_start_anew": True}, None),
    (may_relaunch, RELAUNCH, {"not_restored": "it starts over", "has_resume_arguments": True}, "it starts over"),
    (may_relaunch, RELAUNCH, {"other_directory": ("b", "a"), "script_resumes": True}, "fixed directory"),
    (may_relaunch, RELAUNCH, {"has_own_files": True}, "overwrite"),
    (may_relaunch, RELAUNCH, {"reset": ("step is 0",)}, "step is 0"),
    (may_relaunch, RELAUNCH, {"reset": ("step is 0",), "script_resumes": True}, None),
    (may_relaunch, RELAUNCH, {"reset": ("step is 0",), "has_resume_arguments": True}, None),
    (may_relaunch, RELAUNCH, {"unmatched_calls": "they differ"}, "they differ"),
    (may_save, SAVE, {"is_between_steps": False, "is_own_place": True}, "whole step"),
    (may_save, SAVE, {"has_trained_weights": False}, "whole step"),
    (may_save, SAVE, {"is_periodic": False}, "best models"),
    (may_save, SAVE, {"is_numbered_by_step": False}, "best models"),
    (may_save, SAVE, {"would_overwrite": True}, "best models"),
    (may_save, SAVE, {"would_overwrite": True, "is_own_place": True}, None),
]


@pytest.mark.parametrize("rule, safe, change, words", TABLE, ids=lambda each: getattr(each, "__name__", None))
def test_a_change_of_the_facts(rule, safe, change, words):
    assert rule(safe) is None
    refusal = rule(safe._replace(**change))
    assert refusal is None if words is None else words in str(refusal) and refusal.remedy


def test_what_is_not_known_is_refused():
    assert all([may_skip(SkipFacts()), may_redo(RedoFacts()), may_roll_back(RollBackFacts()), may_save(SaveFacts())])
    assert may_relaunch(RelaunchFacts()) and all(may_resume(ResumeFacts(way)) for way in Way)

"""Checks checkpoints and model directories, and repairs a directory, with the code that a run uses."""

import os
import re
from typing import Any, Dict, Iterator, List

from resilient_train import _checkpoints
from resilient_train._check.findings import Finding, Result, Subject
from resilient_train._check.reading import patiently
from resilient_train._checkpoints.resume import nothing_good
from resilient_train._files import join
from resilient_train._ledger import Ledger
from resilient_train._policy import Policy
from resilient_train._text import counted, describe_error, printable
from resilient_train._tf import tf
from resilient_train._user_files import file_system

_STATE_FAULTS = {
    "missing": "it is missing",
    "garbled": "it is garbled",
    "moved": "it points to where this directory was moved or copied from",
}
_WINDOWS_PATH = re.compile(r"(^|/)[A-Za-z]:/|\\")


def check_checkpoint(prefix: str, result: Result, kind: str = "") -> None:
    found = patiently(lambda: _checkpoints.verify(prefix))
    result.add([] if found.good else [_as_finding(found, kind)])
    summary = "readable and finite" if found.good else "cannot be used"
    result.subjects.append(Subject("checkpoint", prefix, summary + _at_step(found), _facts(found)))


def _plan(path: str, everything: bool) -> _checkpoints.ResumePlan:
    """Without a state file, a run that has ended there may have given its checkpoints any name."""
    plan = patiently(lambda: _checkpoints.plan_resume(path, everything=everything))
    if not plan.candidates and plan.state.condition == "missing":
        by_any_name = patiently(lambda: _checkpoints.plan_resume(path, None, everything=everything))
        return by_any_name if _checkpoints.is_state_deleted(by_any_name) else plan
    return plan


def check_model_dir(path: str, result: Result) -> None:
    plan = _plan(path, everything=True)
    result.add(_as_finding(found) for found in plan.statuses if not found.good)
    if plan.nothing_usable:
        result.add([Finding("no_good_checkpoint", path, "there has been training here, but no checkpoint is usable")])
    if plan.resume or plan.nothing_usable:
        result.add(Finding("state_file", join(path, "checkpoint"), text) for text in _state_faults(path, plan))
    good = sum(found.good for found in plan.statuses)
    start = "stop, and ask whether to " * _checkpoints.is_state_deleted(plan) + _start(plan)
    summary = "{}, {:,} good; a run would {}".format(counted(len(plan.statuses), "checkpoint"), good, start)
    facts = {
        "state_file": plan.state.condition,
        "resume_from": plan.resume.prefix if plan.resume else None,
        "checkpoints": [_facts(found) for found in plan.statuses],
    }
    result.subjects.append(Subject("model_dir", path, summary, facts))


def _state_faults(path: str, plan: _checkpoints.ResumePlan) -> Iterator[str]:
    """Stock TensorFlow is asked what it would do."""
    fault = _STATE_FAULTS.get(plan.state.condition)
    try:
        state = tf.train.get_checkpoint_state(path)
        latest = tf.train.latest_checkpoint(path)
    except (ValueError, tf.errors.OpError) as error:
        yield "{}, and stock TensorFlow would fail with {}".format(fault or "it is odd", describe_error(error, 200))
        return
    if state and not latest and os.name != "nt" and _WINDOWS_PATH.search(state.model_checkpoint_path):
        fault = "it has paths of Windows"
    if fault and latest:
        yield "{}, and stock TensorFlow would resume from {}".format(fault, printable(latest))
    elif fault:
        yield fault + ", so stock TensorFlow finds no checkpoint, and an Estimator or Slim would start from step 0"


def repair_model_dir(path: str, dry_run: bool) -> List[str]:
    """What was done, or would be. Raises ``CheckpointError`` where a run would stop, and changes nothing then."""
    plan = _plan(path, everything=False)
    if plan.nothing_usable:
        raise nothing_good(plan)
    if not dry_run:
        plan = _checkpoints.carry_out(plan, Ledger(Policy(), path, file_system(path), role="repair"), Policy(), keep=5)
    aside, write = ("would set aside", "would write") if dry_run else ("set aside", "wrote")
    steps = ["{} {}: {}".format(aside, _name(found), found.problem) for found in plan.rejected]
    if plan.resume and (plan.rejected or plan.state.condition != "sound"):
        steps.append(
            "{} the state file again (it was {})".format(write, plan.state.condition.replace("sound", "stale"))
        )
    return (steps or ["nothing to mend"]) + ["a run would " + _start(plan)]


def _start(plan: _checkpoints.ResumePlan) -> str:
    if plan.resume:
        return "resume from " + _name(plan.resume) + _at_step(plan.resume)
    return "stop" if plan.nothing_usable else "start from step 0"


def _name(found: _checkpoints.CheckpointStatus) -> str:
    return printable(os.path.basename(found.prefix))


def _at_step(found: _checkpoints.CheckpointStatus) -> str:
    return "" if found.step is None else " (step {:,})".format(found.step)


def _as_finding(found: _checkpoints.CheckpointStatus, kind: str = "") -> Finding:
    return Finding(
        kind or ("non_finite_checkpoint" if found.non_finite else "bad_checkpoint"), found.prefix, found.problem
    )


def _facts(found: _checkpoints.CheckpointStatus) -> Dict[str, Any]:
    return {"prefix": found.prefix, "step": found.step, "good": found.good, "problem": found.problem or None}

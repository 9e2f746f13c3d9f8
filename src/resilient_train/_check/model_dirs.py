"""Checks checkpoints and model directories, and repairs a directory, with the code that a run uses."""

import os
from typing import Any, Dict, List

from resilient_train import _checkpoints
from resilient_train._check.findings import Finding, Result, Subject
from resilient_train._check.reading import patiently
from resilient_train._errors import CheckpointError
from resilient_train._files import join
from resilient_train._ledger import Ledger
from resilient_train._policy import Policy
from resilient_train._text import counted, printable
from resilient_train._user_files import file_system

_STATE_FAULTS = {
    "missing": "it is missing, so stock TensorFlow would start from step 0 and then delete these checkpoints",
    "garbled": "it is garbled, so stock TensorFlow would fail, or start from step 0",
    "moved": "it points to where this directory was moved or copied from, and stock TensorFlow would resume there",
}


def check_checkpoint(prefix: str, result: Result, kind: str = "") -> None:
    found = patiently(lambda: _checkpoints.verify(prefix))
    result.add([] if found.good else [_as_finding(found, kind)])
    summary = "readable and finite" if found.good else "cannot be used"
    result.subjects.append(Subject("checkpoint", prefix, summary + _at_step(found), _facts(found)))


def check_model_dir(path: str, result: Result) -> None:
    plan_resume = patiently(lambda: _checkpoints.plan_resume(path))
    result.add(_as_finding(found) for found in plan_resume.findings if not found.good)
    if plan_resume.nothing_usable:
        result.add([Finding("no_good_checkpoint", path, "there has been training here, but no checkpoint is usable")])
    if plan_resume.state.condition != "sound" and (plan_resume.resume or plan_resume.nothing_usable):
        result.add([Finding("state_file", join(path, "checkpoint"), _STATE_FAULTS[plan_resume.state.condition])])
    good = sum(found.good for found in plan_resume.findings)
    summary = "{}, {:,} good; a run would {}".format(
        counted(len(plan_resume.findings), "checkpoint"), good, _start(plan_resume)
    )
    facts = {
        "state_file": plan_resume.state.condition,
        "resume_from": plan_resume.resume.prefix if plan_resume.resume else None,
        "checkpoints": [_facts(found) for found in plan_resume.findings],
    }
    result.subjects.append(Subject("model_dir", path, summary, facts))


def repair_model_dir(path: str, dry_run: bool) -> List[str]:
    """What was done, or would be. Raises ``CheckpointError`` where a run would stop, and changes nothing then."""
    if dry_run:
        plan_resume = patiently(lambda: _checkpoints.plan_resume(path, everything=False))
        if plan_resume.nothing_usable:
            raise CheckpointError("{} holds no checkpoint that a run can resume from.".format(printable(path)))
    else:
        plan_resume = _checkpoints.prepare(path, Ledger(Policy(), path, file_system(path), role="repair"), Policy())
    aside, write = ("would set aside", "would write") if dry_run else ("set aside", "wrote")
    steps = ["{} {}: {}".format(aside, _name(found), found.problem) for found in plan_resume.rejected]
    if plan_resume.resume and (plan_resume.rejected or plan_resume.state.condition != "sound"):
        steps.append(
            "{} the state file again (it was {})".format(write, plan_resume.state.condition.replace("sound", "stale"))
        )
    return (steps or ["nothing to mend"]) + ["a run would " + _start(plan_resume)]


def _start(plan_resume: _checkpoints.ResumePlan) -> str:
    if plan_resume.resume:
        return "resume from " + _name(plan_resume.resume) + _at_step(plan_resume.resume)
    return "stop" if plan_resume.nothing_usable else "start from step 0"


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

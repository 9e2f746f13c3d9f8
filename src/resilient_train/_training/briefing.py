"""Says before the first step what each kind of fault will lead to. It asks the rules that will decide."""

import contextlib
from typing import TYPE_CHECKING, Any, List, Optional, Set

from resilient_train._input.context import GraphInputs
from resilient_train._rules import RedoFacts, Refusal, RelaunchFacts, may_redo, may_relaunch
from resilient_train._text import listed
from resilient_train._tf.attached import attached_or_new
from resilient_train._training.plans import StepPlan

if TYPE_CHECKING:
    from resilient_train._training.run import Run

#: The ledgers' directories for which it has been said in this process.
_BRIEFED: Set[Optional[str]] = set()


def brief(run: "Run", session: Any, plan: StepPlan, holders: List[Any]) -> None:
    """``holders`` are what the step takes from, or what its fed batches were fetched from."""
    if run.link.relaunched or (run.ledger.model_dir in _BRIEFED and not run.is_block):
        return
    _BRIEFED.add(run.ledger.model_dir)
    context = attached_or_new(session.graph, GraphInputs)
    bare = _unguarded(context, holders)
    lines = ["What this run has:", "Input: " + _inputs(holders, bare)]
    lines.append(
        "A bad example{}: {}".format(
            " in the model" if bare or not holders else "", _bad_example(context, plan, holders)
        )
    )
    lines += ["A kill: " + _kill(run, session), "A hang: " + _hang(run, session)]
    run.ledger.record("protection", "\n".join(lines))


def _is_guarded(context: GraphInputs, holder: Any) -> bool:
    is_behind = any(holder.name in each.beyond().consumers for each in context.pipelines)
    return bool(context.pipeline_at(holder)) or is_behind or (context.has_guards and "Iterator" not in holder.type)


def _unguarded(context: GraphInputs, holders: List[Any]) -> List[str]:
    with contextlib.suppress(ValueError):  # A graph of 2 GB has no definition.
        return sorted({holder.name for holder in holders if not _is_guarded(context, holder)})
    return []


def _inputs(holders: List[Any], bare: List[str]) -> str:
    if bare:
        return "{} is not guarded, so a fault in it stops the run.".format(listed(bare))
    if not holders:
        return "the script feeds it, so what goes wrong in its own code is not guarded."
    return "guarded ({}).".format(listed(sorted({holder.name for holder in holders})))


def _bad_example(context: GraphInputs, plan: StepPlan, holders: List[Any]) -> str:
    if not context.policy.max_bad_fraction:
        return "stops the run, since Policy.max_bad_fraction is 0."
    refusal = None
    with contextlib.suppress(ValueError):
        sites = [site for each in filter(None, map(context.pipeline_at, holders)) for site in each.table.sites]
        refusal = next(filter(None, (context.skips.refusal_at(site.guard) for site in sites)), None)
    if refusal:
        return _stops(refusal)
    other_writes = plan.transaction.holding.other_writes if plan.transaction else None
    refusal = may_redo(RedoFacts(True, other_writes, False))
    skipped = "is named and skipped, up to {:g}% of the input.".format(100 * context.policy.max_bad_fraction)
    return skipped + (" One that fails in the model " + _stops(refusal) if refusal else "")


def _kill(run: "Run", session: Any) -> str:
    if not run.link.supervised:
        return "ends the run. To have it relaunched, start it with resilient-train run."
    refusal = run.position_of(session).refusal_to_resume()
    if run.is_block and not refusal:
        not_restored = "" if run.saves.checkpoints.has_looked else "the script has not looked for a checkpoint"
        refusal = may_relaunch(run.link.with_user_word(RelaunchFacts(not_restored)))
        if refusal:
            return "after the first save, " + _stops(refusal)
        return "the script is relaunched. It goes on if it restores, and counts from the restored step."
    if not (refusal or run.loop.restores):
        return "the script is relaunched, and starts over, since the session has no checkpoint directory."
    return _stops(refusal) if refusal else "the script is relaunched, and the input resumes where it was."


def _hang(run: "Run", session: Any) -> str:
    secs = run.policy.hang_timeout_secs
    if not run.link.supervised:
        return "goes unnoticed without resilient-train run."
    if secs:
        return "counts as a kill after {:g} s.".format(secs)
    if secs is None and run.may_end_hang(session):
        return "counts as a kill, once a step has been idle for two minutes and ten times as long as any before."
    return "gets a warning. To have it count as a kill, set Policy.hang_timeout_secs."


def _stops(refusal: Refusal) -> str:
    return "stops the run, since {}".format(refusal)

"""Says before the first step what each kind of fault will lead to. It asks the rules that will decide."""

import contextlib
from typing import TYPE_CHECKING, Any, List, Optional, Set

from resilient_train._input.context import GraphInputs
from resilient_train._policy import Policy
from resilient_train._rules import RedoFacts, Refusal, RelaunchFacts, may_redo, may_relaunch
from resilient_train._text import listed
from resilient_train._tf.attached import attached, attached_or_new
from resilient_train._tf.saved_iterators import SavedIterator
from resilient_train._training.plans import StepPlan
from resilient_train._training.resume import refusal_to_resume

if TYPE_CHECKING:
    from resilient_train._training.run import Run

#: The ledgers' directories for which it has been said in this process.
_BRIEFED: Set[Optional[str]] = set()
_RESUMES = "the script is relaunched, and the input resumes where it was."


def brief(run: "Run", session: Any, plan: StepPlan, holders: List[Any]) -> None:
    """``holders`` are what the step takes from, or what its fed batches were fetched from."""
    if run.link.relaunched or (run.ledger.model_dir in _BRIEFED and not run.is_block):
        return
    _BRIEFED.add(run.ledger.model_dir)
    other_writes = plan.transaction.holding.other_writes if plan.transaction else None
    refusal = may_redo(RedoFacts(True, other_writes, False))
    in_model = " One that fails in the model " + _stops(refusal) if refusal else ""
    lines = _lines(
        attached_or_new(session.graph, GraphInputs), holders, in_model, _kill(run, session), _hang(run, session)
    )
    run.ledger.record("protection", "\n".join(["What this run has:", *lines]))


def of_input_alone(graph: Any, holders: List[Any]) -> List[str]:
    """For an Estimator or Slim under the supervisor, whose model has not been looked at."""
    context = attached_or_new(graph, GraphInputs)
    pipelines = [] if context.policy.restart_input else map(context.pipeline_at, holders)
    refusals = (refusal_to_resume(graph, each, each.info.why_unknown if each else "") for each in pipelines)
    refusal = next(filter(None, refusals), None)
    kill, hang = _stops(refusal) if refusal else _RESUMES, _supervised_hang(context.policy, not refusal)
    return [*_lines(context, holders, "", kill, hang), "The model: is not run, so the first step may add to this."]


def _lines(context: GraphInputs, holders: List[Any], in_model: str, kill: str, hang: str) -> List[str]:
    bare = _unguarded(context, holders)
    where = " in the model" if bare or not holders else ""
    return [
        "Input: " + _inputs(holders, bare),
        "A bad example{}: {}".format(where, _bad_example(context, holders, in_model)),
        "A kill: " + kill,
        "A hang: " + hang,
    ]


def _is_guarded(context: GraphInputs, holder: Any) -> bool:
    saved = attached(holder, SavedIterator)
    if saved:
        return any(map(saved.gets_guards, saved.pipelines))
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


def _bad_example(context: GraphInputs, holders: List[Any], in_model: str) -> str:
    if not context.policy.max_bad_fraction:
        return "stops the run, since Policy.max_bad_fraction is 0."
    refusal = None
    with contextlib.suppress(ValueError):
        sites = [site for each in filter(None, map(context.pipeline_at, holders)) for site in each.table.sites]
        refusal = next(filter(None, (context.skips.refusal_at(site.guard) for site in sites)), None)
    if refusal:
        return _stops(refusal)
    return "is named and skipped, up to {:g}% of the input.".format(100 * context.policy.max_bad_fraction) + in_model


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
    return _stops(refusal) if refusal else _RESUMES


def _hang(run: "Run", session: Any) -> str:
    if not run.link.supervised:
        return "goes unnoticed without resilient-train run."
    return _supervised_hang(run.policy, run.may_end_hang(session))


def _supervised_hang(policy: Policy, may_end: bool) -> str:
    secs = policy.hang_timeout_secs
    if secs:
        return "counts as a kill after {:g} s.".format(secs)
    if secs is None and may_end:
        return "counts as a kill, once a step has been idle for two minutes and ten times as long as any before."
    return "gets a warning. To have it count as a kill, set Policy.hang_timeout_secs."


def _stops(refusal: Refusal) -> str:
    return "stops the run, since {}".format(refusal)

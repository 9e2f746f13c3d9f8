"""Follows the batches that a script fetches from its input, and feeds to a later run."""

from typing import Any, Dict, List, NamedTuple, Optional, Tuple

import numpy as np

from resilient_train._input.batch_axis import is_one_example
from resilient_train._input.partners import describe_origin, rows_among
from resilient_train._input.pipeline import Pipeline
from resilient_train._input.uses import Use
from resilient_train._tf.attached import attached_or_new
from resilient_train._tf.run_calls import RunCall, leaves
from resilient_train._training.plans import StepPlan


class Read(NamedTuple):
    """One run that has only fetched from the input."""

    plan: StepPlan
    holders: List[Any]
    arrays: List[Any]
    pipeline: Optional[Pipeline]
    tags: Any


class _Uses(Dict[Any, Use]):
    """Of one plan, by the sources that were read before it."""


class FedBack:
    """Of one session."""

    def __init__(self) -> None:
        #: The last read of each input since a run was fed arrays, and those that this run has been fed.
        self._fresh: Dict[Any, Read] = {}
        self.reads: List[Read] = []

    def note_read(self, plan: StepPlan, holders: List[Any], results: Any, pipeline: Optional[Pipeline]) -> None:
        tags = pipeline.batches.last if pipeline else None
        self._fresh[tuple(holders)] = Read(plan, holders, leaves(results), pipeline, tags)

    def use_in(self, plan: StepPlan, call: RunCall) -> Optional[Use]:
        """Before a run. None unless it is fed arrays, and batches have been fetched since the last such run."""
        if not self._fresh or all(size is None for size in plan.step.fed.values()):
            return None
        self.reads, self._fresh = list(self._fresh.values()), {}
        sources = frozenset(holder.name for read in self.reads for holder in read.holders)
        uses = attached_or_new(plan, _Uses)
        if sources not in uses:
            uses[sources] = self._use(plan, call, sources)
        return uses[sources]

    def unfed(self) -> List[Read]:
        """The batches that have been fetched to be fed, as earlier ones were, and have not been yet."""
        fed = {tuple(read.holders) for read in self.reads}
        return [read for holders, read in self._fresh.items() if holders in fed]

    def origin_of(self, array: Any) -> Tuple[Optional[Pipeline], Any]:
        """Only for the very array that was fetched. Any other may have its rows in another order."""
        read = next((read for read in self.reads if any(array is each for each in read.arrays)), None)
        return (read.pipeline, read.tags) if read else (None, None)

    def _use(self, plan: StepPlan, call: RunCall, sources: Any) -> Use:
        fetched = [each for read in self.reads for each in read.arrays if isinstance(each, (np.ndarray, np.generic))]
        fed = {key: value for key, value in call.flat_feeds().items() if plan.step.fed[key] is not None}
        same = [key for key, value in fed.items() if any(np.array_equal(value, each) for each in fetched)]
        unused = [each for each in fetched if not any(np.array_equal(fed[key], each) for key in same)]
        computed = sum(each.dtype != object for each in unused)  # So many others may have been made of those.
        others = set(fed).difference(same)

        def partners(source: str, batch_size: int) -> Tuple[str, ...]:
            met = {other for key in same for other in plan.partners.others[key]} & others if same else others
            foreign = rows_among(plan.step.fed, met, batch_size)
            names = list(map(describe_origin, foreign)) if len(foreign) > computed else []
            names += ["the separate stream " + name for name in sorted(sources) if name != source]
            return (*names, *plan.partners_of(same or list(fed), batch_size, but=list(fed)))

        shapes = {key: np.shape(fed[key]) for key in same}
        are_batches = bool(same) and not any(
            shape[0] == 1 or is_one_example(plan.step, key, shape) for key, shape in shapes.items()
        )
        return Use(
            plan.purpose, sources, partners, False, lambda _: are_batches and plan.needs_transaction, plan.python
        )

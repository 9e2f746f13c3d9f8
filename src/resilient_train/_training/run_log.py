"""The runs of a session since its last checkpoint, so that a new session can make them again."""

from typing import Any, Dict, List, NamedTuple, Optional

import numpy as np

from resilient_train._tf.run_calls import RunCall
from resilient_train._training.plans import StepPlan
from resilient_train._training.python_sources import PythonSources

_MAX_FED_BYTES, _MAX_ENTRIES = 64 << 20, 200000


class _Entry(NamedTuple):
    plan: StepPlan
    fetches: Any
    feeds: Dict[Any, Any]


class RunLog:
    """``step`` is the global step that it starts from."""

    def __init__(self, step: Optional[int]) -> None:
        self.step = step
        #: None once there are too many to keep.
        self.entries: Optional[List[_Entry]] = []
        self.has_only_stepped = True
        self._bytes = 0
        self._unfed: Dict[StepPlan, _Entry] = {}

    def add(self, call: RunCall, plan: StepPlan) -> None:
        changes_input = any(kind in plan.ops_by_type for kind in ("MakeIterator", "QueueEnqueue", "QueueClose"))
        if not (plan.step.writes or plan.step.input_ops or changes_input):
            return
        if plan.step.called_once and PythonSources.of(plan.step.graph).with_state:  # They cannot go back.
            self.has_only_stepped, self.entries = False, None
        self.has_only_stepped &= not call.feeds if plan.is_step else not (plan.effects.assigned or plan.effects.updated)
        if self.entries is None:
            return
        if call.feeds:
            feeds = {key: np.array(value, key.dtype.as_numpy_dtype) for key, value in call.flat_feeds().items()}
            self._bytes += sum(
                sum(map(len, each.flat)) if each.dtype == object else each.nbytes for each in feeds.values()
            )
            self.entries.append(_Entry(plan, call.fetches, feeds))
        else:
            self.entries.append(self._unfed.setdefault(plan, _Entry(plan, call.fetches, {})))
        if self._bytes > _MAX_FED_BYTES or len(self.entries) > _MAX_ENTRIES:
            self.entries = None

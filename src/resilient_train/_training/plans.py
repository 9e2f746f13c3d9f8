"""What is known of one kind of run, by its fetches and the keys of its feeds."""

import collections
import contextlib
import threading
from typing import Any, Dict, FrozenSet, List, NamedTuple, Optional, Sequence, Set, Tuple

import numpy as np

from resilient_train._input.batch_axis import takes_rows
from resilient_train._input.context import QueuedBatch
from resilient_train._input.partners import Partners, describe_origin, purpose_of, rows_among
from resilient_train._input.uses import Use
from resilient_train._ledger import Ledger
from resilient_train._rules import Purpose
from resilient_train._text import describe_error
from resilient_train._tf import graphs, tf
from resilient_train._tf.attached import attached, attached_or_new
from resilient_train._tf.columns import Column, columns_of
from resilient_train._tf.effects import VARIABLE_OPS, Variables, source_of
from resilient_train._tf.functions import PY_FUNC_OPS, py_funcs
from resilient_train._tf.holding import ACCUMULATORS, Holding
from resilient_train._tf.run_calls import RunCall, leaves
from resilient_train._tf.step_graph import StepGraph
from resilient_train._tf.tagged_queues import takes_many
from resilient_train._tf.transaction import Transaction

#: A script may build new ops for each step. Past these numbers, old plans are dropped and new ones get no barrier.
_MAX_PLANS, _MAX_TRANSACTIONS = 512, 128
_NOTED = ("MakeIterator", "DeserializeIterator", "IteratorToStringHandle", "QueueEnqueue", "QueueClose", "Save")


class StepInput(NamedTuple):
    op: Any
    #: With the index of each among the op's outputs.
    columns: List[Tuple[int, Column]]
    queued: Optional[QueuedBatch]

    @property
    def tensors(self) -> List[Any]:
        """Those that have to be fed for the op not to run. The tags come last."""
        return [t for _, column in self.columns for t in column.tensors] + ([self.queued.tags] if self.queued else [])


class StepPlan:
    def __init__(self, call: RunCall, fetches: List[Any], is_step: bool, mode: str) -> None:
        graph, variables = call.session.graph, Variables.of(call.session.graph)
        fed = {tensor: _size(value) for tensor, value in call.flat_feeds().items()}
        self.step = step = StepGraph(graph, fetches, fed, call.connections)
        self.written = {variable for found in step.writes.values() for variable in found}
        self.effects = variables.effects(step.ops, step.writes)
        self.is_step = is_step or (mode == "train" and variables.trains(self.effects))
        accumulates = any(op.type.startswith(ACCUMULATORS) for op in step.ops) or bool(
            step.of_batch and self.effects.updated and not self.effects.updated.isdisjoint(variables.learnt())
        )
        self.purpose, self._gives_numbers = purpose_of(step)
        if self.is_step or (accumulates and mode == "train"):
            self.purpose, self._gives_numbers = Purpose.TRAINS if mode == "train" else Purpose.MAKES_METRICS, False
        #: None if one cannot be kept, or fed again.
        self.inputs: Optional[List[StepInput]] = None
        self.transaction: Optional[Transaction] = None
        self.ops_by_type: Dict[str, List[Any]] = collections.defaultdict(list)
        for op in (op for op in step.ops if op.type.startswith(_NOTED)):
            self.ops_by_type[next(kind for kind in _NOTED if op.type.startswith(kind))].append(op)
        python = [op for op in step.ops if op.type in PY_FUNC_OPS and not step.of_batch.isdisjoint(step.inputs[op])]
        #: The script's functions that take the batch, and whose results go into the variables.
        self.python = py_funcs(op.node_def for op in python if step.reaches_variables(op))
        self._keys = fetches, list(call.feeds)  # So that no other object gets their ids.
        #: The leaves of the fetches, with the copies that wait for the barrier.
        self.held = fetches
        self._uses: Dict[Any, Use] = {}
        self._partners: Optional[Partners] = None

    @property
    def needs_transaction(self) -> bool:
        only_assigns = self.step.writes and all(op.type in ("Assign", "AssignVariableOp") for op in self.step.writes)
        is_measure = self.purpose is Purpose.MAKES_METRICS and bool(self.step.of_batch) and not only_assigns
        return self.purpose is Purpose.TRAINS or is_measure

    @property
    def partners(self) -> Partners:
        self._partners = self._partners or Partners(self.step, self.purpose)
        return self._partners

    def fetches_all_of(self, variables: Set[str]) -> bool:
        """Whether it gives the script the values of these variables, and nothing that is computed."""
        if not variables <= self.effects.read or self.step.writes:
            return False
        return bool(variables) and all(op.type in (*VARIABLE_OPS, "Identity", "ReadVariableOp") for op in self.step.ops)

    def queues(self, kind: str) -> FrozenSet[str]:
        return frozenset(source_of(op.inputs[0]).name for op in self.ops_by_type.get(kind, ()))

    def add_transaction(self, losses: Sequence[Any]) -> None:
        step, trains = self.step, self.purpose is Purpose.TRAINS
        holding = Holding.of(step, Variables.of(step.graph).learnt() if trains else None)
        sources = [op for op in step.input_ops + step.called_once if op in holding.free]
        found = {op: columns_of(step, op) if op in holding.certain else None for op in sources}
        inputs = [
            StepInput(op, [(index, each) for index, each in enumerate(columns) if each], attached(op, QueuedBatch))
            for op, columns in found.items()
            if columns and any(columns) and not any(op in each.control_inputs for each in step.followers.get(op, ()))
        ]
        transaction = Transaction(step, holding, [each.tensors for each in inputs], losses, is_lenient=not trains)
        held = list(self.held)
        for at, fetch in enumerate(held):
            elements = graphs.elements_of(step.graph, fetch)
            if any(transaction.in_place_of(each) is not each for each in elements):
                (held[at],) = map(transaction.in_place_of, elements)
        self.held = held
        self.inputs, self.transaction = inputs if len(inputs) == len(found) else None, transaction

    def use(self, sources: Tuple[str, ...]) -> Use:
        """``sources`` names what each input op takes from."""

        def ops_of(source: str) -> List[Any]:
            return [op for op, name in zip(self.step.input_ops, sources) if name == source]

        def partners(source: str, batch_size: int) -> Tuple[str, ...]:
            return self.partners_of(ops_of(source), batch_size, ())

        def takes_batches(source: str) -> bool:
            ops = ops_of(source)
            return self.needs_transaction and len(ops) == 1 and not takes_many(ops[0]) and takes_rows(self.step, ops[0])

        if sources not in self._uses:
            self._uses[sources] = Use(
                self.purpose, frozenset(sources), partners, self._gives_numbers, takes_batches, self.python
            )
        return self._uses[sources]

    def partners_of(self, origins: Sequence[Any], batch_size: int, but: Sequence[Any]) -> Tuple[str, ...]:
        """In words, all that meets the rows of these by position."""
        others = {other for origin in origins for other in self.partners.others[origin]}.difference(but)
        names = list(map(describe_origin, rows_among(self.step.fed, others, batch_size)))
        return tuple(names + [name for origin in origins for name in self.partners.in_model(origin, batch_size)])


def _key(fetch: Any) -> Any:
    return fetch if isinstance(fetch, (str, tuple)) else id(fetch)


class Plans:
    """Of one graph."""

    def __init__(self) -> None:
        self._plans: Dict[Any, StepPlan] = collections.OrderedDict()
        self._transactions = 0
        self._lock = threading.RLock()
        #: The op of each iterator, by the handle that the script has fetched for it.
        self.handles: Dict[bytes, Any] = {}

    @classmethod
    def of(cls, graph: Any) -> "Plans":
        return attached_or_new(graph, cls)

    def plan(self, call: RunCall, step_fetch: Any, losses: Sequence[Any], mode: str, ledger: Ledger) -> StepPlan:
        fetches = leaves(call.fetches)
        key = tuple(map(_key, (*fetches, None, *call.feeds)))
        plan = self._plans.get(key)
        if plan is None:
            with self._lock:
                plan = StepPlan(call, fetches, any(each is step_fetch for each in fetches), mode)
                if plan.needs_transaction and self._transactions < _MAX_TRANSACTIONS:
                    self._transactions += 1
                    _add_transaction(plan, losses, ledger)
                self._plans[key] = plan
                if len(self._plans) > _MAX_PLANS:
                    del self._plans[next(old for old, each in self._plans.items() if not each.transaction)]
        return plan

    def holders(self, plan: StepPlan, call: RunCall) -> List[Any]:
        """For each input op: its iterator, or else the op itself."""
        found = []
        for op in plan.step.input_ops:
            holder = op.inputs[0].op if op.type.startswith("IteratorGetNext") else op
            if holder.type.startswith("IteratorFromStringHandle"):
                given = holder.inputs[0]
                handle = np.asarray(call.flat_feeds().get(given, b""), object).item()
                maker = source_of(given)
                known = maker.inputs[0].op if maker.type == "IteratorToStringHandle" else holder
                holder = self.handles.get(handle, known)
            found.append(holder)
        return found


def _size(value: Any) -> Optional[int]:
    """None for a scalar, and for what the session is going to refuse."""
    with contextlib.suppress(TypeError, ValueError):
        return int(np.size(value)) if np.ndim(value) else None
    return None


def _add_transaction(plan: StepPlan, losses: Sequence[Any], ledger: Ledger) -> None:
    try:
        plan.add_transaction(losses)
    except (AssertionError, KeyError, TypeError, ValueError, tf.errors.OpError) as error:
        message = (
            "A step has a form that is not understood, so it runs as it is, and a bad example in it stops the run. "
        )
        ledger.warn_once(message + describe_error(error))

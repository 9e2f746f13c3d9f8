"""The ops that one session run executes, and the ways between them."""

import collections
from typing import Any, Callable, DefaultDict, Dict, FrozenSet, Iterable, List, Set, Tuple

from resilient_train._tf import graphs
from resilient_train._tf.core import tf
from resilient_train._tf.effects import written_by
from resilient_train._tf.function_defs import OWN, is_stateful

#: Ops whose results do not depend on the values of their inputs.
SHAPE_OPS = ("Shape", "ShapeN", "Size", "Rank", "ZerosLike", "OnesLike")
#: The predicates under which an op runs, each with its branch. A loop has ``IN_LOOP`` in place of one.
Conditions = FrozenSet[Tuple[Any, int]]
IN_LOOP = (None, 0)
#: TensorFlow calls these stateful, yet it does no harm if they run twice.
_REPEATABLE = (*graphs.CALLS, *"CheckNumerics Cudnn DeepCopy Empty GuaranteeConst Print Restore Stack Tensor".split())


class StepGraph:
    """It ends at fed tensors and at the ops that take from an input.

    Args:
        graph: Of the session.
        fetches: A flat list.
        fed: For each fed tensor, the number of its values. That is None for a scalar.
        connections: For a callable: the tensor that each of some placeholders stands for.
    """

    def __init__(self, graph: Any, fetches: Iterable[Any], fed: Dict[Any, Any], connections: Dict[Any, Any]) -> None:
        self.graph, self.fed, self.connections = graph, fed, connections
        self.fetched = [element for fetch in fetches for element in graphs.elements_of(graph, fetch)]
        #: Each comes after those that it needs, but for the way back in a loop.
        self.ops: List[Any] = []
        self.inputs: Dict[Any, List[Any]] = {}
        self.needs: Dict[Any, List[Any]] = {}
        self.followers: DefaultDict[Any, List[Any]] = collections.defaultdict(list)
        self.consumers: DefaultDict[Any, List[Any]] = collections.defaultdict(list)
        roots = [getattr(each, "op", each) for each in self.fetched if each not in fed]
        while roots:
            self._add(roots.pop(), roots)
        self.input_ops = sorted(filter(graphs.is_input_op, self.ops), key=lambda op: op.name)
        #: The variables that each op may change.
        self.writes = {op: found for op in self.ops for found in [written_by(op)] if found}
        rows = [tensor for tensor, size in fed.items() if size is not None]
        stateful = [op for op in self.ops if self._may_have_state(op)]
        later = self.after(follower for op in stateful for follower in self.followers.get(op, ()))
        #: The Python functions, or ops that are not known, which give the batch, in a step that has no other input.
        self.loaders = (
            [op for op in stateful if op not in later] if self.writes and not (self.input_ops or rows) else []
        )
        #: The tensors in which the batch comes, and those whose values depend on it.
        self.batch = [*rows, *(tensor for op in self.input_ops + self.loaders for tensor in op.outputs)]
        self.of_batch = self.computed_from(self.batch)
        #: All such that need no batch. A second call may move a schedule on, or load the next batch.
        self.called_once = [op for op in stateful if self.of_batch.isdisjoint(self.inputs[op])]

    def gives_examples(self, origin: Any) -> bool:
        """False for an op that is called once and is no loader, such as a schedule."""
        return origin in self.loaders or origin not in self.called_once

    def _may_have_state(self, op: Any) -> bool:
        """One that is not a random op's, nor behind a handle."""
        if not is_stateful(op.type) or op.type.startswith(_REPEATABLE) or graphs.is_input_op(op) or OWN in op.name:
            return False
        has_handle = any(each.dtype._is_ref_dtype or each.dtype == tf.resource for each in [*op.inputs, *op.outputs])
        is_used = any(tensor in self.consumers for tensor in op.outputs)
        return is_used and not (has_handle or "seed" in op.node_def.attr)

    def _add(self, root: Any, roots: List[Any]) -> None:
        pending = [(root, False)]
        while pending:
            op, is_done = pending.pop()
            if is_done:
                self.ops.append(op)
            elif op not in self.needs:
                pending.append((op, True))
                for source in self._link(op):
                    roots.append(source) if source.type.endswith("NextIteration") else pending.append((source, False))

    def _link(self, op: Any) -> List[Any]:
        is_input = graphs.is_input_op(op)
        inputs = self.inputs[op] = [] if is_input else [self.connections.get(each, each) for each in op.inputs]
        awaited = [each for each in op.control_inputs if not (is_input and OWN in each.name)]
        self.needs[op] = [tensor.op for tensor in inputs if tensor not in self.fed] + awaited
        for source in self.needs[op]:
            self.followers[source].append(op)
        for tensor in inputs:
            self.consumers[tensor].append(op)
        return self.needs[op]

    def before(self, ops: Iterable[Any]) -> Set[Any]:
        """The ops, and all that they need."""
        return graphs.reached(ops, lambda op: self.needs.get(op, ()))

    def after(self, ops: Iterable[Any]) -> Set[Any]:
        """The ops, and all that need them."""
        return graphs.reached(ops, lambda op: self.followers.get(op, ()))

    def computed_from(self, tensors: Iterable[Any], passes: Callable[[Any], bool] = lambda op: True) -> Set[Any]:
        """The tensors, and all that their values go into. What a variable holds after a write is a value of its own."""

        def results(tensor: Any) -> List[Any]:
            ops = (op for op in self.consumers.get(tensor, ()) if op.type not in SHAPE_OPS and passes(op))
            return [result for op in ops if op not in self.writes or graphs.is_call(op) for result in op.outputs]

        return graphs.reached(tensors, results)

    def reaches_variables(self, op: Any) -> bool:
        """Whether its values go into a write."""
        computed = self.computed_from(op.outputs)
        return any(not computed.isdisjoint(self.inputs[write]) for write in self.writes)

    def conditions(self) -> Dict[Any, Conditions]:
        """Python's own record of that is missing for gradients, and in an imported graph."""
        found: Dict[Any, Conditions] = {}

        def of_tensor(tensor: Any) -> Conditions:
            op, outer = tensor.op, found.get(tensor.op, frozenset())
            is_branch = op in found and op.type in ("Switch", "RefSwitch")
            return outer | {(_predicate(self.inputs[op][1]), tensor.value_index)} if is_branch else outer

        for op in self.ops:
            given = [of_tensor(each) for each in self.inputs[op] if not each.op.type.endswith("NextIteration")]
            if op.type in ("Merge", "RefMerge"):
                found[op] = frozenset.intersection(*given) if given else frozenset([IN_LOOP])
            elif op.type in ("Exit", "RefExit"):
                merged = self.inputs[self.inputs[op][0].op][0].op
                entered = next(each.op for each in self.inputs[merged] if each.op.type.endswith("Enter"))
                found[op] = of_tensor(self.inputs[entered][0])
            else:
                found[op] = frozenset().union(*given, *(found.get(each, ()) for each in op.control_inputs))
                found[op] |= {IN_LOOP} if op.type in ("Enter", "RefEnter") else set()
        return found


def _predicate(tensor: Any) -> Any:
    """A nested ``cond`` gets a copy of it."""
    while tensor.op.type in ("Identity", "Switch"):
        tensor = tensor.op.inputs[0]
    return tensor

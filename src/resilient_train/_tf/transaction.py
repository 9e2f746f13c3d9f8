"""A step that commits whole or not at all.

TensorFlow ignores a control edge that is added to an op which a session has seen. So the step's writes, and all that
follows them, are copied behind a barrier, and the copies are fetched. The user's ops stay as they are.
"""

import contextlib
from typing import Any, Dict, Iterable, Iterator, List, Optional, Sequence

from resilient_train._tf import graphs, undo
from resilient_train._tf.core import internal, tf
from resilient_train._tf.effects import VARIABLE_OPS, source_of
from resilient_train._tf.function_defs import OWN, new_name
from resilient_train._tf.functions import Layout
from resilient_train._tf.holding import Gradient, Holding
from resilient_train._tf.step_graph import Conditions, StepGraph
from resilient_train._tf.streams import Stage

#: Begins the name of each op that is made here.
SCOPE = OWN + "step"


class Kept:
    """Holds what an input has given to a step, without a copy, until the step has worked."""

    def __init__(self, tensors: Sequence[Any]) -> None:
        self.tensors = list(tensors)
        self._stage, self._device = Stage(new_name("batch"), Layout.of(tensors)), tensors[0].op.device
        with self._beside():
            self.put = self._stage.replace(tensors)
            self.size, self.values = self._stage.size(), self._stage.take(0)

    def clear(self) -> Any:
        with self._beside():
            return self._stage.clear()

    @contextlib.contextmanager
    def _beside(self) -> Iterator[None]:
        with tf.device(self._device), tf.device("" if "GPU" in self._device.upper() else "/cpu:0"):
            yield


class Transaction:
    """Args:
    step: Its ops.
    holding: Which of them wait.
    batches: For each input, the tensors to keep in case the step fails.
    losses: They must not be NaN.
    is_lenient: Whether the barrier closes only where the batch itself is not finite. So it is for metrics.
    """

    def __init__(
        self, step: StepGraph, holding: Holding, batches: Iterable[List[Any]], losses: Sequence[Any], is_lenient: bool
    ) -> None:
        self._step, self.holding = step, holding
        self._copies: Dict[Any, Any] = {}
        self._sums: Dict[Gradient, Any] = {}
        with graphs.adding_to(step.graph, SCOPE):
            self.kept = [Kept(tensors) for tensors in batches]
            devices = {tensor.device for tensor in [*(each.tensor for each in holding.checked), *losses]}
            with tf.device(min(devices) if devices and all("CPU" in each.upper() for each in devices) else ""):
                with tf.device("/cpu:0"):  # On a GPU, TensorFlow 1.15 would copy each default to the host.
                    #: Is fed with true to have each overflow close the barrier, or with ``is_off`` none.
                    self.is_strict, self.is_off = (tf.placeholder_with_default(False, []) for _ in range(2))
                self.check = self._check(losses, is_lenient)
            awaited = [op for op in _last(step, holding.certain) if not _is_given(op, self.kept)]
            with graphs.awaiting([*awaited, *[each.put for each in self.kept], *filter(None, [self.check])]):
                self.barrier = tf.no_op("barrier")
            with graphs.awaiting(awaited):
                #: Has run if all that the barrier waits for has, but for the check.
                self.computed = tf.no_op("computed")
            for op in (op for op in step.ops if op in holding.held):
                self._copies[op] = self._copy(op)
            ends = [getattr(each, "op", each) for each in map(self.in_place_of, step.fetched) if each not in step.fed]
            with graphs.awaiting([self.barrier, *(op for op in ends if not _is_given(op, self.kept))]):
                done = tf.no_op("done")
                cleared = [each.clear() for each in self.kept]
            #: Is run with the step.
            self.commit = tf.group(done, *cleared, *undo.keep(holding.undone, [done]))
            self.keep, self.undo = tf.group(*undo.keep(holding.undone)), tf.group(*undo.set_back(holding.undone))

    def in_place_of(self, element: Any) -> Any:
        copy = self._copies.get(getattr(element, "op", element))
        return (
            element
            if copy is None
            else copy
            if isinstance(element, tf.Operation)
            else copy.outputs[element.value_index]
        )

    def first_to_need(self, node_names: Iterable[str]) -> Optional[Any]:
        """For the nodes that an error names: an op that fails with them, if the barrier waits for it.

        An error from inside a function may name no op of the step. Then it is ``computed``, which has to be tried.
        """
        names = set(node_names)
        names |= {name.rsplit("/", depth)[0] for name in names for depth in range(name.count("/") + 1)}
        if self.check is not None and self.check.name in names:
            return self.barrier
        step = self._step
        if names.isdisjoint(op.name for op in [*step.ops, *self._copies.values()]):
            return self.computed
        failed = [op for op in self.holding.free.difference(step.input_ops, step.called_once) if op.name in names]
        later = step.after(sorted(failed, key=lambda op: len(op.name))[-1:])
        goals = [op for op in step.ops if op in later and op in self.holding.certain and op.graph.is_fetchable(op)]
        return next(iter(goals + [total.op for each, total in self._sums.items() if each.tensor.op in later]), None)

    def scales(self) -> List[Any]:
        """The tensors that give the loss's scale."""
        written = {each for found in self._step.writes.values() for each in found if undo.size_of(each) == 4}
        trainable = {each.op for each in self._step.graph.get_collection(tf.GraphKeys.TRAINABLE_VARIABLES)}
        reads = [op for op in self.holding.certain if op.type in ("Identity", "ReadVariableOp")]
        found = [op.outputs[0] for op in reads if source_of(op.inputs[0]) in written - trainable]
        return [tensor for tensor in found if tensor.dtype.is_floating and not tensor.shape.ndims]

    def _check(self, losses: Sequence[Any], is_lenient: bool) -> Any:
        holding, tests = self.holding, []
        if holding.applies or holding.checked:
            applies, branch = holding.applies or (None, True)
            if applies is None:
                self._sums = {each: _zero_unless(each.conditions, _sum(each.tensor)) for each in holding.checked}
            passes = _all_finite(self._sums.values()) if applies is None else tf.equal(tf.reshape(applies, []), branch)
            if is_lenient or holding.applies:
                batch = [tensor for each in self.kept for tensor in each.tensors] + list(self._step.fed)
                passes |= _all_finite(_sum(tensor) for tensor in batch if tensor.dtype.is_floating) & ~self.is_strict
            tests.append(passes)
        if not holding.other_writes:
            tests += [~tf.reduce_any(tf.is_nan(loss)) for loss in losses if loss.op in holding.certain]
        if not tests:
            return None
        is_open = tf.reduce_all(tests) | self.is_off
        return internal("ops.gen_logging_ops")._assert(is_open, ["The loss or a gradient is NaN or infinite."])

    def _copy(self, op: Any) -> Any:
        inputs = [self.in_place_of(self._step.connections.get(tensor, tensor)) for tensor in op.inputs]
        awaited = list(map(self.in_place_of, op.control_inputs))
        is_first = self.holding.held.isdisjoint(self._step.needs[op]) or op.type.endswith("Merge")
        with graphs.awaiting(awaited + ([self.barrier] if is_first else [])), tf.device(op.device):
            types, attrs = [tensor.dtype for tensor in op.outputs], dict(op.node_def.attr)
            copy = op.graph.create_op(op.type, inputs, types, [each.dtype for each in inputs], op.name, attrs)
        for old, new in zip(op.outputs, copy.outputs):
            new.set_shape(old.shape)
        return copy


def _last(step: StepGraph, ops: Any) -> List[Any]:
    """Those that no other of them needs."""
    return [op for op in step.ops if op in ops and ops.isdisjoint(step.followers.get(op, ()))]


def _is_given(op: Any, kept: Sequence[Kept]) -> bool:
    """Whether there is no use in waiting for it. To wait for an input would take from it even where it is fed."""
    is_fed_again = graphs.is_input_op(op) or any(tensor.op is op for each in kept for tensor in each.tensors)
    return is_fed_again or op.type in (*VARIABLE_OPS, "Const") or op.type.startswith("Placeholder")


def _all_finite(sums: Iterable[Any]) -> Any:
    return tf.is_finite(tf.add_n([tf.constant(0.0), *sums]))


def _sum(tensor: Any) -> Any:
    """It is made where the tensor is, so one number leaves its device."""
    with tf.device(tensor.device):
        if tensor.dtype.base_dtype not in (tf.float32, tf.float64):
            return tf.reduce_sum(tf.cast(tensor, tf.float32))
        with tensor.graph.colocate_with(tensor.op):
            return tf.cast(tf.reduce_sum(tensor), tf.float32)


def _zero_unless(conditions: Conditions, number: Any) -> Any:
    """What goes into an update that is not made may be NaN, or not be computed at all."""
    flow, zeros = internal("ops.control_flow_ops"), []
    for predicate, branch in sorted(conditions, key=lambda each: each[0].name):
        number = flow.switch(number, predicate)[branch]
        zeros.append(flow.switch(0.0, predicate)[1 - branch])
    return tf.identity(flow.merge([number, *zeros])[0]) if zeros else number

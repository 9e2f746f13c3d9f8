"""An op that waits for an input op would take another batch when the step is run again on fed rows."""

from typing import Any, NamedTuple

from resilient_train._tf import graphs, stock_graph
from resilient_train._tf.attached import attach, attached, attached_or_new
from resilient_train._tf.core import tf
from resilient_train._tf.function_defs import OWN
from resilient_train._tf.functions import fits_py_func


class _Looked:
    """The last op of a graph that has been looked at."""

    version = 0


class _Value(NamedTuple):
    op: Any


def await_values(graph: Any) -> None:
    """Before a run: each new op waits for a value of the input op instead, which can be fed."""
    looked = attached_or_new(graph, _Looked)
    if looked.version == graph.version:
        return
    for op in stock_graph.ops_since(graph, looked.version):
        if op.control_inputs and OWN not in op.name and not (graphs.is_input_op(op) or graphs.has_been_run(op)):
            awaited = [_value_of(each) if _must_run_once(each, op) else each for each in op.control_inputs]
            if awaited != op.control_inputs:
                stock_graph.change_control_inputs(op, awaited)
    looked.version = graph.version


def _must_run_once(op: Any, follower: Any) -> bool:
    counts_examples = op.type.endswith("CountUpTo") and any(map(graphs.is_input_op, graphs.ops_before([follower])))
    return counts_examples or graphs.is_input_op(op)


def _value_of(op: Any) -> Any:
    values = list(filter(fits_py_func, op.outputs))
    if not values or graphs.in_control_flow(op):
        return op
    if not attached(op, _Value):
        with graphs.adding_to(op.graph, OWN + "value"), tf.device(op.device):
            attach(op, _Value, _Value(tf.identity(values[0]).op))
    return attached_or_new(op, _Value).op

"""The user's functions between two points of a pipeline, in a form that can be run on any stream of inputs."""

from typing import Any, Callable, List, NamedTuple, Sequence, Union

from resilient_train._policy import core_count
from resilient_train._tf.core import constant_value
from resilient_train._tf.functions import PY_FUNC_OPS, Function, Layout, nodes_of, stateful_ops, with_lasting_state
from resilient_train._tf.graphs import PULLS
from resilient_train._tf.streams import Stream

_MAX_PARALLEL_CALLS = 64
#: Ops that TensorFlow calls stateful, but whose results do not depend on the order of the calls.
_ORDER_FREE = frozenset(["Assert", "If", "While", "Case", "StatefulPartitionedCall", "ReadFile", "Print", "PrintV2"])
_ORDER_FREE_PREFIXES = ("TensorArray", "LookupTableFind", "LookupTableSize", "HashTable", "Stack")
#: Ops so quick that a function of nothing else is done sooner than it is handed to another thread.
_QUICK = frozenset(
    "Add AddV2 Cast Const DecodeCSV DecodeRaw ExpandDims Identity Mul NoOp OneHot Pack ParseExample ParseExampleV2 "
    "ParseSingleExample RealDiv Reshape Shape Squeeze StridedSlice Sub".split()
)


class UserFunction:
    """One function of the user's, as stock TensorFlow traced it."""

    def __init__(self, function: Function, inputs: Layout, num_parallel_calls: Any, ends_on_stop: bool = False) -> None:
        self.nodes = nodes_of(function)
        ops = {node.op for node in self.nodes}
        self.has_python = not ops.isdisjoint(PY_FUNC_OPS)
        self.is_quick = ops <= _QUICK
        #: Whether it takes data from elsewhere than its argument. Running it twice would lose some.
        self.pulls_data = any(op.startswith(PULLS) for op in ops)
        stateful = stateful_ops(self.nodes) - _ORDER_FREE
        self.order_matters = self.has_python or any(not op.startswith(_ORDER_FREE_PREFIXES) for op in stateful)
        #: Whether ``StopIteration`` in a ``py_func`` is how this function ends the data.
        self.ends_on_stop = ends_on_stop and self.has_python
        self.parallel = _parallelism(num_parallel_calls)
        self.function = with_lasting_state(function, inputs)


def _parallelism(num_parallel_calls: Any) -> int:
    if num_parallel_calls is None:
        return 0
    value = constant_value(num_parallel_calls)
    if value is None or value < 1:  # AUTOTUNE does not reach into short-lived inner datasets.
        value = core_count()
    return min(int(value), _MAX_PARALLEL_CALLS)


class InputSlice(NamedTuple):
    """Some of the input's flat tensors."""

    start: int
    stop: int


class Apply(NamedTuple):
    function: UserFunction
    argument: Any


class Together(NamedTuple):
    parts: Sequence[Any]


Work = Union[InputSlice, Apply, Together]


def functions_of(work: Work) -> List[UserFunction]:
    if isinstance(work, InputSlice):
        return []
    if isinstance(work, Apply):
        return functions_of(work.argument) + [work.function]
    return [function for part in work.parts for function in functions_of(part)]


def shifted(work: Work, by: int) -> Work:
    """The same work, for an input with ``by`` more tensors in front."""
    if isinstance(work, InputSlice):
        return InputSlice(work.start + by, work.stop + by)
    if isinstance(work, Apply):
        return Apply(work.function, shifted(work.argument, by))
    return Together([shifted(part, by) for part in work.parts])


def parallelism(work: Work) -> int:
    """How many examples may go through all of the work at once; 0 for one after the other."""
    functions = functions_of(work)
    if any(function.order_matters and not function.parallel for function in functions):
        return 0
    return max((function.parallel for function in functions), default=0)


def window(work: Work) -> int:
    """How many examples are in flight when they go one by one.

    A slow example holds up those behind it. Spare places hide that, but the user's Python would see the further calls.
    """
    calls = parallelism(work)
    return calls if calls < 2 or any(function.has_python for function in functions_of(work)) else 2 * calls


def run(
    work: Work,
    source: Callable[[slice], Stream],
    in_block: bool = False,
    bind: Callable[[Function], Function] = lambda function: function,
) -> Stream:
    """One result, or one error, for each input.

    Args:
        work: What to run.
        source: Makes a stream of some of the input's tensors.
        in_block: Whether there are many inputs. Each function then gets the parallel calls that the user asked for.
        bind: Can replace the tensors that a function captures.
    """
    if isinstance(work, InputSlice):
        return source(slice(work.start, work.stop))
    if isinstance(work, Apply):
        calls = work.function.parallel if in_block else 0
        arguments, function = run(work.argument, source, in_block, bind), bind(work.function.function)
        if in_block and work.function.is_quick and not calls:
            return arguments.apply_in_place(function)
        return arguments.apply(function, calls)
    return Stream.zip([run(part, source, in_block, bind) for part in work.parts])

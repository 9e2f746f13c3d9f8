"""A function of the user's, as stock TensorFlow traced it, in a form that can be run on rows."""

import threading
from typing import Any, Callable, Dict, Iterable, List, NamedTuple, Optional, Sequence, Set, Tuple

from resilient_train._policy import core_count
from resilient_train._tf import function_defs, tf
from resilient_train._tf.attached import attached_or_new
from resilient_train._tf.core import constant_value, outermost_graph
from resilient_train._tf.dataset_graph import kind_of, seeds_of
from resilient_train._tf.functions import (
    OBSERVER,
    PY_FUNC_OPS,
    Function,
    Layout,
    PyFunc,
    is_python_source,
    used_py_funcs,
    with_py_funcs_wrapped,
)
from resilient_train._tf.graphs import INPUT_OPS
from resilient_train._tf.streams import HAS_FAST_PATHS, Stream

_MAX_PARALLEL_CALLS = 64
#: Ops that TensorFlow calls stateful, but whose results do not depend on the order of the calls.
_ORDER_FREE = tuple(
    "Assert If While Case StatefulPartitionedCall ReadFile Print ReadVariable ResourceGather TensorArray "
    "LookupTableFind LookupTableSize HashTable Stack".split()
)
#: Ops so quick that a function of nothing else is done sooner than it is handed to another thread.
_QUICK = frozenset(
    "Add AddV2 Cast Const DecodeCSV DecodeRaw Equal ExpandDims FloorMod Greater Identity Less Mul NoOp NotEqual OneHot "
    "Pack ParseExample ParseExampleV2 ParseSingleExample RealDiv Reshape Shape Squeeze StridedSlice StringToNumber "
    "Sub".split()
)
#: Ops that leave each row of a batch where it is, as long as the batch keeps its length.
ROW_WISE = _QUICK.difference(["StridedSlice", "Pack"]) | frozenset(
    "Assert LookupTableFindV2 Log Maximum Minimum SerializeManySparse SerializeSparse DeserializeSparse SparseToDense "
    "StringToHashBucketFast".split()
)


class _Copies(Dict[Tuple[Any, ...], Any]):
    """A graph's edited functions. Two uses of one function share its random state, so they share its copy."""


class UserFunction(NamedTuple):
    definition: Any
    captures: List[Any]
    results: Layout
    #: The calls that the user allows at once; 0 for one at a time, in the consumer's thread.
    parallel: int = 0
    #: Whether its arguments go on in front of its results, as for a filter's predicate.
    keeps_input: bool = False
    #: Whether ``StopIteration`` in a ``py_func``, or the end of a queue, is how it ends the data.
    ends_on_stop: bool = False

    @property
    def nodes(self) -> List[Any]:
        nodes = function_defs.all_nodes(self.definition)
        return [node for node in nodes if not node.name.startswith(function_defs.OWN + OBSERVER)]

    @property
    def ops(self) -> Set[str]:
        return {node.op for node in self.nodes}

    @property
    def has_python(self) -> bool:
        return not self.ops.isdisjoint(PY_FUNC_OPS)

    @property
    def python(self) -> Tuple[PyFunc, ...]:
        return python_in([self.definition, *function_defs.called_by(self.definition.node_def)])

    @property
    def takes_data(self) -> bool:
        """Whether it takes data from elsewhere than its arguments. Running it twice would lose some."""
        return any(op.startswith(INPUT_OPS) or op.endswith("CountUpTo") for op in self.ops)

    @property
    def counts_calls(self) -> bool:
        """Whether it may add something to an example that goes by how many have come before."""
        writes = any(op.startswith(("Assign", "ResourceScatter")) for op in self.ops) and "ReadVariableOp" in self.ops
        used = {each.name for each in self.python}
        return self.takes_data or writes or any(is_python_source(node) and node.name in used for node in self.nodes)

    @property
    def order_matters(self) -> bool:
        return self.has_python or any(
            function_defs.is_stateful(op) and not op.startswith(_ORDER_FREE) for op in self.ops
        )

    @property
    def is_quick(self) -> bool:
        return self.ops <= _QUICK

    @property
    def is_trivial(self) -> bool:
        """Whether it only picks among its arguments."""
        return self.ops <= {"Identity", "NoOp", "Const"}

    @property
    def keeps_rows_in_place(self) -> bool:
        return self.ops <= ROW_WISE or self.keeps_input

    @property
    def makes_datasets(self) -> bool:
        return tf.variant in self.results.types and any(map(kind_of, self.ops))

    def on(
        self,
        stream: Stream,
        carried: int,
        calls: int = 0,
        unseeded: bool = False,
        is_own: bool = True,
    ) -> Stream:
        """Runs it on all but the first ``carried`` tensors of each row, which it passes on.

        Args:
            stream: The rows.
            carried: See above.
            calls: How many run at once.
            unseeded: Whether its random ops are to draw on their own, so that they repeat no earlier draw.
            is_own: False for errors as stock gives them, where one of type ``OutOfRange`` may end the data.
        """
        front = stream.layout.part(0, carried)
        key = (self.definition.signature.name, tuple(front.types), self.keeps_input, unseeded)
        copies = attached_or_new(outermost_graph(), _Copies)
        if key not in copies:
            kept = len(stream.layout.types) - carried if self.keeps_input else 0
            copy = function_defs.carrying(self.definition, front.types, kept)
            copy = function_defs.without_seeds(copy) if unseeded else copy
            function_defs.add(copy)
            copies[key] = copy
        layout = (stream.layout if self.keeps_input else front).then(self.results)
        return stream.apply(
            Function(copies[key].signature.name, self.captures, layout),
            calls or None,
            preserve_cardinality=is_own or not self.ends_on_stop,
            use_inter_op_parallelism=not (HAS_FAST_PATHS and not calls and self.is_quick),
        )

    def with_python_limited(self) -> Optional["UserFunction"]:
        """One whose Python is called at most ``parallel`` times at once, however many examples are in flight."""
        own = [node for node in self.definition.node_def if node.op == "PyFunc"]
        if len(own) < sum(node.op in PY_FUNC_OPS for node in self.nodes) or any(map(seeds_of, self.nodes)):
            return None
        turns = threading.Semaphore(self.parallel)

        def limited(function: Callable[..., Any]) -> Callable[..., Any]:
            def call(*args: Any) -> Any:
                with turns:
                    return function(*args)

            return call

        return self._replace(definition=with_py_funcs_wrapped(self.definition, limited))

    def with_draws_apart(self, shared: Set[Any], width: int) -> Tuple[Optional["UserFunction"], "UserFunction"]:
        """Takes out the random ops with seeds among ``shared`` that need nothing from the example.

        Returns a function that adds their draws to an element of ``width`` tensors, or None, and one that uses them.
        """
        copies, key = attached_or_new(outermost_graph(), _Copies), (self.definition.signature.name, frozenset(shared))
        if key not in copies:
            copies[key] = function_defs.split_off(self.definition, lambda node: seeds_of(node) in shared, width)
        if not copies[key]:
            return None, self
        draws, rest = copies[key]
        types = [tf.as_dtype(dtype) for _, dtype in function_defs.results_of(draws)]
        first = UserFunction(draws, [], Layout(types, [tf.TensorShape(None)] * len(types)), keeps_input=True)
        return first, self._replace(definition=rest)


def python_in(definitions: Iterable[Any]) -> Tuple[PyFunc, ...]:
    """The Python functions of the script's whose results these use."""
    return tuple(found for each in definitions for found in used_py_funcs(each.node_def, each.ret.values()))


def parallel_calls(inputs: Sequence[Any]) -> int:
    """From an op's argument ``num_parallel_calls``, which is a list of one tensor, or empty."""
    if not inputs:
        return 0
    value = constant_value(inputs[0])
    return min(int(value) if value is not None and value > 0 else core_count(), _MAX_PARALLEL_CALLS)


def calls_together(functions: Sequence[UserFunction]) -> int:
    """How many examples may go through all of these at once; 0 for one after the other."""
    if any(function.order_matters and not function.parallel for function in functions):
        return 0
    return min((f.parallel for f in functions if f.order_matters), default=max(f.parallel for f in functions))

"""An iterator that checkpoints hold. One that calls Python cannot be saved, so it begins with the stock dataset.

It can be given the guarded one later. From then on a spare iterator of the stock dataset is saved in its place.
"""

import contextlib
from typing import Any, Dict, Iterator, NamedTuple, Set, Tuple

from resilient_train._tf import function_defs, graphs, stock_graph
from resilient_train._tf.attached import attach
from resilient_train._tf.core import internal, tf
from resilient_train._tf.dataset_graph import kind_of
from resilient_train._tf.effects import checkpoint_named
from resilient_train._tf.functions import Layout
from resilient_train._tf.streams import Stage

_ops = internal("ops.gen_dataset_ops")
_FACTORY = "dataset_factory"
#: These give the same each time that an initializer runs.
_STEADY = ("MatchingFiles", "Assert", "Dummy", "Anonymous", "HashTable", "LookupTableFind")


class Initializers(NamedTuple):
    """For one dataset of a saved iterator."""

    #: Give it the guards, and take them away again.
    guarded: Any
    stock: Any
    #: Start the spare one. The second also has that saved from now on.
    spare: Any
    save_spare: Any


class SavedIterator:
    """Is attached to the iterator's op, and to those that save and restore it.

    A dataset goes by its initializer, which is None for a one-shot iterator.
    """

    def __init__(self, iterator: Any) -> None:
        self.op = iterator
        #: For each dataset, its pipeline, and its stock and its guarded variant or the functions that make them.
        self.pipelines: Dict[Any, Any] = {}
        self._datasets: Dict[Any, Tuple[Any, Any]] = {}
        #: Those whose own op still gives the guarded one.
        self.late: Set[Any] = set()
        self._initializers: Dict[Any, Initializers] = {}
        self._handle: Any = None
        self._spare: Any = None
        #: Takes a batch from the spare one.
        self.spare_next: Any = None
        if "output_shapes" in iterator.node_def.attr and "GPU" not in iterator.device.upper():
            self._add_spare()

    def unguard(self, initializer: Any, pipeline: Any) -> bool:
        """False if that dataset is the stock one already."""
        graph = self.op.graph
        guarded = initializer.inputs[0] if initializer else function_defs.find(self.op.get_attr(_FACTORY).name, graph)
        with graphs.unfinalized(graph):
            stock = stock_graph.stock_of(guarded, graph)
            if stock is None:
                return False
            if graphs.has_been_run(initializer or self.op):  # A session ignores a change to an op that it has seen.
                self.late.add(initializer)
            elif initializer:
                initializer._update_input(0, stock)
            else:
                self.op._set_attr(_FACTORY, tf.AttrValue(func=tf.NameAttrList(name=function_defs.add(stock))))
        if pipeline and self._spare is not None:
            self._datasets[initializer], self.pipelines[initializer] = (stock, guarded), pipeline
        return True

    def note_use(self, op: Any) -> None:
        """For one that saves or restores the iterator."""
        attach(op, SavedIterator, self)
        if self._handle is not None and op.type == "SerializeIterator":
            stock_graph.change_input(op, 0, self._handle)

    def begins_with_guards(self, initializer: Any) -> bool:
        """Under ``ignore_errors`` no fault would show, and a damaged record would cost its file or hang the run."""
        info = getattr(self.pipelines.get(initializer), "info", None)
        if not info or info.has_cache_file or "Generator" in info.kinds:
            return False
        return "IgnoreErrors" in info.kinds and (info.is_deterministic or not info.why_unknown)

    def gets_guards(self, initializer: Any) -> bool:
        return self.begins_with_guards(initializer) or self.has_fixed_order(initializer)

    def has_fixed_order(self, initializer: Any) -> bool:
        """Whether a dataset has guards to give, and a new iterator of it gives the same batches.

        ``ignore_errors`` hides the first fault, and loses other examples to it than the guards do. A new iterator
        cannot begin beside the parts of a cache that the first has written for its checkpoints.
        """
        info = getattr(self.pipelines.get(initializer), "info", None)
        if not (info and info.is_deterministic) or info.kinds & {"Generator", "IgnoreErrors"} or info.has_cache_file:
            return False
        stock, _ = self._datasets[initializer]
        if initializer:
            types = {op.type for op in graphs.reached([stock.op], lambda op: (each.op for each in op.inputs))}
        else:
            types = {node.op for node in stock.node_def}
        return all(kind_of(op) or op.startswith(_STEADY) for op in filter(function_defs.is_stateful, types))

    def initializers(self, initializer: Any) -> Initializers:
        if initializer not in self._initializers:
            with self._beside():
                stock, guarded = (
                    each if initializer else function_defs.call(each, [])[0] for each in self._datasets[initializer]
                )
                with tf.control_dependencies([self._is_guarded.clear()]):
                    without = _ops.make_iterator(stock, self.op.outputs[0])
                spare = _ops.make_iterator(stock, self._spare)
                self._initializers[initializer] = Initializers(
                    _ops.make_iterator(guarded, self.op.outputs[0]),
                    without,
                    spare,
                    tf.group(spare, self._is_guarded.put(0, [tf.constant(True)])),
                )
        return self._initializers[initializer]

    def _add_spare(self) -> None:
        shapes = [tf.TensorShape(shape) for shape in self.op.get_attr("output_shapes")]
        attrs = Layout(self.op.get_attr("output_types"), shapes).attrs()
        with self._beside():
            self._is_guarded = Stage(function_defs.new_name("is_guarded"), Layout.scalars(tf.bool))
            self._spare = _ops.iterator_v2(shared_name="", container="", **attrs)
            self.spare_next = _ops.iterator_get_next(self._spare, **attrs)[0].op
            handles = [_ops.iterator_to_string_handle(each) for each in (self.op.outputs[0], self._spare)]
            self._handle = _ops.iterator_from_string_handle_v2(tf.gather(handles, self._is_guarded.size()), **attrs)

    @contextlib.contextmanager
    def _beside(self) -> Iterator[None]:
        with graphs.adding_to(self.op.graph, function_defs.new_name("saved")), self.op.graph.colocate_with(self.op):
            yield


def restored_from(deserialize: Any, feeds: Any) -> str:
    """The checkpoint's prefix. Empty if that cannot be told."""
    earlier = graphs.reached([deserialize.inputs[1].op], lambda op: (each.op for each in op.inputs))
    return next((checkpoint_named(op.inputs[0], feeds) for op in earlier if op.type == "RestoreV2"), "")

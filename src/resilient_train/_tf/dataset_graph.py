"""A dataset as the tree of ops that makes it, whether those stand in a graph or in a function."""

import re
from typing import Any, Callable, Dict, Iterator, List, NamedTuple, Optional, Sequence, Set, Tuple

from resilient_train._tf import function_defs
from resilient_train._tf.attached import attached
from resilient_train._tf.core import constant_value, tf
from resilient_train._tf.function_defs import OWN, Value, node_name
from resilient_train._tf.functions import Function, Layout
from resilient_train._tf.streams import Stream

_VARIANT = tf.variant.as_datatype_enum
_YIELD_STRINGS = ("TFRecord", "TextLine", "FixedLengthRecord")


class StockVariant(NamedTuple):
    """Is attached to the last op of a guarded dataset: the dataset that it stands for."""

    tensor: Any


def kind_of(op: str) -> str:
    """An op's name in the form that all releases share, as in "PaddedBatch". It is empty for one that is no dataset."""
    return re.sub(r"^Experimental|Dataset|V\d+$", "", op) if makes_dataset(function_defs.op_def(op)) else ""


def makes_dataset(definition: Any) -> bool:
    return bool(definition) and "Dataset" in definition.name and [a.type for a in definition.output_arg] == [_VARIANT]


class Node(NamedTuple):
    #: Empty for a dataset that comes from elsewhere, such as a function's argument.
    op: str
    attrs: Dict[str, Any]
    #: By the names of the op's arguments, lists of tensors. Where the argument is a dataset, they are of nodes.
    inputs: Dict[str, List[Any]]
    #: The dataset itself, where it has been made already.
    variant: Any = None
    #: Whether the user has asked for a guard on this very op.
    is_chosen: bool = False

    @classmethod
    def of(cls, variant: Any) -> "Node":
        op = variant.op
        stock = attached(op, StockVariant)
        if stock:
            return cls.of(stock.tensor)._replace(is_chosen=True)
        if op.type == "Identity":
            return cls.of(op.inputs[0])
        if not kind_of(op.type):
            return cls("", {}, {}, variant)
        return _node(op.node_def, list(op.inputs), cls.of, lambda tensor, _: tensor)._replace(variant=variant)

    @property
    def kind(self) -> str:
        return self.op and kind_of(self.op)

    @property
    def layout(self) -> Optional[Layout]:
        if self.kind in _YIELD_STRINGS:
            return Layout.scalars(tf.string)
        types = self.attrs.get("output_types") or self.attrs.get("Toutput_types")
        if self.kind == "Window":  # TensorFlow 1.12 states the types of what is in the windows.
            return Layout.scalars(*[tf.variant] * len(self.attrs["output_types"].list.type))
        if not types or "output_shapes" not in self.attrs:
            return None
        shapes = [tf.TensorShape(shape) for shape in self.attrs["output_shapes"].list.shape]
        return Layout([tf.as_dtype(number) for number in types.list.type], shapes)

    @property
    def upstream(self) -> List["Node"]:
        return [each for values in self.inputs.values() for each in values if isinstance(each, Node)]

    @property
    def captured(self) -> List["Node"]:
        """The datasets from outside that its function uses."""
        variants = [each for each in self.inputs.get("other_arguments", ()) if each.dtype == tf.variant]
        return [Node.of(each) for each in variants if kind_of(each.op.type)]

    @property
    def has_windows(self) -> bool:
        """Whether its elements may hold the datasets that ``window`` makes."""
        return bool(self.layout and tf.variant in self.layout.types and any(n.kind == "Window" for n in self.walk()))

    def walk(self) -> Iterator["Node"]:
        yield self
        for node in self.upstream + self.captured:
            yield from node.walk()

    def value(self, name: str) -> Any:
        """An argument's value, if the op has it and it is known without a session."""
        return constant_value(self.inputs[name][0]) if name in self.inputs else None

    def definition(self, attr: str) -> Any:
        return function_defs.find(self.attrs[attr].func.name)

    def stock(self) -> Any:
        return self.build([node.stock() for node in self.upstream]) if self.variant is None else self.variant

    def build(self, upstream: Sequence[Any] = (), layout: Optional[Layout] = None, **replaced: Any) -> Any:
        """The op again, on the variants ``upstream``. ``replaced`` has lists of tensors and functions, by name."""
        attrs, variants, inputs = dict(self.attrs), iter(upstream), []
        for name, value in replaced.items():
            if name not in self.inputs:
                attrs[name] = tf.AttrValue(func=tf.NameAttrList(name=getattr(value, "name", value)))
        for arg in function_defs.op_def(self.op).input_arg:
            given = replaced.get(arg.name, self.inputs[arg.name])
            given = [next(variants) if isinstance(each, Node) else each for each in given]
            if arg.type_list_attr:
                attrs[arg.type_list_attr] = _types([tensor.dtype for tensor in given])
            if arg.number_attr:
                attrs[arg.number_attr] = tf.AttrValue(i=len(given))
            inputs += given
        if layout and "output_shapes" in attrs:
            attrs["output_shapes"] = _shapes(layout.shapes)
            attrs.update({"output_types": _types(layout.types)} if "output_types" in attrs else {})
        return create_op(self.op, inputs, [tf.variant], attrs)[0]

    def stream(self, upstream: Sequence[Stream], layout: Layout, **replaced: Any) -> Stream:
        return Stream(self.build([each.variant for each in upstream], layout, **replaced), layout)

    def as_stream(self, **replaced: Any) -> Stream:
        """For a source: the op again, in the graph or function that is being built."""
        assert self.layout
        return self.stream([], self.layout, **replaced)

    def as_map(self) -> "Node":
        """The first half of a fused ``map_and_batch``."""
        assert self.layout
        attrs = {
            name: value for name, value in self.attrs.items() if function_defs.has_attr("ParallelMapDataset", name)
        }
        attrs["output_shapes"] = _shapes([shape[1:] for shape in self.layout.shapes])
        inputs = {name: self.inputs[name] for name in ("input_dataset", "other_arguments")}
        calls = self.inputs.get("num_parallel_calls", self.inputs["batch_size"])
        return Node("ParallelMapDataset", attrs, dict(inputs, num_parallel_calls=calls), None, self.is_chosen)

    def as_batch(self) -> "Node":
        """The second half."""
        attrs = {name: self.attrs[name] for name in ("output_types", "output_shapes")}
        return Node(
            "BatchDatasetV2", attrs, {n: self.inputs[n] for n in ("input_dataset", "batch_size", "drop_remainder")}
        )

    def with_function(self, upstream: Stream, function: Function) -> Stream:
        """For an op whose function gives datasets."""
        return self.stream([upstream], function.layout, f=function.handle, other_arguments=function.captures)


def create_op(op: str, inputs: Sequence[Any], types: Sequence[Any], attrs: Dict[str, Any]) -> List[Any]:
    graph = tf.get_default_graph()
    # In a function of TensorFlow 2.1, the public method passes on more arguments than the one behind it takes.
    create = graph._create_op_internal if "_create_op_internal" in vars(type(graph)) else graph.create_op
    return list(create(op, list(inputs), list(types), name=OWN + op, attrs=attrs).outputs)


def _types(types: Sequence[Any]) -> Any:
    return tf.AttrValue(list=tf.AttrValue.ListValue(type=[dtype.base_dtype.as_datatype_enum for dtype in types]))


def _shapes(shapes: Sequence[Any]) -> Any:
    return tf.AttrValue(list=tf.AttrValue.ListValue(shape=[shape.as_proto() for shape in shapes]))


def _node(
    node_def: Any, flat: Sequence[Any], dataset: Callable[[Any], Node], tensor: Callable[[Any, int], Any]
) -> Node:
    """Groups the flat inputs by argument. ``tensor`` also gets the type."""
    definition, rest, inputs = function_defs.op_def(node_def.op), iter(flat), {}
    attrs = function_defs.attrs_of(node_def, definition)
    for arg in definition.input_arg:
        types = function_defs.types_of(arg, attrs)
        inputs[arg.name] = [dataset(next(rest)) if arg.type == _VARIANT else tensor(next(rest), t) for t in types]
    return Node(node_def.op, attrs, inputs)


class DatasetFunction:
    """A function that returns a dataset, in two parts: the tensors that it computes, and the ops that take those.

    Attributes:
        prefix: A function with the same arguments, which returns those tensors. None if there are none.
        can_be_split: False where one of those tensors is a resource that is deleted when the function returns. The
            earliest releases of TensorFlow 2 make one for each ``shuffle`` and ``cache``.
    """

    def __init__(self, definition: Any) -> None:
        self._nodes = {node.name: node for node in definition.node_def}
        self._arguments = [name for name, _ in function_defs.arguments_of(definition)]
        self._result = function_defs.results_of(definition)[0][0]
        self._computed: List[Value] = []
        spine: Set[str] = set()
        self._tree(self._result, self._note, spine)
        others = [node for node in definition.node_def if node.name not in spine]
        needed = [name for name, _ in self._computed] + [i for n in others for i in n.input if not i.startswith("^")]
        while not spine.isdisjoint(map(node_name, needed)):  # A dataset that is also reduced, say.
            shared = spine.intersection(map(node_name, needed))
            spine -= shared
            needed = [reference for name in shared for reference in self._nodes[name].input]
        makers = [function_defs.op_def(self._nodes[node_name(name)].op) for name, _ in self._computed]
        self.can_be_split = not any(arg.name == "deleter" for maker in filter(None, makers) for arg in maker.output_arg)
        self.prefix: Any = None
        if self._computed or any(node.op not in ("Const", "NoOp") and node.input for node in others):
            self.prefix = function_defs.edited(definition, results=self._computed, without=spine)

    def bind(self, arguments: Sequence[Any], computed: Sequence[Any]) -> Node:
        """The dataset's ops, for these arguments and these results of ``prefix``."""
        known = dict(zip(self._arguments, arguments))
        known.update(zip((name for name, _ in self._computed), computed))

        def tensor(reference: str, dtype: int) -> Any:
            if reference not in known:
                node = self._nodes[node_name(reference)]
                attrs = {name: value for name, value in node.attr.items() if not name.startswith("_")}
                known[reference] = create_op(node.op, [], [tf.as_dtype(dtype)], attrs)[0]
            return known[reference]

        return self._tree(self._result, tensor, set())

    def _note(self, reference: str, dtype: int) -> None:
        node = self._nodes.get(node_name(reference))
        is_given = node is None or node.op == "Const" or node.op.startswith("Dummy")
        if not is_given and (reference, dtype) not in self._computed:
            self._computed.append((reference, dtype))

    def _tree(self, reference: str, tensor: Callable[[str, int], Any], spine: Set[str]) -> Node:
        node = self._nodes.get(node_name(reference))
        if node is None or not (node.op == "Identity" or kind_of(node.op)) or OWN in node.name:
            return Node("", {}, {}, tensor(reference, _VARIANT))
        spine.add(node.name)
        if node.op == "Identity":
            return self._tree(node.input[0], tensor, spine)
        return _node(node, list(node.input), lambda name: self._tree(name, tensor, spine), tensor)


def seeds_of(node_def: Any) -> Optional[Tuple[str, int, int]]:
    """The op and the two seeds of a random op that has any."""
    seeds = [node_def.attr[name].i if name in node_def.attr else 0 for name in ("seed", "seed2")]
    return (node_def.op, seeds[0], seeds[1]) if any(seeds) else None


def is_sloppy(attrs: Any) -> bool:
    """Whether an op with these attributes may deliver out of order."""
    return ("sloppy" in attrs and attrs["sloppy"].b) or (
        "deterministic" in attrs and attrs["deterministic"].s == b"false"
    )

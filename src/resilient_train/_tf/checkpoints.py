"""Reads checkpoints, their state file and their meta graphs."""

import re
from typing import Any, Dict, Iterator, List, NamedTuple, Sequence, Set, Tuple

import numpy as np
from google.protobuf import message, text_format

from resilient_train._tf.core import internal, tf
from resilient_train._tf.graphs import ops_before, primary

#: What the reader raises for a damaged checkpoint. TensorFlow 2 turns some of its codes into Python's own errors.
READ_ERRORS = (tf.errors.OpError, IndexError, ValueError, RuntimeError)


class TensorInfo(NamedTuple):
    """What a checkpoint or a graph says of a variable."""

    shape: Tuple[int, ...]
    dtype: str

    def __str__(self) -> str:
        return "{} {}".format(self.dtype, list(self.shape))


class Reader:
    """Opening checks the index alone."""

    def __init__(self, prefix: str) -> None:
        self._reader = tf.train.NewCheckpointReader(prefix)
        types = self._reader.get_variable_to_dtype_map()
        shapes = self._reader.get_variable_to_shape_map()
        self.entries = {name: TensorInfo(tuple(shapes[name]), types[name].name) for name in sorted(shapes)}

    def read(self, name: str) -> Any:
        """The value, with its checksum verified. It is None for a type that has no NumPy form, as a saved iterator."""
        try:
            return self._reader.get_tensor(name)
        except (NotImplementedError, TypeError, *READ_ERRORS) as error:
            if re.search("Unsupported|not convertible", str(error)) or isinstance(error, tf.errors.UnimplementedError):
                return None
            raise


def parse_state(text: str) -> Tuple[str, List[str]]:
    """The current checkpoint and the list in a state file. Raises ``ValueError`` for a garbled one."""
    state = internal("training.checkpoint_state_pb2").CheckpointState()
    try:
        text_format.Merge(text, state)
    except text_format.ParseError as error:
        raise ValueError(str(error)) from error
    return state.model_checkpoint_path, list(state.all_model_checkpoint_paths)


def format_state(current: str, listed: Sequence[str]) -> bytes:
    state = internal("training.checkpoint_state_pb2").CheckpointState
    return text_format.MessageToString(state(model_checkpoint_path=current, all_model_checkpoint_paths=listed)).encode()


def saved_entries(saver: Any, graph: Any) -> Dict[str, TensorInfo]:
    """The variables that a ``Saver`` would restore, by their names in a checkpoint."""
    entries = {}
    for op in ops_before([graph.as_graph_element(saver.saver_def.save_tensor_name).op]):
        if op.type == "SaveV2":
            names, slices = (tf.make_ndarray(_constant_behind(tensor).get_attr("value")) for tensor in op.inputs[1:3])
            for name, spec, tensor in zip(names, slices, op.inputs[3:]):
                known = tensor.shape.as_list() if tensor.shape.is_fully_defined() else [-1]
                shape = [int(size) for size in spec.split()[:-1]] if spec else known
                entries[name.decode()] = TensorInfo(tuple(shape), tensor.dtype.base_dtype.name)
    return entries


def _constant_behind(tensor: Any) -> Any:
    while tensor.op.type != "Const":
        tensor = tensor.op.inputs[0]
    return tensor.op


class Roles(NamedTuple):
    """What a graph says of its variables, by name."""

    trainable: Set[str]
    #: Those whose initial value is NaN or infinite.
    start_non_finite: Set[str]


def roles_in_meta_graph(data: bytes) -> Roles:
    """Raises ``ValueError`` for a damaged meta graph."""
    try:
        meta = tf.MetaGraphDef.FromString(data)
        definition = internal("ops.variables").variable_pb2.VariableDef
        trainable = [definition.FromString(v) for v in meta.collection_def["trainable_variables"].bytes_list.value]
    except message.DecodeError as error:
        raise ValueError(str(error)) from error
    if not meta.HasField("saver_def"):
        raise ValueError("The meta graph has no saver.")
    nodes = {node.name: node for node in meta.graph_def.node}
    return _roles(trainable, nodes.get)


def roles_in_graph(graph: Any) -> Roles:
    with graph.as_default():  # Another thread of TensorFlow 2 runs eagerly.
        trainable = [primary(each).to_proto() for each in graph.get_collection(tf.GraphKeys.TRAINABLE_VARIABLES)]
    return _roles(trainable, lambda name: graph.get_operation_by_name(name).node_def)


def _roles(trainable: Sequence[Any], node_named: Any) -> Roles:
    roles = Roles(set(), set())
    for variable in trainable:
        name = variable.variable_name.partition(":")[0]
        names = {name, variable.save_slice_info_def.full_name or name}
        roles.trainable.update(names)
        if not starts_finite(variable.initializer_name, node_named):
            roles.start_non_finite.update(names)
    return roles


def starts_finite(initializer: str, node_named: Any) -> bool:
    """A mask or a running maximum may hold infinity on purpose."""
    return all(np.all(np.isfinite(value)) for value in _initial_constants(initializer, node_named))


def _initial_constants(name: str, node_named: Any, depth: int = 4) -> Iterator[Any]:
    node = node_named(name.lstrip("^").partition(":")[0])
    if node is None:
        return
    if node.op == "Const" and tf.as_dtype(node.attr["dtype"].type).is_floating:
        yield tf.make_ndarray(node.attr["value"].tensor).astype(np.float64)
    for source in node.input if depth else ():
        yield from _initial_constants(source, node_named, depth - 1)


def reshapes(saver: Any) -> bool:
    """Whether a ``Saver`` restores a variable from a value of another shape."""
    return saver._reshape


class SaverHistory:
    """The checkpoints that a ``Saver`` means to delete in their turn, as they are now."""

    def __init__(self, saver: Any) -> None:
        self._saver, self._entries = saver, list(saver._last_checkpoints)
        self.prefixes = [path for path, _ in self._entries]

    def put_back(self) -> None:
        self._saver._last_checkpoints[:] = self._entries
        del getattr(self._saver, "_checkpoints_to_be_deleted", [])[:]

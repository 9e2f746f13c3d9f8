"""Carries any tensor that a function takes into another session, by way of Python: also a table or a variable."""

from typing import Any, List, Optional, Sequence

from resilient_train._tf.core import internal, tf
from resilient_train._tf.dataset_graph import create_op
from resilient_train._tf.functions import Layout, fits_py_func

_lookup = internal("ops.gen_lookup_ops")
_variables = internal("ops.gen_resource_variable_ops")
_TABLES = ("HashTableV2", "MutableHashTableV2", "MutableHashTableOfTensorsV2")


def packed(tensor: Any) -> Any:
    """A tensor that a ``py_func`` can take. A sparse or a ragged tensor is a variant here."""
    return tensor if fits_py_func(tensor) else internal("ops.gen_parsing_ops").serialize_tensor(tensor)


def unpacked(tensor: Any, dtype: Any) -> Any:
    return tensor if tensor.dtype == dtype else internal("ops.gen_parsing_ops").parse_tensor(tensor, dtype)


def _maker(tensor: Any) -> Optional[Any]:
    """The op that makes a resource, through any depth of functions."""
    while tensor.graph.building_function and tensor.op.type == "Placeholder":
        graph = tensor.graph
        if hasattr(graph, "extra_args"):
            pairs = zip(graph.extra_inputs, graph.extra_args)
        else:
            pairs = zip(graph.external_captures, graph.internal_captures)
        tensor = next((external for external, inside in pairs if inside is tensor), None)
        if not hasattr(tensor, "graph"):
            return None
    return tensor.op if tensor.op.type in _TABLES + ("VarHandleOp",) else None


class Captures:
    """The tensors from outside that one function uses. A resource goes as the values that it holds just then."""

    def __init__(self, tensors: Sequence[Any]) -> None:
        self._tensors = list(tensors)
        self._makers = [_maker(tensor) if tensor.dtype == tf.resource else None for tensor in tensors]
        self.can_be_copied = all(op or tensor.dtype != tf.resource for tensor, op in zip(tensors, self._makers))
        self.layout = Layout([], [])

    def exported(self) -> List[Any]:
        """Tensors for ``py_func``. For a resource that is not initialised, they fail as the function itself does."""
        values = []
        for tensor, op in zip(self._tensors, self._makers):
            if op is None:
                values.append(tf.identity(tensor))
            elif op.type == "VarHandleOp":
                values.append(_variables.read_variable_op(tensor, op.get_attr("dtype")))
            else:
                keys, items = op.get_attr("key_dtype"), op.get_attr("value_dtype")
                nothing = [tf.constant([], keys, [0]), tf.zeros([], items)]
                with tf.control_dependencies(
                    [_lookup.lookup_table_find_v2(tensor, *nothing)] if op.type == _TABLES[0] else []
                ):
                    values.extend(_lookup.lookup_table_export_v2(tensor, keys, items))
        values = [packed(value) for value in values]
        self.layout = Layout([value.dtype for value in values], [tf.TensorShape(None)] * len(values))
        return values

    def imported(self, exported: Sequence[Any]) -> List[Any]:
        """The tensors again, in the default graph."""
        values, tensors = iter(exported), []
        for index, (tensor, op) in enumerate(zip(self._tensors, self._makers)):
            if op is None:
                tensors.append(unpacked(next(values), tensor.dtype.base_dtype))
                continue
            attrs = {name: value for name, value in op.node_def.attr.items() if not name.startswith("_")}
            attrs["shared_name"] = tf.AttrValue(s=b"copy%d" % index)
            (handle,) = create_op(op.type, [], [tf.resource], attrs)
            if op.type == "VarHandleOp":
                filled = _variables.assign_variable_op(handle, unpacked(next(values), op.get_attr("dtype")))
            else:
                filled = _lookup.lookup_table_import_v2(handle, next(values), next(values))
            with tf.control_dependencies([filled]):
                tensors.append(tf.identity(handle))
        return tensors

"""Copies of the small variables that a step writes before it is known whether it works, such as moving statistics."""

import uuid
from typing import Any, Dict, Iterable, List, Optional, Sequence

from resilient_train._tf.attached import attached_or_new
from resilient_train._tf.core import internal, tf
from resilient_train._tf.effects import VARIABLE_OPS

_state_ops, _resource_ops = internal("ops.gen_state_ops"), internal("ops.gen_resource_variable_ops")
#: Every device has kernels for these.
_PLACED_TYPES = (tf.float32, tf.float64, tf.float16, tf.int64)


class _Copies(Dict[Any, Any]):
    """Of one graph, by the op of their variable. They are in no collection, so nothing saves them."""


def size_of(variable: Any) -> Optional[int]:
    """In bytes, for the op of a variable. None if that is not known."""
    count = tf.TensorShape(variable.get_attr("shape")).num_elements() if variable.type in VARIABLE_OPS else None
    return None if count is None else count * dtype_of(variable).size


def dtype_of(variable: Any) -> Any:
    return tf.as_dtype(variable.get_attr("dtype")).base_dtype


def keep(variables: Iterable[Any], after: Sequence[Any] = ()) -> List[Any]:
    """The ops that copy the variables, each on its own device."""
    ops = []
    for variable in variables:
        copy, handle = _copy_of(variable), variable.outputs[0]
        with tf.control_dependencies(after):
            value = _resource_ops.read_variable_op(handle, dtype_of(variable)) if _is_resource(variable) else handle
            ops.append(_state_ops.assign(copy, value, validate_shape=False).op)
    return ops


def set_back(variables: Iterable[Any]) -> List[Any]:
    assigns = {True: _resource_ops.assign_variable_op, False: lambda *both: _state_ops.assign(*both).op}
    return [assigns[_is_resource(variable)](variable.outputs[0], _copy_of(variable)) for variable in variables]


def _is_resource(variable: Any) -> bool:
    return variable.type == "VarHandleOp"


def _copy_of(variable: Any) -> Any:
    copies, dtype = attached_or_new(variable.graph, _Copies), dtype_of(variable)
    if variable not in copies:
        with tf.device(variable.device if dtype in _PLACED_TYPES else None):
            # On a parameter server, each worker has copies of its own.
            make = internal("ops.state_ops").variable_op_v2
            copies[variable] = make(variable.get_attr("shape"), dtype, shared_name=uuid.uuid4().hex)
    return copies[variable]

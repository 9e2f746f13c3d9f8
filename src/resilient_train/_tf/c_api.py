"""Runs an op through TensorFlow 1's C interface. Its Python wrapper segfaults on an error that is not UTF-8."""

import ctypes
import functools
from typing import Any, Optional, Sequence, Tuple

import numpy as np

from resilient_train._text import printable
from resilient_train._tf.core import internal, tf

_POINTER = ctypes.c_void_p


class _Output(ctypes.Structure):
    _fields_ = [("operation", _POINTER), ("index", ctypes.c_int)]


@functools.lru_cache(maxsize=None)
def _library() -> Any:
    library = ctypes.CDLL(internal("pywrap_tensorflow_internal")._pywrap_tensorflow_internal.__file__)
    library.TF_NewStatus.restype = library.TF_AllocateTensor.restype = library.TF_TensorData.restype = _POINTER
    library.TF_Message.restype = ctypes.c_char_p
    return library


def _varint(number: int) -> bytes:
    digits = bytearray()
    while number > 127:
        digits.append(number & 127 | 128)
        number >>= 7
    return bytes(digits) + bytes([number])


def _encoded(strings: Sequence[bytes]) -> Any:
    """A table of offsets, and then each string behind its length."""
    items = [_varint(len(item)) + item for item in strings]
    offsets = np.cumsum([0] + [len(item) for item in items], dtype=np.uint64)[:-1]
    return np.frombuffer(b"".join([offsets.tobytes()] + items), np.uint8)


def _new_tensor(dtype: Any, value: Any) -> Any:
    array = np.asarray(value, object if dtype == tf.string else dtype.as_numpy_dtype)
    data = _encoded(list(array.ravel())) if dtype == tf.string else np.ascontiguousarray(array)
    shape = (ctypes.c_int64 * array.ndim)(*array.shape)
    tensor = _POINTER(
        _library().TF_AllocateTensor(dtype.as_datatype_enum, shape, array.ndim, ctypes.c_size_t(data.nbytes))
    )
    ctypes.memmove(_library().TF_TensorData(tensor), data.ctypes.data, data.nbytes)
    return tensor


def run(session: Any, op: Any, feeds: Sequence[Tuple[Any, Any]]) -> Optional[Exception]:
    """Returns the error, if any."""
    library = _library()
    if session._closed:
        return tf.errors.CancelledError(None, None, "The session is closed.")
    session._extend_graph()
    inputs = (_Output * len(feeds))(*[_Output(int(tensor.op._c_op), tensor.value_index) for tensor, _ in feeds])
    values = [_new_tensor(tensor.dtype.base_dtype, value) for tensor, value in feeds]
    status, target = _POINTER(library.TF_NewStatus()), _POINTER(int(op._c_op))
    try:
        fed = (inputs, (_POINTER * len(values))(*values), len(values))
        library.TF_SessionRun(
            _POINTER(int(session._session)), None, *fed, None, None, 0, ctypes.byref(target), 1, None, status
        )
        code, message = library.TF_GetCode(status), library.TF_Message(status)
    finally:
        library.TF_DeleteStatus(status)
        for value in values:
            library.TF_DeleteTensor(value)
    if not code:
        return None
    return tf.errors.exception_type_from_error_code(code)(None, None, printable(message, keep_newlines=True))

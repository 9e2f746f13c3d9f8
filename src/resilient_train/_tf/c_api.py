"""Runs a graph through TensorFlow 1's C interface. Its Python wrapper segfaults on an error that is not UTF-8."""

import ctypes
import functools
import itertools
import struct
from typing import Any, Callable, List, Sequence, Tuple

import numpy as np

from resilient_train._text import printable
from resilient_train._tf.core import VERSION, internal, tf

#: Earlier releases have no C objects behind their graphs. TensorFlow 2 has another form for strings, and no segfault.
IS_NEEDED = (1, 8) <= VERSION < (2, 0)

_POINTER, _INT, _SIZE = ctypes.c_void_p, ctypes.c_int, ctypes.c_size_t
_SIGNATURES: Any = (
    ("TF_SessionRun", None, [_POINTER] * 2 + [_POINTER, _POINTER, _INT] * 2 + [_POINTER, _INT] + [_POINTER] * 2),
    ("TF_AllocateTensor", _POINTER, [_INT, _POINTER, _INT, _SIZE]),
    ("TF_TensorData", _POINTER, [_POINTER]),
    ("TF_TensorByteSize", _SIZE, [_POINTER]),
    ("TF_DeleteTensor", None, [_POINTER]),
    ("TF_NewBufferFromString", _POINTER, [ctypes.c_char_p, _SIZE]),
    ("TF_DeleteBuffer", None, [_POINTER]),
    ("TF_NewStatus", _POINTER, []),
    ("TF_GetCode", _INT, [_POINTER]),
    ("TF_Message", ctypes.c_char_p, [_POINTER]),
    ("TF_DeleteStatus", None, [_POINTER]),
)
_NO_OFFSET = bytes(8)
_copy = ctypes.PYFUNCTYPE(_POINTER, _POINTER, _POINTER, _SIZE)(ctypes.cast(ctypes.memmove, _POINTER).value or 0)


class _Output(ctypes.Structure):
    _fields_ = [("operation", _POINTER), ("index", _INT)]


@functools.lru_cache(maxsize=1)
def _library() -> Any:
    """Only the run itself lets go of the interpreter's lock: after each short call, getting it back would cost more."""
    path = internal("pywrap_tensorflow_internal")._pywrap_tensorflow_internal.__file__
    library: Any = ctypes.PyDLL(path)
    library.TF_SessionRun = ctypes.CDLL(path).TF_SessionRun
    for name, result, arguments in _SIGNATURES:
        getattr(library, name).restype, getattr(library, name).argtypes = result, arguments
    return library


def _varint(number: int) -> bytes:
    digits = bytearray()
    while number > 127:
        digits.append(number & 127 | 128)
        number >>= 7
    return bytes(digits) + bytes([number])


def _encoded(strings: Sequence[bytes]) -> bytes:
    """A table of offsets, and then each string behind its length."""
    parts = [part for item in strings for part in (_varint(len(item)), item)]
    offsets = [0, *itertools.accumulate(map(len, parts))][:-1:2]
    return b"".join([struct.pack("{}Q".format(len(offsets)), *offsets), *parts])


def _tensor_maker(dtype: Any) -> Callable[[Any], int]:
    """What it gives runs for each value of each example."""
    library, code, numpy_type, has_strings = (
        _library(),
        dtype.as_datatype_enum,
        dtype.as_numpy_dtype,
        dtype == tf.string,
    )
    allocate, data_of = library.TF_AllocateTensor, library.TF_TensorData

    def new_tensor(value: Any) -> int:
        if isinstance(value, bytes):
            shape, head, body = (), _NO_OFFSET + _varint(len(value)), value
        else:
            array = np.asarray(value, numpy_type)
            shape, head, body = array.shape, b"", _encoded(array.ravel().tolist()) if has_strings else array.tobytes()
        sizes = (ctypes.c_int64 * len(shape))(*shape) if shape else None
        tensor: int = allocate(code, sizes, len(shape), len(head) + len(body))
        address = data_of(tensor)
        if head:
            _copy(address, head, len(head))
        if body:
            _copy(address + len(head), body, len(body))
        return tensor

    return new_tensor


def _outputs(tensors: Sequence[Any]) -> Any:
    return (_Output * len(tensors))(*[_Output(int(tensor.op._c_op), tensor.value_index) for tensor in tensors])


class Runner:
    """Runs ops, and computes at most one int64 vector, from values for ``feeds``. It raises ``OpError``."""

    def __init__(
        self, session: Any, targets: List[Any], fetches: List[Any], feeds: Sequence[Any], options: Any
    ) -> None:
        session._extend_graph()
        self._session, self._options = session, options.SerializeToString() if options else b""
        self._makers = [_tensor_maker(tensor.dtype.base_dtype) for tensor in feeds]
        self._feeds, self._fetches = _outputs(feeds), _outputs(fetches)
        self._targets = (_POINTER * len(targets))(*[int(op._c_op) for op in targets])

    def __call__(self, *values: Any) -> List[int]:
        library = _library()
        if self._session._closed:
            raise tf.errors.CancelledError(None, None, "The session is closed.")
        fed = (_POINTER * len(values))(*[make(value) for make, value in zip(self._makers, values)])
        fetched = (_POINTER * len(self._fetches))()
        status, options = library.TF_NewStatus(), library.TF_NewBufferFromString(self._options, len(self._options))
        try:
            parts: Tuple[Any, ...] = (self._feeds, fed, len(fed), self._fetches, fetched, len(fetched))
            session = int(self._session._session)
            library.TF_SessionRun(session, options, *parts, self._targets, len(self._targets), None, status)
            if library.TF_GetCode(status):
                message = printable(library.TF_Message(status), keep_newlines=True)
                raise tf.errors.exception_type_from_error_code(library.TF_GetCode(status))(None, None, message)
            if not fetched:
                return []
            vector = ctypes.c_int64 * (library.TF_TensorByteSize(fetched[0]) // 8)
            return vector.from_address(library.TF_TensorData(fetched[0]))[:]
        finally:
            for tensor in filter(None, [*fed, *fetched]):
                library.TF_DeleteTensor(tensor)
            library.TF_DeleteBuffer(options)
            library.TF_DeleteStatus(status)

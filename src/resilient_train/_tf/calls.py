"""Runs a small graph on one string at a time, from many threads, with little overhead."""

import ctypes
import functools
from typing import Any, Callable, List

from resilient_train._text import printable
from resilient_train._tf.core import VERSION, internal, tf

_TF_STRING = 7
_CALLING_THREAD = -1


class _Output(ctypes.Structure):
    _fields_ = [("operation", ctypes.c_void_p), ("index", ctypes.c_int)]


class Call:
    """From the scalar string ``feed`` to the int64 vector ``fetch``, on the CPU and in the caller's thread.

    A failure raises ``OpError``, also where its message quotes binary data, which ``session.run`` does not survive.
    """

    def __init__(self, feed: Any, fetch: Any) -> None:
        self._session = tf.Session(graph=feed.graph, config=tf.ConfigProto(device_count={"GPU": 0}))
        self._feed, self._fetch = feed, fetch
        self._run: Callable[[bytes], List[int]]
        options = tf.RunOptions(inter_op_thread_pool=_CALLING_THREAD if VERSION >= (1, 12) else 0)
        if VERSION < (1, 8):
            self._run = lambda data: self._session.run(fetch, {feed: data}).tolist()
        elif VERSION < (2, 0):
            self._session._extend_graph()
            self._options = options.SerializeToString()
            self._run = self._through_c_api
        else:
            import numpy as np

            wanted = internal("client.session").config_pb2.CallableOptions(
                feed=[feed.name], fetch=[fetch.name], run_options=options
            )
            call = self._session._make_callable_from_options(wanted)
            self._run = lambda data: call(np.array(data, object))[0].tolist()

    def __call__(self, data: bytes) -> List[int]:
        try:
            return self._run(data)
        except UnicodeDecodeError as error:
            raise tf.errors.InvalidArgumentError(None, None, printable(error.object, keep_newlines=True)) from None

    def _through_c_api(self, data: bytes) -> List[int]:
        api = _c_api()
        # A table of one offset, then the length as a varint, then the bytes.
        head = bytes(8) + bytes(len(data) >> shift & 0x7F | 0x80 * (shift < 28) for shift in range(0, 35, 7))
        fed, fetched = (
            ctypes.c_void_p(api.TF_AllocateTensor(_TF_STRING, None, 0, len(head) + len(data))),
            ctypes.c_void_p(),
        )
        status, options = api.TF_NewStatus(), api.TF_NewBufferFromString(self._options, len(self._options))
        try:
            memory = api.TF_TensorData(fed)
            ctypes.memmove(memory, head, len(head))
            ctypes.memmove(memory + len(head), data, len(data))
            feed, fetch = (ctypes.byref(_Output(int(t.op._c_op), t.value_index)) for t in (self._feed, self._fetch))
            inputs, outputs = (feed, ctypes.byref(fed), 1), (fetch, ctypes.byref(fetched), 1)
            api.TF_SessionRun(int(self._session._session), options, *inputs, *outputs, None, 0, None, status)
            if api.TF_GetCode(status):
                message = printable(api.TF_Message(status), keep_newlines=True)
                raise tf.errors.exception_type_from_error_code(api.TF_GetCode(status))(None, None, message)
            return (ctypes.c_int64 * (api.TF_TensorByteSize(fetched) // 8)).from_address(api.TF_TensorData(fetched))[:]
        finally:
            for tensor in filter(None, (fed, fetched)):
                api.TF_DeleteTensor(tensor)
            api.TF_DeleteBuffer(options)
            api.TF_DeleteStatus(status)


@functools.lru_cache(maxsize=1)
def _c_api() -> Any:
    """Only the run itself lets go of the interpreter's lock: after each short call, getting it back would cost more."""
    path = internal("pywrap_tensorflow_internal")._pywrap_tensorflow_internal.__file__
    api: Any = ctypes.PyDLL(path)
    api.TF_SessionRun = ctypes.CDLL(path).TF_SessionRun
    pointer, integer, size = ctypes.c_void_p, ctypes.c_int, ctypes.c_size_t
    for name, result, arguments in (
        (
            "TF_SessionRun",
            None,
            [pointer, pointer] + [pointer, pointer, integer] * 2 + [pointer, integer] + [pointer] * 2,
        ),
        ("TF_AllocateTensor", pointer, [integer, pointer, integer, size]),
        ("TF_TensorData", pointer, [pointer]),
        ("TF_TensorByteSize", size, [pointer]),
        ("TF_DeleteTensor", None, [pointer]),
        ("TF_NewBufferFromString", pointer, [ctypes.c_char_p, size]),
        ("TF_DeleteBuffer", None, [pointer]),
        ("TF_NewStatus", pointer, []),
        ("TF_GetCode", integer, [pointer]),
        ("TF_Message", ctypes.c_char_p, [pointer]),
        ("TF_DeleteStatus", None, [pointer]),
    ):
        getattr(api, name).restype, getattr(api, name).argtypes = result, arguments
    return api

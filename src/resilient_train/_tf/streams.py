"""Datasets of flat tensor lists, built straight from the kernels.

The guards rearrange functions that TensorFlow has already traced, which ``tf.data`` has no public way to do.
"""

import itertools
from typing import Any, Callable, Dict, Iterator, List, Optional, Sequence

import numpy as np

from resilient_train._tf.core import VERSION, internal, tf
from resilient_train._tf.functions import OWN, Function, Layout, py_call, trace

_ops = internal("ops.gen_dataset_ops")

#: ``take_while`` exists, and a native reader that fails moves on instead of failing for ever.
HAS_FAST_PATHS = VERSION >= (1, 15)

INDEX = Layout.scalars(tf.int64)
VARIANT = Layout.scalars(tf.variant)


def _experimental(name: str) -> Any:
    """An op of ``tf.data.experimental``. Releases differ in its module and in its prefix."""
    module = internal("ops.gen_experimental_dataset_ops")
    return getattr(_ops, name, None) or getattr(module, name, None) or getattr(module, "experimental_" + name)


def int64(value: Any) -> Any:
    return tf.cast(value, tf.int64) if isinstance(value, tf.Tensor) else tf.constant(value, tf.int64)


class Stream:
    """Its ops are made when ``variant`` is called, since TensorFlow 1.12 makes a dataset's ops anew for each use."""

    def __init__(self, variant: Callable[[], Any], layout: Layout) -> None:
        self.variant = variant
        self.layout = layout

    @classmethod
    def single(cls, tensors: Sequence[Any]) -> "Stream":
        layout = Layout.of(tensors)
        return cls(lambda: _ops.tensor_dataset(list(tensors), output_shapes=layout.shapes), layout)

    @classmethod
    def slices(cls, tensors: Sequence[Any]) -> "Stream":
        layout = Layout([tensor.dtype for tensor in tensors], [tensor.shape[1:] for tensor in tensors])
        return cls(lambda: _ops.tensor_slice_dataset(list(tensors), output_shapes=layout.shapes), layout)

    @classmethod
    def range(cls, start: Any, stop: Any) -> "Stream":
        return cls(lambda: _ops.range_dataset(int64(start), int64(stop), int64(1), **INDEX.attrs()), INDEX)

    @classmethod
    def zip(cls, streams: Sequence["Stream"], aligned: bool = True) -> "Stream":
        """``aligned`` says that no skip can put the streams out of step."""
        layout = Layout([], [])
        for stream in streams:
            layout = layout.then(stream.layout)
        name = OWN + "zip" if aligned else None
        return cls(lambda: _ops.zip_dataset([s.variant() for s in streams], name=name, **layout.attrs()), layout)

    @classmethod
    def native_records(cls, path: Any) -> "Stream":
        return cls(lambda: _ops.tf_record_dataset(path, "", int64(256 << 10)), Layout.scalars(tf.string))

    @classmethod
    def generate(cls, generator: Callable[..., Iterator[Any]], args: Sequence[Any], layout: Layout) -> "Stream":
        """The elements of ``generator(*args)``, each a list of arrays. It is closed when its iterator goes."""
        running: Dict[int, Any] = {}
        numbers = itertools.count()

        def start(*values: Any) -> Any:
            number = next(numbers)
            running[number] = generator(*[np.array(v) if isinstance(v, np.ndarray) else v for v in values])
            return np.int64(number)

        def finish(number: int) -> Any:
            finished = running.pop(number, None)
            if finished is not None:
                finished.close()
            return np.int64(0)

        first = trace(lambda *values: py_call(start, values, INDEX), Layout.of(args), "start")
        step = trace(lambda number: py_call(lambda n: next(running[n]), [number], layout), INDEX, "next")
        last = trace(lambda number: py_call(finish, [number], INDEX), INDEX, "finish")
        functions = {"init_func": first.handle, "next_func": step.handle, "finalize_func": last.handle}
        return cls(lambda: _ops.generator_dataset(list(args), [], [], **functions, **layout.attrs()), layout)

    def _derive(self, op: Any, *args: Any, layout: Optional[Layout] = None, **attrs: Any) -> "Stream":
        result = layout or self.layout

        def variant() -> Any:
            return op(self.variant(), *[int64(a) if isinstance(a, int) else a for a in args], **attrs, **result.attrs())

        return Stream(variant, result)

    def take(self, count: Any) -> "Stream":
        return self._derive(_ops.take_dataset, count)

    def repeat(self, count: Any = -1) -> "Stream":
        return self._derive(_ops.repeat_dataset, count)

    def prefetch(self, count: int) -> "Stream":
        return self._derive(_ops.prefetch_dataset, count)

    def batch(self, size: Any) -> "Stream":
        shapes = [tf.TensorShape([None]).concatenate(shape) for shape in self.layout.shapes]

        def batch(source: Any, length: Any, **attrs: Any) -> Any:
            return _ops.batch_dataset_v2(source, length, False, **attrs)

        return self._derive(batch, size, layout=Layout(self.layout.types, shapes))

    def unbatch(self) -> "Stream":
        """Unlike ``slices``, this moves strings where it can, and does not copy them."""
        op = _experimental("unbatch_dataset")
        return self._derive(op, layout=Layout(self.layout.types, [shape[1:] for shape in self.layout.shapes]))

    def ignore_errors(self) -> "Stream":
        return self._derive(_experimental("ignore_errors_dataset"), name=OWN + "ignore_errors")

    def then(self, other: "Stream") -> "Stream":
        attrs = self.layout.attrs()
        return Stream(lambda: _ops.concatenate_dataset(self.variant(), other.variant(), **attrs), self.layout)

    def then_call(self, callback: Callable[[], None]) -> "Stream":
        """The same elements. After the last, ``callback`` is called, and what it raises is the stream's error."""

        def nothing() -> Any:
            callback()
            return np.int64(0)

        empty = trace_stream(lambda _: Stream.range(0, py_call(nothing, [], INDEX)[0]), INDEX)
        return self.then(Stream.range(0, 1).expand(empty._replace(layout=self.layout)))

    def paced_by(self, zeros: "Stream") -> "Stream":
        """Takes one of ``zeros`` for each element or error, and ends when those do."""
        op = _experimental("directed_interleave_dataset")
        return Stream(lambda: op(zeros.variant(), [self.variant()], **self.layout.attrs()), self.layout)

    def apply(self, function: Function, parallel: int = 0) -> "Stream":
        """``map``, for a function that is traced already."""
        common = {"layout": function.layout, "f": function.handle}
        if not parallel:
            return self._derive(_ops.map_dataset, function.captures, **common)

        def parallel_map(source: Any, **attrs: Any) -> Any:
            return _ops.parallel_map_dataset(source, function.captures, tf.constant(parallel, tf.int32), **attrs)

        return self._derive(parallel_map, **common)

    def map(self, body: Callable[..., Sequence[Any]], parallel: int = 0) -> "Stream":
        return self.apply(trace(body, self.layout), parallel)

    def map_in_place(self, body: Callable[..., Sequence[Any]]) -> "Stream":
        """``map`` in the consumer's own thread, for a few cheap ops. It needs ``HAS_FAST_PATHS``."""
        return self.apply_in_place(trace(body, self.layout))

    def apply_in_place(self, function: Function) -> "Stream":
        attrs = {"layout": function.layout, "f": function.handle, "use_inter_op_parallelism": False}
        return self._derive(_ops.map_dataset, function.captures, **attrs)

    def filter(self, body: Callable[..., Any]) -> "Stream":
        function = trace(lambda *args: [body(*args)], self.layout)
        return self._derive(_ops.filter_dataset, function.captures, predicate=function.handle)

    def take_while(self, body: Callable[..., Any]) -> "Stream":
        """``body`` runs in place, as a predicate cannot. One that only picks an argument is not run at all."""
        flagged = self.map_in_place(lambda *row: [body(*row), *row])
        first = trace(lambda flag, *_: [flag], flagged.layout)
        taken = flagged._derive(_experimental("take_while_dataset"), first.captures, predicate=first.handle)
        return taken.map(lambda _, *row: row)

    def flat_map(self, body: Callable[..., "Stream"]) -> "Stream":
        return self.expand(trace_stream(body, self.layout))

    def expand(self, function: Function, parallel: int = 0) -> "Stream":
        """``flat_map``, for a traced function. It expands up to ``parallel`` inputs at once, and keeps the order."""
        common = {"layout": function.layout, "f": function.handle}
        if parallel < 2:
            return self._derive(_ops.flat_map_dataset, function.captures, **common)

        # Not the op behind Dataset.interleave. That makes more calls at once than it is told to, and on 1.15 its
        # threads outlive its iterator, which segfaults now and then when a session closes.
        def windowed(source: Any, **attrs: Any) -> Any:
            op = _experimental("parallel_interleave_dataset")
            sizes = {"cycle_length": 1, "block_length": 1, "buffer_output_elements": 2}
            return op(source, function.captures, sloppy=False, prefetch_input_elements=parallel - 1, **sizes, **attrs)

        return self._derive(windowed, **common)


def trace_stream(body: Callable[..., Stream], inputs: Layout) -> Function:
    layouts: List[Layout] = []

    def variant(*args: Any) -> List[Any]:
        inner = body(*args)
        layouts.append(inner.layout)
        return [inner.variant()]

    return trace(variant, inputs)._replace(layout=layouts[0])


class Counter:
    """A number that the functions inside one call of an outer function share, and change in place."""

    def __init__(self) -> None:
        self._inplace = internal("ops.gen_array_ops")
        self._cell = self._inplace.empty([1], tf.int64, init=True)

    def read(self) -> Any:
        return tf.reshape(self._cell, [])

    def add(self, amount: Any) -> Any:
        """Returns the new value."""
        return tf.reshape(self._inplace.inplace_add(self._cell, [0], tf.reshape(amount, [1])), [])

"""Datasets of flat tensor lists, built straight from the kernels.

The guards rearrange functions that TensorFlow has already traced, which ``tf.data`` has no public way to do.
"""

import itertools
from typing import Any, Callable, Dict, Iterator, List, NamedTuple, Optional, Sequence

import numpy as np

from resilient_train._tf.core import VERSION, internal, tf
from resilient_train._tf.function_defs import OWN, has_attr
from resilient_train._tf.functions import Function, Layout, after, py_call, trace

_ops = internal("ops.gen_dataset_ops")

INDEX = Layout.scalars(tf.int64)
FOR_EVER = (1 << 63) - 1


def _experimental(name: str) -> Any:
    """An op of ``tf.data.experimental``, or None. Releases differ in its module and in its prefix."""
    try:
        module = internal("ops.gen_experimental_dataset_ops")
    except ImportError:
        return None
    return getattr(_ops, name, None) or getattr(module, name, None) or getattr(module, "experimental_" + name, None)


#: ``take_while`` exists under its final name. From then on, a native reader that fails also moves on.
HAS_FAST_PATHS = getattr(_experimental("take_while_dataset"), "__name__", "") == "take_while_dataset"


def int64(value: Any) -> Any:
    return tf.cast(value, tf.int64) if isinstance(value, tf.Tensor) else tf.constant(value, tf.int64)


class Stream(NamedTuple):
    variant: Any
    layout: Layout

    @classmethod
    def single(cls, tensors: Sequence[Any]) -> "Stream":
        """The op is not told their static shapes, which it would verify."""
        return cls(
            _ops.tensor_dataset(list(tensors), output_shapes=[tf.TensorShape(None)] * len(tensors)), Layout.of(tensors)
        )

    @classmethod
    def slices(cls, tensors: Sequence[Any]) -> "Stream":
        layout = Layout([tensor.dtype for tensor in tensors], [tensor.shape[1:] for tensor in tensors])
        return cls(_ops.tensor_slice_dataset(list(tensors), output_shapes=layout.shapes), layout)

    @classmethod
    def range(cls, start: Any, stop: Any = FOR_EVER) -> "Stream":
        return cls(_ops.range_dataset(int64(start), int64(stop), int64(1), **INDEX.attrs()), INDEX)

    @classmethod
    def numbers(cls, first: Any, count: int) -> "Stream":
        """From a large number on. TensorFlow 2.4 to 2.11 cut the elements of a range to 32 bits."""
        if (2, 4) <= VERSION < (2, 12):
            return cls.range(0, count).map_in_place(lambda index: [first + index])
        return cls.range(first, first + count)

    @classmethod
    def turns(cls) -> "Stream":
        """The numbers from 0, for the inside of ``ignore_errors``.

        Once a step has been cancelled, each function of its iterators fails. Before TensorFlow 2.3 that op would take
        such errors for ever. These ranges come to their end after a few thousand.
        """
        stream = cls.range(0) if VERSION >= (2, 3) else cls.range(0, 1024)
        for _ in range(0 if VERSION >= (2, 3) else 3):
            stream = stream.flat_map(lambda turn: cls.range(turn * 1024, (turn + 1) * 1024))
        return stream

    @classmethod
    def constant(cls, value: Any) -> "Stream":
        """A scalar, for ever. Each turn of a ``repeat`` makes an iterator, so a turn is long."""
        return cls.slices([tf.fill([1024], value)]).repeat()

    @classmethod
    def zip(cls, streams: Sequence["Stream"]) -> "Stream":
        layout = Layout([], [])
        for stream in streams:
            layout = layout.then(stream.layout)
        return cls(_ops.zip_dataset([stream.variant for stream in streams], name=OWN + "zip", **layout.attrs()), layout)

    @classmethod
    def choose(cls, choices: "Stream", streams: Sequence["Stream"]) -> "Stream":
        """Takes one choice for each element or error, and ends when those do.

        TensorFlow 1 logs each choice of a stream that has ended while another has not.
        """
        op, layout = _experimental("directed_interleave_dataset"), streams[0].layout
        return cls(op(choices.variant, [stream.variant for stream in streams], **layout.attrs()), layout)

    @classmethod
    def native_records(cls, path: Any) -> "Stream":
        return cls(_ops.tf_record_dataset(path, "", int64(256 << 10)), Layout.scalars(tf.string))

    @classmethod
    def gzip_lines(cls, path: Any) -> "Stream":
        return cls(_ops.text_line_dataset(path, "GZIP", int64(256 << 10)), Layout.scalars(tf.string))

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
        return cls(_ops.generator_dataset(list(args), [], [], **functions, **layout.attrs()), layout)

    @classmethod
    def later(cls, body: Callable[[], "Stream"], times: Any = 1) -> "Stream":
        """A stream whose ops run each time that it is begun. ``times`` may be a bool."""
        return cls.range(0, times).flat_map(lambda _: body())

    @classmethod
    def calling(cls, callback: Callable[..., None], arguments: Callable[[], Sequence[Any]], layout: Layout) -> "Stream":
        """No elements. It calls Python each time that it is begun."""

        def nothing(*values: Any) -> Any:
            callback(*values)
            return np.int64(0)

        return cls.later(lambda: cls.range(0, py_call(nothing, arguments(), INDEX)[0])._replace(layout=layout))

    def _derive(self, op: Any, *args: Any, layout: Optional[Layout] = None, **attrs: Any) -> "Stream":
        result = layout or self.layout
        arguments = [int64(arg) if type(arg) is int else arg for arg in args]
        return Stream(op(self.variant, *arguments, **attrs, **result.attrs()), result)

    def take(self, count: Any) -> "Stream":
        return self._derive(_ops.take_dataset, count)

    def skip_all(self) -> "Stream":
        """Nothing, after all has been read."""
        return self._derive(_ops.skip_dataset, (1 << 31) - 1)  # TensorFlow 2 counts in an int.

    def only_if(self, condition: Any) -> "Stream":
        """All of it, or nothing: then it is not even begun."""
        # TensorFlow 1.15 segfaults on a count that it has folded into a constant.
        return self if condition is True else self.take(-int64(condition))

    def repeat(self, count: Any = -1) -> "Stream":
        return self._derive(_ops.repeat_dataset, count)

    def prefetch(self, count: int) -> "Stream":
        return self._derive(_ops.prefetch_dataset, count)

    def batch(self, size: Any) -> "Stream":
        shapes = [tf.TensorShape([None]).concatenate(shape) for shape in self.layout.shapes]
        return self._derive(_ops.batch_dataset_v2, size, False, layout=Layout(self.layout.types, shapes))

    def unbatch(self) -> "Stream":
        """Unlike ``slices``, this moves strings where it can, and does not copy them."""
        op = _experimental("unbatch_dataset")
        return self._derive(op, layout=Layout(self.layout.types, [shape[1:] for shape in self.layout.shapes]))

    def window(self, size: Any, drop_remainder: Any) -> "Stream":
        """Like ``batch``, but it copies nothing. ``of_window`` gives the elements back."""
        layout = Layout.scalars(*[tf.variant] * len(self.layout.types))
        return self._derive(_ops.window_dataset, size, size, 1, drop_remainder, layout=layout)

    def with_errors_apart(self) -> "Stream":
        """A last window can give an error and the end at once, and a parallel op behind it would see only the end."""
        return Stream.choose(Stream.constant(int64(0)), [self])

    def of_window(self, variants: Sequence[Any]) -> "Stream":
        parts = [Stream(variant, self.layout.part(index, index + 1)) for index, variant in enumerate(variants)]
        return Stream.zip(parts) if parts[1:] else parts[0]

    def ignore_errors(self) -> "Stream":
        return self._derive(_experimental("ignore_errors_dataset"), name=OWN + "ignore_errors")

    def then(self, other: "Stream") -> "Stream":
        return Stream(_ops.concatenate_dataset(self.variant, other.variant, **self.layout.attrs()), self.layout)

    def then_call(self, callback: Callable[..., None], arguments: Callable[[], Sequence[Any]] = list) -> "Stream":
        """The same elements. After the last, ``callback`` is called, and what it raises is the stream's error."""
        return self.then(Stream.calling(callback, arguments, self.layout))

    def apply(self, function: Function, parallel: Any = None, **attrs: Any) -> "Stream":
        """``map``, for a function that is traced already. Of ``attrs``, those count that this release has."""
        op = "MapDataset" if parallel is None else "ParallelMapDataset"
        common = {name: value for name, value in attrs.items() if has_attr(op, name)}
        common.update(layout=function.layout, f=function.handle)
        if parallel is None:
            return self._derive(_ops.map_dataset, function.captures, **common)
        return self._derive(_ops.parallel_map_dataset, function.captures, tf.cast(parallel, tf.int32), **common)

    def map(self, body: Callable[..., Sequence[Any]]) -> "Stream":
        return self.apply(trace(body, self.layout))

    def map_in_place(self, body: Callable[..., Sequence[Any]]) -> "Stream":
        """``map`` in the consumer's own thread, for a few cheap ops with no ``cond``."""
        return self.apply(trace(body, self.layout), use_inter_op_parallelism=not HAS_FAST_PATHS)

    def where_last(self) -> "Stream":
        """The elements whose last tensor is true, without it. A function that only picks arguments is not even run."""
        last = trace(lambda *row: row[-1:], self.layout)
        return self._derive(_ops.filter_dataset, [], predicate=last.handle).map(lambda *row: row[:-1])

    def while_last(self) -> "Stream":
        """Like ``where_last``, but it ends at the first that is false. It needs ``HAS_FAST_PATHS``."""
        last = trace(lambda *row: row[-1:], self.layout)
        return self._derive(_experimental("take_while_dataset"), [], predicate=last.handle).map(lambda *row: row[:-1])

    def as_layout(self, layout: Layout, name: str = OWN + "take") -> "Stream":
        """Under static shapes that need not be true."""
        return self._derive(_ops.take_dataset, FOR_EVER, layout=layout, name=name)

    def with_substitutes(self, passed: Callable[..., Sequence[Any]], substitute: Callable[[Any], "Stream"]) -> "Stream":
        """Puts something else in the place of each error. It needs ``HAS_FAST_PATHS``, and a function around it.

        Args:
            passed: Maps the elements.
            substitute: Gets the number of the failed element, from 0, and gives one row that ends in a bool: whether
                to deliver the rest of it. If it fails too, the stream ends.
        """
        settled = Counter()  # The turns that have had their outcome: one for an element, two for an error.

        def choice(turn: Any) -> List[Any]:
            gap = turn - settled.read()
            return [gap, gap < 2]

        def counted(*row: Any) -> List[Any]:
            results = passed(*row)
            return after([settled.add(1)], results)

        def counted_twice(*row: Any) -> List[Any]:
            (is_kept,) = after([settled.add(2)], row[-1:])
            return after([tf.Assert(is_kept, ["skipped"])], row[:-1])

        elements = self.map_in_place(counted)
        substitutes = Stream.range(0).flat_map(lambda errors: substitute(settled.read() - errors)).map(counted_twice)
        choices = Stream.turns().map_in_place(choice).while_last()
        return Stream.choose(choices, [elements, substitutes.as_layout(elements.layout)]).ignore_errors()

    def expand(self, function: Function) -> "Stream":
        """``flat_map``, for a function that is traced already."""
        return self._derive(_ops.flat_map_dataset, function.captures, layout=function.layout, f=function.handle)

    def flat_map(self, body: Callable[..., "Stream"], parallel: int = 0) -> "Stream":
        """It expands up to ``parallel`` inputs at once, and keeps the order."""
        function = trace_stream(body, self.layout)
        common = {"layout": function.layout, "f": function.handle}
        if parallel < 2:
            return self.expand(function)
        # Not the op behind Dataset.interleave. That makes more calls at once than it is told to, and on 1.15 its
        # threads outlive its iterator, which segfaults now and then when a session closes.
        op = _experimental("parallel_interleave_dataset")
        sizes: Dict[str, Any] = {"cycle_length": 1, "block_length": 1, "buffer_output_elements": 2}
        return self._derive(
            op, function.captures, sloppy=False, prefetch_input_elements=parallel - 1, **sizes, **common
        )


def trace_stream(body: Callable[..., Stream], inputs: Layout) -> Function:
    layouts: List[Layout] = []

    def variant(*args: Any) -> List[Any]:
        inner = body(*args)
        layouts.append(inner.layout)
        return [inner.variant]

    return trace(variant, inputs)._replace(layout=layouts[0])


def blanks(layout: Layout) -> List[Any]:
    """Tensors of these types, whose values nobody will look at. They are small, whatever shapes they claim."""

    def blank(dtype: Any, shape: Any) -> Any:
        if dtype == tf.variant:
            value = Stream.range(0, 0).variant
        elif dtype == tf.resource:
            value = internal("ops.gen_resource_variable_ops").var_handle_op(dtype=tf.int64, shape=[])
        else:
            value = tf.constant([], dtype, [0])
        return claimed(value, shape)

    return [blank(dtype, shape) for dtype, shape in zip(*layout)]


def claimed(tensor: Any, shape: Any) -> Any:
    """The tensor, under a static shape that need not be true."""
    value = tf.placeholder_with_default(tensor, None)
    value.set_shape(shape)
    return value


class Counter:
    """A number that the functions inside one call of an outer function share, and change in place."""

    def __init__(self) -> None:
        self._inplace = internal("ops.gen_array_ops")
        self._cell = self._inplace.empty([1], tf.int64, init=True)

    def read(self) -> Any:
        """A copy, which a later change leaves alone."""
        return tf.reshape(self._inplace.deep_copy(self._cell), [])

    def add(self, amount: Any) -> Any:
        """Returns the new value."""
        return tf.reshape(self._inplace.inplace_add(self._cell, [0], tf.reshape(int64(amount), [1])), [])


class Stage:
    """Holds rows of tensors by key, without a copy, for all functions of a session."""

    def __init__(self, name: str, layout: Layout) -> None:
        self._ops, self._layout = internal("ops.gen_data_flow_ops"), layout
        self._indices = list(range(len(layout.types)))
        self._attrs = {"dtypes": layout.types, "shared_name": name}

    def put(self, key: Any, row: Sequence[Any]) -> Any:
        """It leaves a row that is there already."""
        return self._ops.map_stage(int64(key), self._indices, list(row), **self._attrs)

    def replace(self, row: Sequence[Any]) -> Any:
        """Makes this the only row, under the key 0."""
        with tf.control_dependencies([self.clear()]):
            return self.put(0, row)

    def take(self, key: Any) -> List[Any]:
        """It waits for the row."""
        row = self._ops.map_unstage(int64(key), self._indices, **self._attrs)
        for tensor, shape in zip(row, self._layout.shapes):
            tensor.set_shape(shape)
        return list(row)

    def peek(self, key: Any) -> List[Any]:
        """It waits for the row, and leaves it there."""
        return list(self._ops.map_peek(int64(key), self._indices, **self._attrs))

    def size(self) -> Any:
        return self._ops.map_size(**self._attrs)

    def clear(self) -> Any:
        return self._ops.map_clear(**self._attrs)

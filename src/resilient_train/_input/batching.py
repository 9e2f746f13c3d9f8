"""Forms batches of rows. An example whose shape does not fit is skipped, and its batch-mates go into the next batch.

The rows of a batch are first gathered in a window, which copies nothing. Python sees them only if the batch fails.
"""

import collections
from typing import Any, Callable, Deque, Iterator, List, Sequence, Set, Tuple

import numpy as np

from resilient_train._errors import DataError
from resilient_train._input.dataset_ops import Position, describe_op
from resilient_train._input.downstream import Dependence, Downstream
from resilient_train._input.faults import Fault
from resilient_train._input.guard import Guard
from resilient_train._input.naming import identify
from resilient_train._input.pipeline import Pipeline
from resilient_train._input.provenance import TagForm
from resilient_train._input.rows import Rows
from resilient_train._input.states import States
from resilient_train._ledger.budget import Streak
from resilient_train._text import listed
from resilient_train._tf import tf
from resilient_train._tf.captures import packed, unpacked
from resilient_train._tf.core import constant_value
from resilient_train._tf.dataset_graph import Node
from resilient_train._tf.functions import Layout, after, as_results, fits_py_func, py_call
from resilient_train._tf.streams import INDEX, Stream, blanks, int64
from resilient_train._tf.tagged_queues import length_of, shape_of

_MAX_ITERATORS = 4096
#: If none of so many batches can be formed, the examples have no usual shape.
_MAX_UNDECIDED = 4

Shapes = Tuple[Tuple[int, ...], ...]


def held_through(node: Node, below: Downstream) -> Tuple[Dependence, ...]:
    """What a gap can keep as it is through a batch. Empty if gaps end there."""
    if below.is_batched_later:
        return (*below.held, (Position.PARTNER, "the others of its group in " + describe_op(node.kind)))
    positions = {position for position, _ in below.held}
    can_be_short = Position.PARTNER not in positions and not node.value("drop_remainder")
    return below.held if Position.SPLIT in positions and can_be_short and below.parent is None else ()


class _Iterator:
    def __init__(self) -> None:
        #: The rows of batches that failed before any had been formed.
        self.undecided: List[List[Any]] = []
        self.failed: List[List[Any]] = []
        #: The rows that go into the next batch first.
        self.waiting: Deque[Sequence[Any]] = collections.deque()
        self.has_ended = False
        self.windows = 0


class Batcher:
    """For one op that batches ``rows``."""

    def __init__(self, pipeline: Pipeline, node: Node, rows: Rows, below: Downstream) -> None:
        self._pipeline, self._context, self._node, self._below = pipeline, pipeline.context, node, below
        self._rows = rows = rows.without_identity() if rows.is_batched else rows
        self._size = node.inputs["batch_size"][0]
        self._level = rows.level + 2
        self._site = pipeline.guard_site(below.without_gaps())
        self._iterators: States[_Iterator] = States(_MAX_ITERATORS)
        self._streak = Streak()
        self._returned: Deque[Sequence[Any]] = collections.deque()
        #: The shapes of the rows in the batches that have been formed, as far as there are no more than two.
        self._formed: Set[Shapes] = set()
        self._drops_remainder = node.inputs.get("drop_remainder", [False])[0]
        pipeline.on_begin.append(self._returned.clear)
        fills = [constant_value(value) for value in node.inputs.get("padding_values", ())]
        pads = bool(fills) and all(fill is not None and not np.ravel(fill)[0] for fill in fills)
        pipeline.learn(batch_size=int(node.value("batch_size") or 0), pads=pads)

    def in_place(self) -> Rows:
        """For rows with gaps, which hold their places in a batch. A group with one is dropped, and a batch is short."""
        rows, is_group = self._rows, self._below.is_batched_later

        def one(*variants: Any) -> Stream:
            window = rows.stream.of_window(variants)
            batch = self._batched(window.where_last())
            if is_group:
                flags = Stream(variants[-1], Layout.scalars(tf.bool)).batch(self._size)
                batch = flags.flat_map(lambda kept: self._batched(window.where_last()).only_if(tf.reduce_all(kept)))
            return Guard.or_gap(batch, tf.zeros([0], tf.int64)) if self._below.held else batch

        form = (rows.form or TagForm())._replace(is_batched=True, is_aligned=True)
        stream = self._for_each_window(rows.stream, one)
        return rows._replace(stream=stream, has_gaps=bool(self._below.held), form=form, may_fail=True, requeue=None)

    def batches(self, takes_rows_back: bool, may_begin_late: bool) -> Rows:
        """For rows without gaps. With ``takes_rows_back``, the result has a ``requeue``."""
        layout = self._node.layout
        assert layout
        if not (
            self._below.is_delivered and self._node.value("drop_remainder") and all(map(fits_py_func, layout.types))
        ):
            return self._batches(takes_rows_back, may_begin_late)
        self._drops_remainder = tf.constant(False)
        rows = self._batches(takes_rows_back, may_begin_late)

        def with_flag(*batch: Any) -> List[Any]:
            length = length_of(batch[0]) % tf.cast(self._size, tf.int32)
            noted = py_call(self._keep_remainder, [each[:length] for each in batch], INDEX)
            return [*batch, *after(noted, [tf.equal(length, 0)])]

        whole = rows.stream.map_in_place(with_flag).where_last()
        return rows._replace(stream=whole.as_layout(whole.layout.part(0, 1).then(layout)))

    def _keep_remainder(self, *batch: Any) -> Any:
        """They fill up a batch from which the model has rejected an example."""
        if len(batch[0]):
            self._pipeline.batches.remainder = list(map(np.array, batch))
        return np.int64(0)

    def _batches(self, takes_rows_back: bool, may_begin_late: bool) -> Rows:
        rows = self._rows
        result = rows._replace(form=(rows.form or TagForm())._replace(is_batched=True, is_aligned=True), requeue=None)
        # Where errors are ignored, a window would lose more rows to one than the batch does.
        checks = rows.shapes_may_differ and not (self._below.errors_ignored and rows.may_fail) and not rows.has_datasets
        checks |= "padded_shapes" in self._node.inputs and not self._below.errors_ignored
        may_guard = may_begin_late or not self._below.is_nested
        if checks and not may_guard:
            self._context.ledger.warn_once(
                "Inside a function, a batch lies between a seeded shuffle and two repeats, so its shapes have no "
                "guard: an example of another shape stops the run. Use one repeat."
            )
        if self._below.parent is not None or not may_guard or not (checks or takes_rows_back):
            return result._replace(stream=self._batched(rows.stream), may_fail=rows.may_fail or checks)

        def instance(number: Any) -> Stream:
            turns = Stream.generate(self._turns, [number, self._size], Layout([tf.int64], [tf.TensorShape([None])]))
            fresh = rows.stream.then_call(self._end, lambda: [number])
            fillers = Stream.single([*blanks(fresh.layout), tf.constant(False)]).repeat()
            choices = [
                Stream.zip([each, Stream.constant(tf.constant(True))]) for each in (fresh, self._waiting(number))
            ]
            inputs = Stream.choose(turns.unbatch(), [choices[0].then(fillers), choices[1]]).where_last()
            batches = self._checked(inputs, number) if checks else self._batched(inputs)
            return batches.then(self._batched(self._waiting(number)))

        self._context.skips.budget.counted_late.update([self._level] * checks)
        if may_begin_late:
            stream = Stream.later(lambda: instance(py_call(self._open, [], INDEX)[0]))
        else:  # Its iterators are read one after the other, so they can share a number.
            stream = instance(int64(self._open()))
        return result._replace(stream=stream, level=self._level, requeue=self._take_back)

    def _batched(self, rows: Stream) -> Stream:
        node, tag = self._node, self._rows.tag
        assert node.layout
        layout = Layout(tag.types, [tf.TensorShape([None]).concatenate(tag.shapes[0])]).then(node.layout)
        padding = {"drop_remainder": [self._drops_remainder]} if "drop_remainder" in node.inputs else {}
        if self._drops_remainder is not node.inputs.get("drop_remainder", [False])[0]:
            layout = Layout(layout.types, [tf.TensorShape([None]).concatenate(shape[1:]) for shape in layout.shapes])
        if "padded_shapes" in node.inputs:
            padding["padded_shapes"] = [
                tf.constant([-1] * tag.shapes[0].ndims, tf.int64),
                *node.inputs["padded_shapes"],
            ]
            padding["padding_values"] = [int64(0), *node.inputs["padding_values"]]
        return node.stream([rows], layout, **padding)

    def _for_each_window(self, rows: Stream, body: Callable[..., Stream]) -> Stream:
        results = rows.window(self._size, self._drops_remainder).flat_map(body)
        return results.with_errors_apart().then_call(self._pipeline.check_not_stopped)

    def _checked(self, inputs: Stream, number: Any) -> Stream:
        def keep(*row: Any) -> List[Any]:
            return py_call(self._keep, [number, *map(packed, row)], INDEX)

        def one(*variants: Any) -> Stream:
            rows = inputs.of_window(variants)
            batch = self._batched(rows)

            def unless_repaired() -> Stream:
                (fails,) = py_call(
                    self._check_shapes, [number, *self._node.inputs.get("padded_shapes", ())], Layout.scalars(tf.bool)
                )
                return self._batched(rows).only_if(fails)

            rescue = Stream.later(lambda: rows.map(keep).skip_all()._replace(layout=batch.layout))
            return batch.ignore_errors().then(rescue.then(Stream.later(unless_repaired))).take(1)

        def noted(*batch: Any) -> List[Any]:
            shapes = [shape_of(each) if fits_py_func(each) else tf.constant([0]) for each in batch[1:]]
            return after(py_call(self._note_formed, shapes, INDEX), batch)

        batches = self._for_each_window(inputs, one)
        return batches if "padded_shapes" in self._node.inputs else batches.map_in_place(noted)

    def _waiting(self, number: Any) -> Stream:
        layout = self._rows.stream.layout
        types = [dtype if fits_py_func(dtype) else tf.string for dtype in layout.types]
        packed_layout = Layout(types, [tf.TensorShape(None)] * len(types))
        rows = Stream.later(lambda: Stream.generate(self._next_waiting, [number], packed_layout))
        return rows.map(lambda *row: list(map(unpacked, row, layout.types))).as_layout(layout)

    def _open(self) -> Any:
        return np.int64(self._iterators.add(_Iterator()))

    def _end(self, number: int) -> None:
        self._iterators[number].has_ended = True

    def _turns(self, number: int, size: int) -> Iterator[List[Any]]:
        """For each batch: which of its rows come from those that wait."""
        iterator = self._iterators[number] = _Iterator()
        places = np.arange(size)
        while not iterator.has_ended:
            self._decide(iterator)
            iterator.waiting.extend(self._returned.popleft() for _ in range(len(self._returned)))
            iterator.windows += 1
            yield [(places < len(iterator.waiting)).astype(np.int64)]

    def _next_waiting(self, number: int) -> Iterator[List[Any]]:
        iterator = self._iterators[number]
        if iterator.has_ended and not self._decide(iterator):
            self._stop(iterator.undecided)
        waiting = iterator.waiting
        while waiting or self._returned:
            yield as_results((waiting or self._returned).popleft())

    def _take_back(self, batch: Sequence[Any]) -> None:
        self._returned.extend(zip(*batch))

    def _keep(self, number: int, *row: Any) -> Any:
        self._iterators[number].failed.append([np.array(v) if isinstance(v, np.ndarray) else v for v in row])
        return np.int64(0)

    def _note_formed(self, *shapes: Any) -> Any:
        if len(self._formed) < 2 and shapes[0][0] != 1:
            self._formed.add(tuple(tuple(shape[1:].tolist()) for shape in shapes))
        return np.int64(0)

    def _check_shapes(self, number: int, *padded: Any) -> Any:
        """Skips the odd rows of a batch that has failed. Returns true if the shapes are not why it has."""
        iterator = self._iterators[number]
        rows, iterator.failed = iterator.failed, []
        if padded:
            problems = list(map(_unlike_padding(padded), map(self._shapes_of, rows)))
            is_explained = any(problems) and not (all(problems) and len(rows) > 1)
            return np.bool_(not (is_explained and self._skip(iterator, rows, problems)))
        if len(set(map(self._shapes_of, rows))) < 2:
            return np.True_
        iterator.undecided += rows
        if not self._decide(iterator) and (self._formed or len(iterator.undecided) >= _MAX_UNDECIDED * len(rows)):
            self._stop(iterator.undecided)
        return np.False_

    def _shapes_of(self, row: Sequence[Any]) -> Shapes:
        return tuple(np.shape(v) if fits_py_func(t) else () for v, t in zip(row[1:], self._rows.values.types))

    def _decide(self, iterator: _Iterator) -> bool:
        """The usual shapes are those that the dataset states, or else those of all batches so far."""
        rows, values = iterator.undecided, self._rows.values
        if not rows:
            return True
        stated = [shape if fits_py_func(dtype) else tf.TensorShape(None) for dtype, shape in zip(*values)]
        seen = set(map(self._shapes_of, rows))
        fitting = {shapes for shapes in seen if all(a.is_compatible_with(b) for a, b in zip(stated, shapes))}
        known = fitting if len(fitting) == 1 else self._formed
        if len(known) != 1:
            return False
        (usual,) = known
        odd = [[(a, b) for a, b in zip(self._shapes_of(row), usual) if a != b] for row in rows]
        message = "its shape {} does not fit into a batch of {}."
        iterator.undecided = []
        return self._skip(iterator, rows, [message.format(*map(_shown, zip(*each))) if each else "" for each in odd])

    def _skip(self, iterator: _Iterator, rows: Sequence[Sequence[Any]], problems: Sequence[str]) -> bool:
        skips, form = self._context.skips, self._rows.form
        skips.read(self._level, iterator.windows * len(rows))
        for row, problem in zip(rows, problems):
            if problem:
                origins = self._pipeline.table.origins(form, row[0])
                fault = Fault.of_example(identify(origins, row[1:], "an example of the input"), problem, "batch")
                in_a_row = self._streak.add(skips.budget.read[self._level]) if len(rows) == 1 else 1
                skips.skip(fault, self._site, self._level, tuple(o[:4] for o in origins), in_a_row=in_a_row)
                self._pipeline.drop(form if self._below.is_counted else None, row[0])
        iterator.windows = 0
        iterator.waiting.extendleft(reversed([row for row, problem in zip(rows, problems) if not problem]))
        return True

    def _stop(self, rows: Sequence[Sequence[Any]]) -> None:
        firsts = {self._shapes_of(row): row for row in reversed(rows)}
        origins = {shapes: self._pipeline.table.origins(self._rows.form, row[0]) for shapes, row in firsts.items()}
        names = ["{} has {}".format(identify(origins[key], firsts[key][1:], "one").name, _shown(key)) for key in firsts]
        message = "A batch cannot be formed, and no shape is the usual one: {}. Resize the examples, or pad the batch."
        cause = tf.errors.InvalidArgumentError(None, None, "Cannot batch tensors with different shapes.")
        self._context.errors.stop(DataError(message.format(listed(names, 4))), cause, self._site)


def _shown(shapes: Shapes) -> str:
    return ", ".join(str(list(shape)) for shape in shapes)


def _unlike_padding(padded: Sequence[Any]) -> Callable[[Shapes], str]:
    def problem(shapes: Shapes) -> str:
        for shape, limits in zip(shapes, padded):
            if len(shape) != len(limits) or any(0 <= limit < side for side, limit in zip(shape, limits)):
                return "its shape {} does not fit the padded shape {}.".format(list(shape), limits.tolist())
        return ""

    return problem

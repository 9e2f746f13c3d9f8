"""Forms batches of rows. An example whose shape does not fit is skipped, and its batch-mates go into the next batch.

The rows of a batch are first gathered in a window, which copies nothing. Python sees them only if the batch fails.
"""

import collections
from typing import Any, Callable, Deque, Iterator, List, Sequence, Tuple

import numpy as np

from resilient_train._input.context import Fault
from resilient_train._input.downstream import Downstream
from resilient_train._input.naming import identify
from resilient_train._input.pipeline import Pipeline
from resilient_train._input.provenance import TagForm
from resilient_train._input.rows import Rows
from resilient_train._input.states import States
from resilient_train._ledger.budget import Streak
from resilient_train._text import listed
from resilient_train._tf import tf
from resilient_train._tf.captures import packed, unpacked
from resilient_train._tf.dataset_graph import Node
from resilient_train._tf.functions import Layout, as_results, fits_py_func, py_call
from resilient_train._tf.streams import INDEX, Stream, blanks, int64

_MAX_ITERATORS = 4096

Shapes = Tuple[Tuple[int, ...], ...]


class _Iterator:
    def __init__(self) -> None:
        self.failed: List[List[Any]] = []
        #: The rows that go into the next batch first.
        self.waiting: Deque[Sequence[Any]] = collections.deque()
        self.has_ended = False
        self.windows = 0


class Batcher:
    """For one op that batches ``rows``, which have no placeholders."""

    def __init__(self, pipeline: Pipeline, node: Node, rows: Rows, below: Downstream) -> None:
        self._pipeline, self._context, self._node, self._below = pipeline, pipeline.context, node, below
        self._rows = rows = rows.without_identity() if rows.is_batched else rows
        self._size = node.inputs["batch_size"][0]
        self._level = rows.level + 2
        self._site = pipeline.guard_site(below.without_placeholders())
        self._iterators: States[_Iterator] = States(_MAX_ITERATORS)
        self._streak = Streak()
        self._returned: Deque[Sequence[Any]] = collections.deque()
        pipeline.on_begin.append(self._returned.clear)

    def batches(self, takes_rows_back: bool, may_guard: bool) -> Rows:
        """With ``takes_rows_back``, the result has a ``requeue``."""
        rows = self._rows
        result = rows._replace(form=(rows.form or TagForm())._replace(is_batched=True, is_aligned=True), requeue=None)
        # Where errors are ignored, a window would lose more rows to one than the batch does.
        checks = rows.shapes_may_differ and not (self._below.errors_ignored and rows.may_fail) and not rows.has_datasets
        checks |= "padded_shapes" in self._node.inputs and not self._below.errors_ignored
        if self._below.parent is not None or not may_guard or not (checks or takes_rows_back):
            return result._replace(stream=self._batched(rows.stream), may_fail=rows.may_fail or checks)

        def instance() -> Stream:
            (number,) = py_call(self._open, [], INDEX)
            turns = Stream.generate(self._turns, [number, self._size], Layout([tf.int64], [tf.TensorShape([None])]))
            fresh = rows.stream.then_call(self._end, lambda: [number])
            fillers = Stream.single([*blanks(fresh.layout), tf.constant(False)]).repeat()
            choices = [
                Stream.zip([each, Stream.constant(tf.constant(True))]) for each in (fresh, self._waiting(number))
            ]
            inputs = Stream.choose(turns.unbatch(), [choices[0].then(fillers), choices[1]]).where_last()
            batches = self._checked(inputs, number) if checks else self._batched(inputs)
            return batches.then(self._batched(self._waiting(number)))

        self._context.budget.counted_late.update([self._level] * checks)
        return result._replace(stream=Stream.later(instance), level=self._level, requeue=self._take_back)

    def _batched(self, rows: Stream) -> Stream:
        node, tag = self._node, self._rows.tag
        assert node.layout
        layout = Layout(tag.types, [tf.TensorShape([None]).concatenate(tag.shapes[0])]).then(node.layout)
        padding = {}
        if "padded_shapes" in node.inputs:
            padding["padded_shapes"] = [
                tf.constant([-1] * tag.shapes[0].ndims, tf.int64),
                *node.inputs["padded_shapes"],
            ]
            padding["padding_values"] = [int64(0), *node.inputs["padding_values"]]
        return node.stream([rows], layout, **padding)

    def _checked(self, inputs: Stream, number: Any) -> Stream:
        def keep(*row: Any) -> List[Any]:
            return py_call(self._keep, [number, *map(packed, row)], INDEX)

        def one(*variants: Any) -> Stream:
            rows = inputs.of_window(variants)
            batch = self._batched(rows)

            def unless_mended() -> Stream:
                (fails,) = py_call(
                    self._judge, [number, *self._node.inputs.get("padded_shapes", ())], Layout.scalars(tf.bool)
                )
                return self._batched(rows).only_if(fails)

            rescue = Stream.later(lambda: rows.map(keep).skip_all()._replace(layout=batch.layout))
            return batch.ignore_errors().then(rescue.then(Stream.later(unless_mended))).take(1)

        return inputs.window(self._size, self._node.inputs.get("drop_remainder", [False])[0]).flat_map(one)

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
        iterator, places = self._iterators[number], np.arange(size)
        while not iterator.has_ended:
            iterator.waiting.extend(self._returned.popleft() for _ in range(len(self._returned)))
            iterator.windows += 1
            yield [(places < len(iterator.waiting)).astype(np.int64)]

    def _next_waiting(self, number: int) -> Iterator[List[Any]]:
        waiting = self._iterators[number].waiting
        while waiting or self._returned:
            yield as_results((waiting or self._returned).popleft())

    def _take_back(self, batch: Sequence[Any]) -> None:
        self._returned.extend(zip(*batch))

    def _keep(self, number: int, *row: Any) -> Any:
        self._iterators[number].failed.append([np.array(v) if isinstance(v, np.ndarray) else v for v in row])
        return np.int64(0)

    def _judge(self, number: int, *padded: Any) -> Any:
        """Skips the odd rows of a batch that has failed. Returns true if it is not plain which those are."""
        iterator, static = self._iterators[number], self._rows.values.shapes
        rows, iterator.failed = iterator.failed, []
        seen = [tuple(np.shape(value) for value in row[1:]) for row in rows]
        problem_of = _unlike_padding(padded) if padded else _unlike_others(seen, static, self._rows.values.types)
        problems = [problem_of(shapes) for shapes in seen]
        if not any(problems) or (all(problems) and len(rows) > 1):
            self._describe(rows, seen)
            return np.True_
        self._context.read(self._level, iterator.windows * len(rows))
        for row, problem in zip(rows, problems):
            if problem:
                origins = self._pipeline.origins(self._rows.form, row[0])
                fault = Fault.of_example(identify(origins, row[1:], "an example of the input"), problem, "batch")
                in_a_row = self._streak.add(self._context.budget.read[self._level]) if len(rows) == 1 else 1
                self._context.skip(fault, self._site, self._level, tuple(o[:4] for o in origins), in_a_row=in_a_row)
        iterator.windows = 0
        iterator.waiting.extendleft(reversed([row for row, problem in zip(rows, problems) if not problem]))
        return np.False_

    def _describe(self, rows: Sequence[Sequence[Any]], seen: Sequence[Shapes]) -> None:
        firsts = dict(zip(reversed(seen), reversed(rows)))
        names = [
            "{} has {}".format(
                identify(self._pipeline.origins(self._rows.form, row[0]), row[1:], "one").name, _shown(shapes)
            )
            for shapes, row in firsts.items()
        ]
        message = "A batch cannot be formed, and no shape in it is the usual one, so no example is skipped: {}."
        self._context.ledger.warn_once(message.format(listed(names, 4)))


def _shown(shapes: Shapes) -> str:
    return ", ".join(str(list(shape)) for shape in shapes)


def _unlike_padding(padded: Sequence[Any]) -> Callable[[Shapes], str]:
    def problem(shapes: Shapes) -> str:
        for shape, limits in zip(shapes, padded):
            if len(shape) != len(limits) or any(0 <= limit < side for side, limit in zip(shape, limits)):
                return "its shape {} does not fit the padded shape {}.".format(list(shape), limits.tolist())
        return ""

    return problem


def _unlike_others(seen: Sequence[Shapes], static: Sequence[Any], types: Sequence[Any]) -> Callable[[Shapes], str]:
    """The usual shapes are those of most rows, among the rows that have the shapes that the dataset states."""

    def is_as_stated(shapes: Shapes) -> bool:
        return all(not fits_py_func(t) or stated.is_compatible_with(s) for s, stated, t in zip(shapes, static, types))

    candidates = list(filter(is_as_stated, seen)) or seen
    usual, count = collections.Counter(candidates).most_common(1)[0]

    def problem(shapes: Shapes) -> str:
        odd = [(shape, other) for shape, other in zip(shapes, usual) if shape != other]
        if not odd or 2 * count <= len(candidates):
            return ""
        return "its shape {} does not fit into a batch of {}.".format(*map(_shown, zip(*odd)))

    return problem

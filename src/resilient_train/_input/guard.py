"""Runs the user's functions so that a failure costs one example, and is seen.

Where every error from further up is known to Python, the rows go through in one stream, as in stock TensorFlow. Each
waits in a staging area meanwhile, so that the handler can be given the one that failed.

Elsewhere each row goes alone through ``ignore_errors``, which costs about 0.1 ms more. Errors from further up then
never pass through that op, so they are not swallowed.
"""

from typing import Any, Dict, Iterator, List, Optional, Sequence

import numpy as np

from resilient_train._errors import DataError
from resilient_train._input.bad_examples import BadExampleHandler, EndOfData
from resilient_train._input.crashes import CrashWatch
from resilient_train._input.downstream import Downstream
from resilient_train._input.map_fn import UserFunction, calls_together
from resilient_train._input.pipeline import Pipeline
from resilient_train._input.rerun import ExampleRerunner
from resilient_train._input.rows import Rows
from resilient_train._input.states import States
from resilient_train._tf import tf
from resilient_train._tf.captures import packed, unpacked
from resilient_train._tf.functions import Layout, after, as_results, py_call
from resilient_train._tf.streams import HAS_FAST_PATHS, INDEX, Stage, Stream, blanks, claimed, int64

#: What a staged row is.
_GAP, _EXAMPLE, _END, _MISSING = range(4)
_SERIAL_BITS = 40
_MAX_ITERATORS = 1 << 16


class Guard:
    """Args:
    pipeline: That it is in.
    rows: Its input.
    functions: Are applied one after the other.
    below: What follows.
    """

    def __init__(self, pipeline: Pipeline, rows: Rows, functions: Sequence[UserFunction], below: Downstream) -> None:
        self._pipeline, self._rows, self._functions, self._below = pipeline, rows, functions, below
        self._context = pipeline.context
        self.level = rows.level + 2
        pipeline.learn(guards=pipeline.info.guards + 1)
        name = "{} {}".format(pipeline.info.fingerprint, pipeline.info.guards)
        in_flight = 8 + 5 * sum(function.parallel for function in functions)
        self._crashes = CrashWatch(self._context, name, in_flight * (not rows.is_batched))
        self._rerunner = ExampleRerunner(functions, rows.values, self._crashes.error_for)
        self._handler = BadExampleHandler(self._context, pipeline.guard_site(below), self._rerunner, self.level)
        self._results = rows.tag.then(_results(functions, rows.values))
        #: For each iterator that is at work on one stream: the rows that have been counted, and why it has stopped.
        self._counted: States[int] = States(_MAX_ITERATORS)
        self._outcomes: Dict[int, Optional[BaseException]] = {}
        self._has_ended = False

    @staticmethod
    def can_stream(rows: Rows, functions: Sequence[UserFunction], below: Downstream) -> bool:
        is_blind = rows.may_fail or rows.is_batched or (below.errors_ignored and bool(rows.explainers))
        leaves_rows_staged = below.ends_early and any(function.parallel for function in functions)
        return HAS_FAST_PATHS and not (is_blind or leaves_rows_staged or below.parent is not None)

    def in_one_stream(self, stage: Stage, extra_calls: int) -> Stream:
        """``stage`` is for ``staged_layout``. ``extra_calls`` may be in flight where the user would not notice."""
        self._context.skips.budget.counted_late.add(self.level)
        rows, holds = self._rows, self._rows.has_gaps
        tag_and_values = rows.tag.then(rows.values)

        def marked(kind: int) -> List[Any]:
            return [*blanks(tag_and_values), int64(kind)]

        def put(key: Any, *row: Any) -> List[Any]:
            with tf.control_dependencies([stage.put(key, row)]):
                is_example = tf.Assert(tf.equal(row[-1], _EXAMPLE), ["no example"])
            return after([is_example], [key, *row[:-1]])

        def passed(key: Any, *row: Any) -> List[Any]:
            return after(stage.take(key)[-1:], row) + [tf.constant(True)] * holds

        def settled(first: Any, row: Sequence[Any]) -> List[Any]:
            (goes_on,) = py_call(
                lambda key: key >> _SERIAL_BITS not in self._outcomes, [first], Layout.scalars(tf.bool)
            )
            return after([tf.Assert(goes_on, ["ended"])], row)

        def instance() -> Stream:
            first = py_call(self._open, [], INDEX)[0]

            def substitute(serial: Any) -> Stream:
                with tf.control_dependencies([stage.put(first + serial, marked(_MISSING))]):
                    *row, kind = stage.take(first + serial)
                outcome = self.or_gap(self._rescue(first + serial, kind, row, tf.not_equal(kind, _GAP)), row[0])
                return outcome.map(lambda *row: settled(first, [*row[: None if holds else -1], row[-1] | holds]))

            if holds:
                inputs = rows.stream.map_in_place(lambda *row: [*row[:-1], int64(row[-1])])
            else:
                inputs = Stream.zip([rows.stream, Stream.constant(int64(_EXAMPLE))])
            stream = Stream.zip(
                [Stream.numbers(first, 1 << _SERIAL_BITS), inputs.then(Stream.single(marked(_END)))]
            ).map_in_place(put)
            stream = self._watched(stream, 2)
            for function in self._functions:
                has_extra = function.parallel > 1 and extra_calls > function.parallel
                if has_extra and function.has_python:
                    limited = function.with_python_limited()
                    function, has_extra = limited or function, limited is not None
                calls = max(function.parallel, min(4 * function.parallel, extra_calls) * has_extra)
                stream = function.on(stream, 2, calls)
            return stream.with_substitutes(passed, substitute).then(Stream.later(lambda: self._closing(first, holds)))

        return self._after_trials(Stream.later(instance))

    @staticmethod
    def staged_layout(rows: Rows) -> Layout:
        return rows.tag.then(rows.values).then(INDEX)

    def one_by_one(self) -> Stream:
        rows, holds = self._rows, self._rows.has_gaps

        def admitted(*row: Any) -> List[Any]:
            size = tf.shape(row[0], out_type=tf.int64)[0] if rows.is_batched else int64(-1)
            return [*py_call(self._admit, [size], INDEX), *row]

        width = len(rows.stream.layout.types)

        def settled(result: Stream, serial: Any, row: Sequence[Any]) -> Stream:
            inputs, is_example = row[: -1 if holds else None], row[-1] if holds else True
            result = result.then(self._rescue(serial, int64(_EXAMPLE), inputs, is_example, alone=True)).take(1)
            return self.or_gap(result, row[0]) if holds else result

        def attempt(row: Sequence[Any]) -> Stream:
            return self._attempt(row[:-1]).only_if(row[-1]) if holds else self._attempt(row)

        def beside_input(serial: Any, *row: Any) -> Stream:
            return Stream.zip([Stream.single([serial, *row]), self.or_gap(attempt(row), row[0])])

        def settled_later(serial: Any, *both: Any) -> Stream:
            return settled(Stream.single(both[width:-1]).only_if(both[-1]), serial, both[:width])

        calls = calls_together(self._functions)
        # A slow example holds up those behind it. Spare places hide that, but the user's Python would see the calls.
        has_extra = calls > 1 and not (self._below.ends_early or any(f.has_python for f in self._functions))
        inputs = rows.stream
        if any(function.ends_on_stop for function in self._functions):
            inputs = inputs.then_call(lambda: setattr(self, "_has_ended", False))
        inputs = inputs.map(admitted)
        if calls and self._below.ends_early:  # A fault is not looked into before its example is asked for.
            return self._after_trials(inputs.flat_map(beside_input, calls).flat_map(settled_later))
        results = inputs.flat_map(lambda serial, *row: settled(attempt(row), serial, row), calls * (1 + has_extra))
        return self._after_trials(results.prefetch(1) if calls else results)

    def _watched(self, stream: Stream, carried: int) -> Stream:
        """Notes each example, and fails on one that is known to crash the process."""

        def admitted(*row: Any) -> List[Any]:
            values = [packed(tensor) for tensor in row[carried:]]
            (is_safe,) = py_call(
                lambda *element: np.bool_(self._crashes.admit(element)), values, Layout.scalars(tf.bool)
            )
            return after([tf.Assert(is_safe, ["crashes"])], row)

        return stream.map(admitted) if self._crashes.is_needed else stream

    def _after_trials(self, stream: Stream) -> Stream:
        def try_suspects(*captured: Any) -> None:
            self._crashes.try_suspects(lambda element: self._rerunner.error_for([*element, *captured]))

        if not self._crashes.is_needed:
            return stream
        return Stream.calling(try_suspects, self._rerunner.captures.exported, stream.layout).then(stream)

    def _attempt(self, row: Sequence[Any], unseeded: bool = False) -> Stream:
        stream = self._watched(Stream.single(row), 1)
        for function in self._functions:
            stream = function.on(stream, 1, unseeded=unseeded)
        return stream.ignore_errors()

    def _rescue(self, serial: Any, kind: Any, row: Sequence[Any], is_wanted: Any, alone: bool = False) -> Stream:
        """The result of a further try, if the handler asks for one and it works."""
        types = self._rows.tag.then(self._rows.values).types

        def tries() -> Stream:
            arguments = [row[0], *self._rerunner.arguments(row[1:])]
            layout = Layout([tensor.dtype for tensor in arguments[: len(row)]], [tf.TensorShape(None)] * len(row))
            verdicts = Stream.generate(self._alone if alone else self._in_stream, [serial, kind, *arguments], layout)
            return verdicts.flat_map(lambda *values: self._attempt(list(map(unpacked, values, types)), unseeded=True))

        return Stream.later(tries, is_wanted)._replace(layout=self._results)

    @staticmethod
    def or_gap(result: Stream, tag: Any) -> Stream:
        """One row that ends in true, or else a gap."""
        gap = [claimed(tag, result.layout.shapes[0]), *blanks(result.layout.part(1)), tf.constant(False)]
        found = Stream.zip([result, Stream.single([tf.constant(True)])])
        return found.then(Stream.single(gap)).take(1)

    def _closing(self, first: Any, holds: bool) -> Stream:
        """Nothing, or the error that has ended the stream."""
        is_unexplained = py_call(self._close, [first], INDEX)[0]
        layout = self._results.then(Layout.scalars(*[tf.bool] * holds))
        # A table that is not initialised fails here, with TensorFlow's own error, as it has before the handler's call.
        return Stream.calling(self._unexplained, self._rerunner.captures.exported, layout).only_if(is_unexplained)

    def _open(self) -> Any:
        self._context.errors.check()
        number = self._counted.add(0)
        return np.int64(number % (1 << 62 - _SERIAL_BITS) << _SERIAL_BITS)

    def _in_stream(self, key: int, kind: int, tag: Any, *values: Any) -> Iterator[List[Any]]:
        number, count = divmod(int(key), 1 << _SERIAL_BITS)
        count += kind == _EXAMPLE
        serial = self._handler.admit(count - self._counted.get(number, 0))
        self._counted[number] = count
        try:
            if kind == _END:
                raise EndOfData()
            if kind == _MISSING:
                errors = (explain() for explain in self._rows.explainers)
                raise next(filter(None, errors), None) or self._context.errors.last_stop or EndOfData(_MISSING)
            yield from self._verdicts(serial, tag, values)
        except Exception as error:
            self._outcomes[number] = error

    def _close(self, first: int) -> Any:
        self._counted.pop(first >> _SERIAL_BITS, None)
        outcome = self._outcomes.pop(first >> _SERIAL_BITS, None)
        if outcome is not None and not isinstance(outcome, EndOfData):
            self._context.errors.stop(outcome, site=self._handler.site)
        return np.int64(outcome is None or bool(outcome.args))

    def _unexplained(self, *_: Any) -> None:
        message = "An op of the input has failed, and not again when it was run alone."
        self._context.errors.stop(tf.errors.AbortedError(None, None, message), site=self._handler.site)

    def _admit(self, batch_size: int) -> Any:
        """It stops once after a ``py_func`` has: only a map takes ``StopIteration`` for the end."""
        if self._has_ended:
            self._has_ended = False
            raise StopIteration
        if self._below.errors_ignored and self._context.errors.failure:
            raise StopIteration
        return np.int64(self._handler.admit(1, None if batch_size < 0 else batch_size))

    def _alone(self, serial: int, _: int, tag: Any, *values: Any) -> Iterator[List[Any]]:
        try:
            yield from self._verdicts(int(serial), tag, values)
        except EndOfData:
            self._has_ended = True

    def _verdicts(self, serial: int, tag: Any, values: Sequence[Any]) -> Iterator[List[Any]]:
        """Yields the rows to try."""
        row, form = [tag, *self._rerunner.element_of(values)], self._rows.form
        if not (form and form.is_batched):
            for _ in self._handler.verdicts(serial, self._pipeline.table.origins(form, tag), values):
                yield as_results(row)
            self._drop(tag)
            return
        can_split = form.is_aligned and all(np.shape(value)[:1] == (len(tag),) for value in row)
        origins_of = (lambda index: self._pipeline.table.origins(form, tag[index])) if can_split else None
        requeue, can_shorten = self._rows.requeue, _has_free_length(self._rows.values)
        shortens = can_shorten and not (requeue and self._pipeline.info.is_endless)
        verdicts = self._handler.batch_verdicts(serial, len(tag), origins_of, values, shortens or requeue is not None)
        while True:
            try:
                next(verdicts)
            except StopIteration as end:
                valid = [value[end.value] for value in row] if end.value else None
                self._drop(np.delete(tag, end.value, 0))
                break
            yield as_results(row)
        if valid and shortens:
            yield valid
            raise DataError(
                "A function of the input cannot take the batch that is left when a bad example is skipped. Batch with "
                "drop_remainder=True, or have the function take single examples."
            )
        elif valid and requeue:
            requeue(valid)

    def _drop(self, tags: Any) -> None:
        if self._below.is_counted:
            self._pipeline.drop(self._rows.form, tags)


def _results(functions: Sequence[UserFunction], inputs: Layout) -> Layout:
    for function in functions:
        inputs = inputs.then(function.results) if function.keeps_input else function.results
    return inputs


def _has_free_length(layout: Layout) -> bool:
    return all(shape.ndims != 0 and (shape.ndims is None or shape.as_list()[0] is None) for shape in layout.shapes)

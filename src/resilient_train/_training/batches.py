"""The batch of a step that has failed, as rows that can be left out, and filled up from the next batch."""

import collections
import contextlib
from typing import Any, Callable, Deque, Dict, List, NamedTuple, Optional, Sequence, Tuple

import numpy as np

from resilient_train._checkpoints.weights import is_finite
from resilient_train._input.naming import NamedExample, identify
from resilient_train._input.pipeline import Pipeline
from resilient_train._input.source_table import Place
from resilient_train._text import printable
from resilient_train._tf import tf
from resilient_train._tf.columns import DENSE, Column
from resilient_train._tf.run_calls import RunCall
from resilient_train._training.plans import StepInput


class Row(NamedTuple):
    #: For each column, a list of arrays. None for a column that has no rows.
    values: List[Any]
    #: None if they are not known.
    tags: Any
    #: Its place in the batch that it came in.
    number: int


class Waiting:
    """The rows of one input that are left over from filling a batch up. They come first in the next."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.rows: Deque[Row] = collections.deque()
        #: How many have been left out. As many may come from a remainder that the input drops.
        self.owed = 0


class Batch:
    """What one input op has given, or what one placeholder was fed.

    Args:
        origin: The op, or the fed tensor.
        columns: Its features.
        names: One for each.
        pipeline: That its examples come from, if that is known.
        is_batched: Whether the first axis is known to count examples.
    """

    def __init__(
        self, origin: Any, columns: List[Column], names: List[str], pipeline: Optional[Pipeline], is_batched: bool
    ) -> None:
        self.origin, self.columns, self.names = origin, columns, names
        self.pipeline, self.is_batched = pipeline, is_batched
        self.input: Optional[StepInput] = None
        #: Whether no buffer lies between the pipeline and the op.
        self.is_direct = True
        #: For an element of no known batch: whether the model takes a tensor of that shape for one example.
        self.is_one_example: Callable[[Any, Tuple[int, ...]], bool] = lambda tensor, shape: True
        #: The pipeline whose elements have turned out to be batches. Its tags and its counts are not those of rows.
        self.batched_by_source: Optional[Pipeline] = None
        self.rows: List[Row] = []
        self._whole: List[List[Any]] = []
        self._tags_of_whole: Any = None

    @classmethod
    def of_input(cls, given: StepInput, pipeline: Optional[Pipeline]) -> "Batch":
        known = given.queued.feature_names if given.queued else pipeline.info.feature_names if pipeline else ()
        names = [known[at] if at < len(known) and known[at] else str(at) for at, _ in given.columns]
        form = pipeline.info.form if pipeline else None
        is_batched = form.is_batched if form else given.op.type.startswith(("QueueDequeueMany", "QueueDequeueUpTo"))
        batch = cls(given.op, [column for _, column in given.columns], names, pipeline, is_batched)
        batch.input = given
        return batch

    def split(self, flat: Sequence[Any], tags: Any) -> List[Row]:
        """``flat`` has a value for each tensor of the columns."""
        rest = (np.array(value, object) if isinstance(value, bytes) else np.asarray(value) for value in flat)
        values = self._whole = [[next(rest) for _ in column.tensors] for column in self.columns]
        lengths = [column.length(each) for column, each in zip(self.columns, values)]
        if not self.is_batched and self._has_rows(lengths):
            self.take_as_batch()
        if not self.is_batched:
            return [Row(list(values), tags, 0)]
        if self.batched_by_source:
            self._tags_of_whole, tags = tags, None
        count = len(tags) if tags is not None and len(tags) in lengths else next(filter(None, lengths), 0)
        parts = [c.rows(v) if n == count else [None] * count for c, v, n in zip(self.columns, values, lengths)]
        has_tags = tags is not None and len(tags) == count
        return [Row(list(row), tags[at] if has_tags else None, at) for at, row in enumerate(zip(*parts))]

    def take_as_batch(self) -> None:
        self.is_batched, self.batched_by_source, self.pipeline = True, self.pipeline, None

    @property
    def has_known_rows(self) -> bool:
        """Whether an op of the input has made its first axis, and no function can have turned it since."""
        form = self.pipeline and self.pipeline.info.form
        return bool(
            self.input
            and not self.batched_by_source
            and (form.is_aligned if form else self.origin.type.startswith("QueueDequeue"))
        )

    def _has_rows(self, lengths: List[Optional[int]]) -> bool:
        """As what a generator of whole batches yields."""
        if len(set(lengths) - {None}) != 1 or 1 in lengths:
            return False
        return not any(
            self.is_one_example(column.tensors[0], values[0].shape)
            for column, values in zip(self.columns, self._whole)
            if column.kind == DENSE
        )

    def feeds(self, chosen: Sequence[int]) -> Dict[Any, Any]:
        rows = [self.rows[at] for at in chosen]
        feeds: Dict[Any, Any] = {}
        for at, column in enumerate(self.columns):
            parts = [row.values[at] for row in rows]
            values = self._whole[at] if parts[0] is None else column.joined(parts) if self.is_batched else parts[0]
            feeds.update(zip(column.tensors, values))
        if self.input and self.input.queued:
            tags = np.array([row.tags for row in rows]) if self.is_batched else rows[0].tags
            feeds[self.input.queued.tags] = self._tags_of_whole if self.batched_by_source else tags
        return feeds

    def takes(self, count: int) -> bool:
        """Whether the static shapes allow a batch of that many rows."""
        shapes = [column.tensors[0].shape for column in self.columns if column.kind == DENSE]
        return not any(shape.ndims and shape.as_list()[0] == len(self.rows) != count for shape in shapes)

    def not_finite_in(self, row: Row) -> List[str]:
        return [name for name, values in zip(self.names, row.values) if values and not all(map(is_finite, values))]

    def places(self, row: Row) -> List[Place]:
        return (
            self.pipeline.table.places(self.pipeline.info.form, row.tags)
            if self.pipeline and row.tags is not None
            else []
        )

    def identify(self, row: Row, step: int) -> NamedExample:
        origins = [source.origin(index)._replace(part=part) for source, index, part in self.places(row)]
        fed = "" if self.input else " fed to " + printable(self.origin.name.partition(":")[0])
        fallback = "row {} of the batch{} in step {:,}".format(row.number, fed, step)
        arrays = [array for values in row.values for array in values or ()]
        element = [array.item() if array.dtype == object and array.size == 1 else array for array in arrays]
        example = identify(origins, element, fallback)
        form = self.pipeline and self.pipeline.info.form
        if origins and (fed or (form and not form.is_aligned)):
            hedge = "" if fed else ", if the input's function of whole batches keeps their order"
            example = example._replace(name="{} ({}{})".format(example.name, fallback, hedge))
        return example

    def take_next(self, call: RunCall) -> List[Row]:
        """From the input. Raises ``OutOfRangeError`` at its end."""
        assert self.input
        values = call.run(self.input.tensors, call.feeds)
        if self.input.queued:
            return self.split(values[:-1], values[-1])
        recent = self.pipeline.batches.recent if self.pipeline and self.is_direct else ()
        return self.split(values, recent[-1] if recent else None)

    def fill(self, call: RunCall, waiting: Waiting) -> bool:
        """Adds rows until the batch has its size. False if they do not go together."""
        pipeline, form = self.pipeline, self.pipeline.info.form if self.pipeline else None
        if self.batched_by_source:
            progress = self.batched_by_source.progress
            progress.why_unknown = progress.why_unknown or "a batch that its source gave was filled up from the next"
        while len(self.rows) < waiting.size:
            try:
                waiting.rows.extend(() if waiting.rows else self._fresh(call))
            except tf.errors.OutOfRangeError:
                waiting.rows.extend(self._remainder(call, waiting, has_ended=True))
                if len(self.rows) + len(waiting.rows) < waiting.size:
                    waiting.rows.clear()
                    raise
            self.rows.append(waiting.rows.popleft())
            if pipeline and self.rows[-1].tags is not None:
                pipeline.progress.add(form, self.rows[-1].tags)
        waiting.rows.extend(self._remainder(call, waiting, has_ended=False))
        dense = [at for at, column in enumerate(self.columns) if column.kind == DENSE]
        if any(value is None for row in self.rows for value in row.values):
            return False
        is_even = all(len({row.values[at][0].shape for row in self.rows}) == 1 for at in dense)
        return is_even or bool(pipeline and pipeline.info.pads)

    def _fresh(self, call: RunCall) -> List[Row]:
        rows = self.take_next(call)
        if self.pipeline and rows and rows[0].tags is not None:
            self.pipeline.progress.take_back(np.array([row.tags for row in rows]) if self.is_batched else rows[0].tags)
        return rows

    @property
    def _is_repeated(self) -> bool:
        """Then no end says when the remainder is due, and it comes as soon as it has been read."""
        return bool(self.pipeline and any("Repeat" in kind for kind in self.pipeline.info.kinds))

    def _remainder(self, call: RunCall, waiting: Waiting, has_ended: bool) -> List[Row]:
        """Without the bad examples, these would have moved up into the last batch."""
        queued, batches, rows = self.input and self.input.queued, self.pipeline and self.pipeline.batches, []
        is_plain = self.is_batched and self.input and len(self.input.op.outputs) == len(self.columns)
        if not (is_plain and waiting.owed and all(column.kind == DENSE for column in self.columns)):
            return []
        if queued and queued.remainder and has_ended:
            with contextlib.suppress(tf.errors.OutOfRangeError):
                *values, tags = call.run(queued.remainder, {})
                rows = self.split(values, tags)
        elif batches and batches.remainder and not queued and (has_ended or self._is_repeated):
            (tags, *values), batches.remainder = batches.remainder, None
            rows = self.split(values, tags)
        rows = rows[: waiting.owed]
        waiting.owed -= len(rows)
        return rows

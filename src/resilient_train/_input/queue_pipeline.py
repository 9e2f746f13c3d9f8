"""Gives the examples in a finished graph's queues their identity.

Queues that are joined by their runners make one pipeline. It is changed only if all of it is understood.
"""

import contextlib
import os
from typing import Any, Dict, List, Optional, Set, Tuple

from resilient_train._input import queue_sources
from resilient_train._input.context import GraphInputs, QueuedBatch
from resilient_train._input.guarded_enqueue import Tagging
from resilient_train._input.halves import Halves
from resilient_train._input.map_fn import ROW_WISE
from resilient_train._input.pipeline import Pipeline
from resilient_train._input.pipeline_info import PipelineInfo
from resilient_train._input.provenance import UNKNOWN, TagForm
from resilient_train._input.queue_reader import direct_read
from resilient_train._input.queue_runner import TaggedEnqueue, in_place_of, is_guarded
from resilient_train._input.queue_sources import Dequeued, Fed, Iterated, KeyedRead, Produced, QueueSource
from resilient_train._input.rows import tags_for_rows
from resilient_train._ledger import content_key
from resilient_train._text import describe_error
from resilient_train._tf import graphs, queues, tagged_queues, tf
from resilient_train._tf.attached import attach, attached, attached_or_new
from resilient_train._tf.dataset_graph import seeds_of
from resilient_train._tf.feed_points import add_placeholders
from resilient_train._tf.functions import py_call
from resilient_train._tf.input_edges import await_values
from resilient_train._tf.streams import INDEX
from resilient_train._tf.tagged_queues import Queue, TaggedQueue, takes_many

#: The tags of one element: how to read them, and their static shape.
_Tags = Tuple[TagForm, Any]


class _NotUnderstood(Exception):
    pass


class _Tagged(List[TaggedQueue]):
    """The queues of a graph that have been replaced."""

    #: Of the graph, when it was last looked at.
    version = 0


def tag_queues(context: GraphInputs, graph: Any, is_new_session: bool = False) -> None:
    """Before a run. TensorFlow ignores a change to an op that a session has seen, so this is done once."""
    await_values(graph)
    done, runners = attached(graph, _Tagged), graph.get_collection(tf.GraphKeys.QUEUE_RUNNERS)
    if done is not None:
        with graphs.unfinalized(graph) if done and done.version != graph.version else contextlib.ExitStack():
            for tagged in done if done.version != graph.version else ():
                tagged.take_over_later_uses()
        done.version = graph.version
        return
    if not runners:
        return
    done = attached_or_new(graph, _Tagged)
    is_late = not is_new_session and any(graphs.has_been_run(runner.queue.queue_ref.op) for runner in runners)
    if is_late or not all(map(is_guarded, runners)):
        return
    runner_of = {op: runner for runner in runners for op in runner.enqueue_ops}
    if not all(isinstance(op, tf.Operation) for op in runner_of):
        return
    halves = {op: Halves.of(op) for op in runner_of}
    with graphs.unfinalized(graph), graph.as_default():
        for joined in _joined(halves):
            try:
                plan = _Plan(context, joined, runner_of, halves)
                plan.add_ops()
            except _NotUnderstood:
                continue
            except (AttributeError, KeyError, TypeError, ValueError, tf.errors.OpError) as error:
                message = "The queue of {} has a form that is not understood, so its examples have no identity. {}"
                context.ledger.warn_once(message.format(joined[0].name, describe_error(error)))
                continue
            done += plan.take_over()
        for op, each in halves.items():
            if each.input_ops and each.has_work and not each.why_not_cut():
                tagging = attached(in_place_of(op), Tagging)
                taken = [tensor for input_op in each.input_ops for tensor in input_op.outputs]
                add_placeholders(in_place_of(op), taken + each.run_first() + ([tagging.tags] if tagging else []))


def _joined(halves: Dict[Any, Halves]) -> List[List[Any]]:
    """The ops of the runners, in groups that share no queue and no iterator."""
    groups: List[Tuple[Set[Any], List[Any]]] = []
    for op, each in halves.items():
        uses = [
            use
            for use in each.input_ops + each.ops
            if use.type.startswith(("QueueEnqueue", "QueueDequeue", "Iterator"))
        ]
        resources, ops = {use.inputs[0].op for use in uses if len(use.inputs)}, [op]
        for group in [group for group in groups if group[0] & resources]:
            groups.remove(group)
            resources, ops = resources | group[0], group[1] + ops
        groups.append((resources, ops))
    return [ops for _, ops in groups]


class _Plan:
    """It changes nothing that the graph does, until ``take_over`` is called."""

    def __init__(
        self, context: GraphInputs, ops: List[Any], runner_of: Dict[Any, Any], halves: Dict[Any, Halves]
    ) -> None:
        self._context, self._runner_of, self._halves, self._ops = context, runner_of, halves, ops
        #: Each queue comes after those that fill it.
        self._queues: Dict[Any, Tuple[Queue, _Tags]] = {}
        self._sources: Dict[Any, QueueSource] = {}
        self._visited: List[Any] = []
        self._tagged: List[TaggedQueue] = []
        self._new_by_old: Dict[Any, Any] = {}
        self._batches: Dict[Any, QueuedBatch] = {}
        for op in ops:
            _require(op.type.startswith("QueueEnqueue"))
            self._tags_in(op.inputs[0].op)
        inner = {input_op for op in ops for input_op in halves[op].input_ops}
        self._final = [
            op for queue, _ in self._queues.values() if inner.isdisjoint(queue.dequeues) for op in queue.dequeues
        ]
        forms = {self._tags_from(op)[0] for op in self._final}
        self._first = [source for source in self._sources.values() if not isinstance(source, Dequeued)]
        self._iterated = {source.pipeline for source in self._first if isinstance(source, Iterated)}
        _require(len(forms) == 1 and len(self._iterated) <= all(isinstance(each, Iterated) for each in self._first))
        (self._form,) = forms

    def _tags_in(self, op: Any) -> _Tags:
        if op not in self._queues:
            queue = Queue.of(op, self._ops)
            _require(queue and op not in self._visited)
            assert queue
            self._visited.append(op)
            tags = [self._tags_into(enqueue, queue) for enqueue in queue.enqueues]
            _require(len({(form, str(shape)) for form, shape in tags}) == 1 and queue.can_hold(tags[0][1]))
            self._queues[op] = queue, tags[0]
        return self._queues[op][1]

    def _tags_from(self, dequeue: Any) -> _Tags:
        form, shape = self._tags_in(dequeue.inputs[0].op)
        if not takes_many(dequeue):
            return form, shape
        _require(not form.is_batched)
        return form._replace(is_batched=True), tf.TensorShape([tagged_queues.batch_length(dequeue)]).concatenate(shape)

    def _tags_into(self, enqueue: Any, queue: Queue) -> _Tags:
        source = self._sources[enqueue] = self._source_of(enqueue, queue)
        form = source.form
        if form.is_batched and not {op.type for op in self._halves[enqueue].on_examples()} <= ROW_WISE:
            form = form._replace(is_aligned=False)
        if not takes_many(enqueue):
            return form, source.tag_shape
        _require(form.is_batched and form.is_aligned)
        return form._replace(is_batched=False), source.tag_shape[1:]

    def _source_of(self, enqueue: Any, queue: Queue) -> QueueSource:
        halves, runner = self._halves[enqueue], self._runner_of[enqueue]
        found: Optional[QueueSource] = None
        if queues.is_feeding(runner):
            feed = queues.ArrayFeed.of(runner, enqueue)
            found = Fed(enqueue, feed) if feed else None
        elif not halves.input_ops:
            found = Produced.of(enqueue, queue.dequeues)
        elif len(halves.input_ops) == 1 and not halves.why_not_cut():
            found = self._source_behind(halves.input_ops[0])
        _require(found)
        assert found
        return found

    def _source_behind(self, input_op: Any) -> Optional[QueueSource]:
        if input_op.type.startswith("QueueDequeue"):
            return Dequeued(input_op, *self._tags_from(input_op))
        if direct_read(self._context, input_op):
            return queue_sources.RecordsRead(self._context, input_op)
        if input_op.type.startswith("ReaderRead"):
            return KeyedRead(input_op) if input_op.inputs[0].op.type in KeyedRead.READERS else None
        is_iterated = input_op.type in ("IteratorGetNext", "IteratorGetNextSync")
        pipeline = self._context.pipeline_at(input_op.inputs[0].op) if is_iterated else None
        others = [op for op in input_op.inputs[0].consumers() if graphs.is_input_op(op)] if pipeline else []
        is_only_use = all(any(op in self._halves[each].input_ops for each in self._ops) for op in others)
        return Iterated(input_op, pipeline) if pipeline and pipeline.info.form and is_only_use else None

    def add_ops(self) -> None:
        self._info = self._info_of_queues()
        pipeline = self._pipeline = next(iter(self._iterated), None) or Pipeline(self._context, self._info)
        shared: Dict[Any, Any] = {}
        for source in self._sources.values():
            source.join(pipeline, shared)
        outputs: Dict[Any, List[Any]] = {}
        for queue, (_, tag_shape) in self._queues.values():
            tagged = TaggedQueue(queue, tag_shape)
            self._tagged.append(tagged)
            for old in queue.enqueues:
                self._new_by_old[old] = self._enqueue(tagged, old, outputs, pipeline)
            for old in queue.dequeues:
                new = outputs[old] = tagged.dequeue(old)
                tagged.pass_on(old, new, self._deliver(queue, tagged, old, new) if old in self._final else [])

    def take_over(self) -> List[TaggedQueue]:
        for tagged in self._tagged:
            tagged.take_over()
        for old, new in self._new_by_old.items():
            attach(old, TaggedEnqueue, TaggedEnqueue(new))
        for input_op, batch in self._batches.items():
            attach(input_op, QueuedBatch, batch)
        if not self._iterated:
            self._context.pipelines.append(self._pipeline)
        info = self._pipeline.info
        is_deterministic = info.is_deterministic and self._info.is_deterministic
        self._pipeline.learn(
            is_queued=True,
            form=self._form,
            is_deterministic=is_deterministic,
            needs_replay=is_deterministic and (info.needs_replay or self._info.has_draws),
            keeps_passes_apart=info.keeps_passes_apart and self._info.keeps_passes_apart,
            pads=any(queue.op.type.startswith("Padding") for queue, _ in self._queues.values()),
        )
        return self._tagged

    def _info_of_queues(self) -> PipelineInfo:
        stages = [queue for queue, _ in self._queues.values()]
        ordering = graphs.ops_before([op for source in self._first for op in source.ordering])
        shuffles = [op for op in ordering if op.type.startswith("RandomShuffle")]
        feeds = [source.feed for source in self._first if isinstance(source, Fed)]
        threads = sum(len(runner.enqueue_ops) for runner in {self._runner_of[op] for op in self._ops})
        is_deterministic = threads == len(stages) and not any(queue.shuffles for queue in stages)
        keeps_order = is_deterministic
        is_deterministic &= all(op.type == "RandomShuffle" and seeds_of(op.node_def) for op in shuffles)
        work = [op for each in self._ops if self._halves[each].input_ops for op in self._halves[each].ops]
        has_draws = any(seeds_of(op.node_def) for op in work)
        is_endless = all(feed.is_endless for feed in feeds) and not any("CountUpTo" in op.type for op in ordering)
        parts = [queue.op.type for queue in stages] + sorted({path for source in self._first for path in source.files})
        return PipelineInfo(
            content_key(*map(os.fsencode, parts)),
            kinds=frozenset(),
            has_functions=True,
            is_deterministic=is_deterministic,
            has_draws=has_draws,
            shared_seeds=frozenset(),
            is_endless=is_endless,
            may_start_late=is_endless and not (is_deterministic and shuffles),
            keeps_passes_apart=keeps_order,
        )

    def _enqueue(self, tagged: TaggedQueue, old: Any, outputs: Dict[Any, List[Any]], pipeline: Pipeline) -> Any:
        source, halves = self._sources[old], self._halves[old]
        values = list(old.inputs)[1:] if halves.input_ops else source.tensors
        with tagged_queues.beside(old):
            if isinstance(source, Dequeued):
                source.tagged = outputs[halves.input_ops[0]]
                tags = source.tagged[-1]
            else:
                tags = tf.placeholder_with_default(_unknown(source.tag_shape), None)
            fitted = (
                tags_for_rows(tags, values[0]) if takes_many(old) and halves.input_ops and halves.has_work else tags
            )
        if isinstance(source, Dequeued) and not halves.has_work:  # The runner's op stays whole, and copies nothing.
            new_by_name = {tensor.name: new for tensor, new in zip(source.tensors, source.tagged)}
            values = [new_by_name.get(value.name, value) for value in values]
        new = tagged.enqueue(old, values, fitted, pipeline.marker)
        attach(new, Tagging, Tagging(source, tags, halves))
        return new

    def _deliver(self, queue: Queue, tagged: TaggedQueue, old: Any, new: List[Any]) -> List[Any]:
        """The op that tells the pipeline of a batch."""
        feeds = [each.feed.names for each in map(self._sources.get, queue.enqueues) if isinstance(each, Fed)]
        names = feeds[0] if feeds else getattr(self._runner_of[queue.enqueues[0]].queue, "names", None)
        names = list(names or map(str, range(len(old.outputs))))
        self._batches[old] = QueuedBatch(self._pipeline, new[-1], names, tagged.remainder(old))
        with tagged_queues.beside(old), tf.device(None), tf.device("/cpu:0"):
            return [py_call(self._pipeline.count, new[-1:], INDEX)[0].op]


def _require(condition: Any) -> None:
    if not condition:
        raise _NotUnderstood()


def _unknown(shape: Any) -> Any:
    return tf.constant(UNKNOWN, tf.int64, [1 if size is None else size for size in shape.as_list()])

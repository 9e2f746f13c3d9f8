"""Replaces a queue in a finished graph with one that has a further component, for tags.

The old ops keep their names, and can still be fetched and fed: each old dequeue reads a small queue of its own, which
the new dequeue fills in the same run.
"""

import contextlib
from typing import Any, Dict, Iterator, List, NamedTuple, Optional, Sequence, Tuple

from resilient_train._tf.core import constant_value, internal, tf
from resilient_train._tf.function_defs import OWN
from resilient_train._tf.graphs import awaiting, in_control_flow
from resilient_train._tf.stock_graph import change_control_inputs, change_input

_QUEUES = ("FIFOQueueV2", "PaddingFIFOQueueV2", "RandomShuffleQueueV2")
_ENQUEUES = ("QueueEnqueueV2", "QueueEnqueueManyV2")
_DEQUEUES = ("QueueDequeueV2", "QueueDequeueManyV2", "QueueDequeueUpToV2")
_OTHERS = ("QueueCloseV2", "QueueSizeV2", "QueueIsClosedV2")


class Queue(NamedTuple):
    """One that only queue runners fill, and of which each use is understood."""

    op: Any
    enqueues: List[Any]
    dequeues: List[Any]

    @classmethod
    def of(cls, op: Any, runner_ops: Sequence[Any]) -> Optional["Queue"]:
        if op.type not in _QUEUES or op.get_attr("shared_name"):
            return None
        uses = sorted(set(op.outputs[0].consumers()), key=lambda use: use.name)
        enqueues, dequeues = ([use for use in uses if use.type in kinds] for kinds in (_ENQUEUES, _DEQUEUES))
        is_plain = all(use.type in _ENQUEUES + _DEQUEUES + _OTHERS and not in_control_flow(use) for use in uses)
        is_owned = all(use in runner_ops for use in enqueues)
        return cls(op, enqueues, dequeues) if is_plain and is_owned and enqueues and dequeues else None

    @property
    def shuffles(self) -> int:
        """Its capacity, if it gives its elements in a random order."""
        return abs(self.op.get_attr("capacity")) * self.op.type.startswith("RandomShuffle")

    def can_hold(self, shape: Any) -> bool:
        return shape.is_fully_defined() or self.op.type.startswith("Padding") or not self.op.get_attr("shapes")


def takes_many(op: Any) -> bool:
    """Whether an op enqueues, dequeues or reads several elements as one."""
    return "Many" in op.type or "UpTo" in op.type


def batch_length(dequeue: Any) -> Optional[int]:
    count = constant_value(dequeue.inputs[1]) if "Many" in dequeue.type else None
    return None if count is None else int(count)


def shape_of(tensor: Any) -> Any:
    """Also where it is fed with another shape than its static one."""
    return internal("ops.gen_array_ops").shape(tensor)


def length_of(tensor: Any) -> Any:
    return shape_of(tensor)[0]


@contextlib.contextmanager
def beside(op: Any) -> Iterator[None]:
    """For new ops, whatever scopes the caller is in."""
    with op.graph.as_default(), tf.control_dependencies(None), tf.name_scope(None), tf.device(None):
        with tf.device(op.device):
            yield


def reset_of(reader: Any) -> Any:
    """The op that has a stock reader give up its file."""
    return _create(reader, "ReaderResetV2", reader.outputs, [], {})


class TaggedQueue:
    """The old ops stay as they are until ``take_over`` is called."""

    def __init__(self, queue: Queue, tag_shape: Any) -> None:
        self._old = old = queue.op
        self._tag_shape = tag_shape
        attrs = _attrs(old, "component_types")
        if attrs["shapes"].list.shape:
            attrs["shapes"].list.shape.extend([tag_shape.as_proto()])
        self._handle = _create(old, old.type, [], [tf.resource], attrs).outputs[0]
        #: For old ops: which input is to become which tensor, and which op they are to wait for.
        self._inputs = [(use, 0, self._handle) for use in old.outputs[0].consumers() if use.type in _OTHERS]
        self._waits: List[Tuple[Any, Any]] = []
        self._known = set(old.outputs[0].consumers())

    def take_over(self) -> None:
        for op, index, tensor in self._inputs:
            change_input(op, index, tensor)
        for op, needed in self._waits:
            change_control_inputs(op, [*op.control_inputs, needed])
        self._inputs, self._waits = [], []

    def take_over_later_uses(self) -> None:
        """For those that a hand-written loop adds between its runs. Their examples have no identity."""
        for use in set(self._old.outputs[0].consumers()) - self._known:
            self._known.add(use)
            if use.type in _DEQUEUES:
                self.pass_on(use, self.dequeue(use), [])
            elif use.type in _ENQUEUES:
                with beside(use):
                    rows = [length_of(use.inputs[1])] if takes_many(use) else []
                    tags = tf.fill(rows + [size or 1 for size in self._tag_shape.as_list()], tf.constant(-1, tf.int64))
                self.enqueue(use, list(use.inputs)[1:], tags, "")
            else:
                self._inputs.append((use, 0, self._handle))
        self.take_over()

    def dequeue(self, old: Any) -> List[Any]:
        """The values that ``old`` would give, and then their tags."""
        types = [tensor.dtype for tensor in old.outputs] + [tf.int64]
        inputs = [self._handle, *list(old.inputs)[1:]]
        return list(_create(old, old.type, inputs, types, _attrs(old, "component_types"), old.control_inputs).outputs)

    def remainder(self, old: Any) -> List[Any]:
        """The same for what the queue holds when it is closed, and has too few for ``old``. Empty for another op."""
        if "Many" not in old.type:
            return []
        types, attrs = [tensor.dtype for tensor in old.outputs] + [tf.int64], _attrs(old, "component_types")
        return list(_create(old, "QueueDequeueUpToV2", [self._handle, old.inputs[1]], types, attrs).outputs)

    def pass_on(self, old: Any, new: Sequence[Any], needed: Sequence[Any]) -> None:
        """The dequeue ``old`` is to give the values in ``new``, once the ops ``needed`` have run."""
        relay = self._unbounded()
        kind = _ENQUEUES[takes_many(old)]
        filled = _create(
            old, kind, [relay, *new[:-1]], [], {"Tcomponents": old.node_def.attr["component_types"]}, needed
        )
        if "UpTo" in old.type:
            with beside(old):
                self._inputs.append((old, 1, length_of(new[-1])))
        self._inputs.append((old, 0, relay))
        self._waits.append((old, filled))

    def enqueue(self, old: Any, values: Sequence[Any], tags: Any, name: str) -> Any:
        """The op for a runner to use in place of ``old``."""
        new = _create(
            old, old.type, [self._handle, *values, tags], [], _attrs(old, "Tcomponents"), old.control_inputs, name
        )
        self._inputs.append((old, 0, self._unbounded()))
        self._waits.append((old, new))
        return new

    def _unbounded(self) -> Any:
        attrs = {name: self._old.node_def.attr[name] for name in ("component_types", "shapes")}
        kind = self._old.type.replace("RandomShuffle", "FIFO")
        return _create(self._old, kind, [], [tf.resource], attrs).outputs[0]


def _attrs(op: Any, types: str) -> Dict[str, Any]:
    """A copy, with the type of a tag."""
    node_def = tf.NodeDef()
    node_def.CopyFrom(op.node_def)
    node_def.attr[types].list.type.append(tf.int64.as_datatype_enum)
    return {name: value for name, value in node_def.attr.items() if not name.startswith("_")}


def _create(
    near: Any,
    kind: str,
    inputs: Sequence[Any],
    types: Sequence[Any],
    attrs: Dict[str, Any],
    needed: Sequence[Any] = (),
    name: str = "",
) -> Any:
    """Its name begins with that of the user's op, since errors quote it."""
    with beside(near), awaiting(needed):
        name = "{}/{}{}".format(near.name, OWN, name or kind)
        return near.graph.create_op(kind, list(inputs), list(types), name=name, attrs=attrs)

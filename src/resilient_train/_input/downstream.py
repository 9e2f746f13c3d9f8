"""What lies between a point of a pipeline and its consumer, and so what a missing example would change."""

from typing import Any, Callable, FrozenSet, NamedTuple, Optional, Tuple

from resilient_train._input.dataset_ops import Position
from resilient_train._tf.functions import PyFunc

#: What is decided by position, and where, as in ``(Position.SPLIT, "Dataset.take")``.
Dependence = Tuple[Position, str]


class Downstream(NamedTuple):
    #: What a gap keeps as it is, by holding the example's place.
    held: Tuple[Dependence, ...] = ()
    #: What changes all the same.
    moved: Tuple[Dependence, ...] = ()
    #: The Python functions that they come to. Whether one counts them shows only when it is called.
    python: Tuple[PyFunc, ...] = ()
    #: From the finished graph: the iterators, queues and readers that the examples come out of, and the queues that
    #: they have come through. Then the other inputs that they are computed together with.
    consumers: FrozenSet[str] = frozenset()
    queues: FrozenSet[str] = frozenset()
    joined_with: Tuple[str, ...] = ()
    #: Of the batches at the consumer: 1 for single examples, and 0 if it is not known.
    batch_size: int = 0
    #: Whether no op batches them, so that each may be a whole batch already.
    is_never_batched: bool = False
    #: Whether each element here is one example further on: it is batched or merged, and not taken apart before that.
    is_batched_later: bool = False
    #: Whether each element here reaches the consumer as it is.
    is_delivered: bool = False
    #: Whether some elements may never be asked for.
    ends_early: bool = False
    #: Whether the user's own ``ignore_errors`` follows.
    errors_ignored: bool = False
    #: Of ``moved``, what lies below that op. The script itself has it go by the elements that do not fail.
    moved_by_script: Tuple[Dependence, ...] = ()
    #: Whether the elements here are the examples that a position counts, and not the names of their files, say.
    is_counted: bool = True
    #: Whether their places are worth knowing. A file's name says enough by itself.
    is_named: bool = True
    #: Whether a cache numbers them, so that each launch has to give them in the same order.
    is_cached: bool = False
    #: Whether the ops here are made anew for each element of another dataset.
    is_nested: bool = False
    #: Whether a ``repeat`` follows, and whether an iterator may be made here between two of its passes and never read.
    is_repeated: bool = False
    has_unread_iterators: bool = False
    #: Whether each element becomes a dataset.
    is_expanded: bool = False
    #: Inside a function that expands an example: the tensor with that example's tag, and how to read it.
    parent: Any = None
    parent_form: Any = None
    #: The calls of a function that may be in flight beyond the user's number, since stock would have as many.
    extra_calls: int = 0
    #: The types and shapes that are expected here, for a dataset that does not state its own.
    layout: Any = None
    #: Each is told of a pass over a source: how many there have been, and their length or -1.
    on_pass: Tuple[Callable[[int, int], None], ...] = ()

    def depending(self, position: Optional[Position], where: str) -> "Downstream":
        """Above an op that goes by position."""
        return self._replace(held=self.held + ((position, where),)) if position else self

    def without_gaps(self) -> "Downstream":
        """Above an op that a gap cannot pass."""
        return self._replace(held=(), moved=self.moved + self.held)

    def moves(self, *positions: Position) -> str:
        """The first op at which one of these moves. Empty if there is none."""
        return next((where for position, where in self.moved if position in positions), "")

    @property
    def holds_more_than_order(self) -> bool:
        return any(position is not Position.ORDER for position, _ in self.held)

    @property
    def needs_same_order(self) -> bool:
        """Whether a resume is only right if the elements come in the order of the first launch."""
        return self.is_cached or any(position is not Position.ORDER for position, _ in self.held + self.moved)


class GuardSite:
    """Where in the input a guard is.

    Args:
        follow: Finds what lies downstream.
        in_order: Whether an error from here reaches the consumer behind the examples that came before it, as in
            ``tf.data``. Then one that is never reached stops nothing.
    """

    def __init__(self, follow: Callable[[], Downstream], in_order: bool) -> None:
        self.in_order = in_order
        self.follow = follow
        #: The error that it has sent on its way, after which it may give no more examples.
        self.stop: Optional[BaseException] = None
        self._downstream: Optional[Downstream] = None

    @property
    def downstream(self) -> Downstream:
        self._downstream = self._downstream or self.follow()
        return self._downstream

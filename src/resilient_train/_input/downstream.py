"""What lies between a point of a pipeline and its consumer, and so what a missing example would change."""

from typing import Any, Callable, NamedTuple, Optional, Tuple

from resilient_train._input.dataset_ops import Position

#: What is decided by position, and where, as in ``(Position.SPLIT, "Dataset.take")``.
Dependence = Tuple[Position, str]
#: An example stays in a shuffle's buffer for so many times its size with a chance of one in 10 ** 17.
WAIT_PER_PLACE = 40


class Downstream(NamedTuple):
    #: What a placeholder keeps as it is, by holding the example's place.
    held: Tuple[Dependence, ...] = ()
    #: What changes all the same.
    moved: Tuple[Dependence, ...] = ()
    #: The queue that the loop fills itself, and whose examples it waits for by their number.
    counted_in: str = ""
    #: Whether some elements may never be asked for.
    ends_early: bool = False
    #: Whether the user's own ``ignore_errors`` follows.
    errors_ignored: bool = False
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
    spare_calls: int = 0
    #: The types and shapes that are expected here, for a dataset that does not state its own.
    layout: Any = None
    #: The examples that may be delivered while one from here waits in a buffer.
    wait: int = 0
    #: Each is told of a pass over a source: how many there have been, and their length or -1.
    on_pass: Tuple[Callable[[int, int], None], ...] = ()

    def depending(self, position: Optional[Position], where: str) -> "Downstream":
        """Above an op that goes by position."""
        return self._replace(held=self.held + ((position, where),)) if position else self

    def without_placeholders(self) -> "Downstream":
        """Above an op that a placeholder cannot pass."""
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

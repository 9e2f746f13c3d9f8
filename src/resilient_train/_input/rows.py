"""The form in which examples travel through a guarded pipeline. The user never sees it.

A row is a tag, then the flat tensors of the user's element, then, only where places are held, a bool that is false for
a gap. ``provenance`` says what a tag holds.
"""

from typing import Any, Callable, NamedTuple, Optional, Sequence, Tuple

from resilient_train._input.provenance import UNKNOWN, TagForm
from resilient_train._tf import tf
from resilient_train._tf.functions import Layout
from resilient_train._tf.streams import Stream
from resilient_train._tf.tagged_queues import length_of


class Rows(NamedTuple):
    stream: Stream
    has_gaps: bool = False
    #: None where each tag is ``UNKNOWN``.
    form: Optional[TagForm] = TagForm()
    #: The number of guards that the elements have passed.
    level: int = 0
    #: Whether the stream can fail with an error that only TensorFlow knows.
    may_fail: bool = False
    #: Each gives the error of a native reader above, if that has one.
    explainers: Tuple[Callable[[], Optional[BaseException]], ...] = ()
    #: Whether the elements may have several shapes. Their static shapes may then be untrue.
    shapes_may_differ: bool = False
    #: Whether the elements hold datasets, as windows do.
    has_datasets: bool = False
    #: For batches as they were formed: takes rows of one, to go into a later batch.
    requeue: Optional[Callable[[Sequence[Any]], None]] = None

    @classmethod
    def untagged(cls, values: Stream) -> "Rows":
        return cls(Stream.zip([Stream.constant(tf.constant(UNKNOWN, tf.int64)), values]), form=None)

    @property
    def tag(self) -> Layout:
        return self.stream.layout.part(0, 1)

    @property
    def values(self) -> Layout:
        return self.stream.layout.part(1, -1 if self.has_gaps else None)

    @property
    def is_batched(self) -> bool:
        return bool(self.form and self.form.is_batched)

    def with_gaps(self, wanted: bool) -> "Rows":
        """Drops the gaps, or makes room for some."""
        if wanted == self.has_gaps:
            return self
        stream = Stream.zip([self.stream, Stream.constant(tf.constant(True))]) if wanted else self.stream.where_last()
        return self._replace(stream=stream, has_gaps=wanted)

    def plain(self) -> Stream:
        """The user's elements."""
        return self.with_gaps(False).stream.map(lambda _, *values: values)

    def without_identity(self) -> "Rows":
        if self.form is None:
            return self
        return self._replace(stream=Rows.untagged(self.stream.map(lambda _, *rest: rest)).stream, form=None)

    def after(self, parts: Sequence["Rows"]) -> "Rows":
        """These rows, which are made of ``parts``."""
        every = [self, *parts]
        return self._replace(
            level=max(part.level for part in every),
            may_fail=any(part.may_fail for part in every),
            shapes_may_differ=any(part.shapes_may_differ for part in every),
            explainers=tuple(dict.fromkeys(explain for part in every for explain in part.explainers)),
        )


def tags_for_rows(tags: Any, values: Any) -> Any:
    """One for each row of ``values``. They are unknown if some work has changed the number of rows."""
    count, wanted = length_of(tags), length_of(values)
    fits = tf.cast(tf.equal(count, wanted), tf.int32)
    unknown = tf.fill(tf.concat([[1], tf.shape(tags)[1:]], 0), tf.constant(UNKNOWN, tf.int64))
    return tf.gather(tf.concat([unknown, tags], 0), (tf.range(wanted) + 1) * fits)

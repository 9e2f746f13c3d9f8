"""The Python side of one iterator or chain of queues: it opens each pass over a source, and sees each batch."""

import collections
import contextlib
from typing import Any, Callable, Deque, Iterator, List, Optional, Tuple

import numpy as np

from resilient_train._input import pairing
from resilient_train._input.context import GraphInputs
from resilient_train._input.dataset_ops import Position
from resilient_train._input.downstream import Downstream, GuardSite
from resilient_train._input.pipeline_info import PipelineInfo
from resilient_train._input.progress import InputProgress
from resilient_train._input.provenance import Reading, Source, TagForm
from resilient_train._input.source_table import Locate, Site, SourceTable
from resilient_train._ledger import content_key
from resilient_train._tf.core import outermost_graph
from resilient_train._tf.function_defs import new_name
from resilient_train._user_files import file_system

#: Stands for "for ever" in a resumed input, where a pass with nothing left in it would end an endless repeat.
_MANY_PASSES = 1 << 31
#: More than a copy to a device reads ahead.
_RECENT_BATCHES = 64
_READING_AHEAD = ("Prefetch", "Parallel", "LegacyParallel", "MapAndBatch")
_SAMPLES, _SAMPLE_BYTES = 8, 4096


class Batches:
    """What an iterator has delivered since it was started."""

    def __init__(self) -> None:
        self.count = self.largest = 0
        #: The tags of the last few.
        self.recent: Deque[Any] = collections.deque(maxlen=_RECENT_BATCHES)
        #: Those of the last that a run has taken, also from the end of a chain of queues.
        self.last: Any = None
        #: The tags and the values of the last rows that were too few for a batch, and are dropped.
        self.remainder: Optional[List[Any]] = None


class Pipeline:
    def __init__(self, context: GraphInputs, info: PipelineInfo) -> None:
        self.context, self.info = context, info
        #: Is the name of an op in it.
        self.marker = new_name("pipeline") + "_"
        self.table = SourceTable()
        #: Each is called when an iterator starts.
        self.on_begin: List[Callable[[], None]] = []
        self._sites: List[Tuple[GuardSite, Downstream]] = []
        self._graph = outermost_graph()
        self._beyond = -1, Downstream()
        self.start_session(is_followed=False)

    def start_session(self, is_followed: bool) -> None:
        #: How often it has been started in this session.
        self.starts = 0
        self.batches = Batches()
        self.progress = InputProgress(self.table, self.info.keeps_passes_apart)
        if is_followed:
            self.progress.why_unknown = self.info.why_unknown

    def learn(self, **facts: Any) -> None:
        """While it is built. The first reason why its examples are not known is the one that stays."""
        self.info = self.info._replace(**facts)._replace(
            why_unknown=self.info.why_unknown or facts.get("why_unknown", "")
        )

    def guard_site(self, below: Downstream) -> GuardSite:
        def follow() -> Downstream:
            beyond = self.beyond()
            size = beyond.batch_size or self.info.batch_size
            is_batched = size > 1 or self.info.is_queued or self.info.form is None or self.info.form.is_batched
            own = collections.Counter(below.moved) - collections.Counter(below.moved_by_script)
            return beyond._replace(
                held=below.held,
                moved=tuple(own) if below.errors_ignored else below.moved + beyond.moved,
                python=below.python + beyond.python,
                errors_ignored=below.errors_ignored,
                batch_size=size,
                is_never_batched=not is_batched,
            )

        site = self.context.new_site(follow)
        self._sites.append((site, below))
        return site

    def beyond(self) -> Downstream:
        """What the graph does with the elements that the pipeline delivers."""
        if self._beyond[0] != self._graph.version:
            self._beyond = self._graph.version, pairing.follow(self._graph, self.marker)
        return self._beyond[1]

    def add_site(self, locate: Locate, below: Downstream) -> int:
        """For an op that numbers examples."""
        if below.is_counted:
            where = below.moves(Position.SPLIT, Position.LIMIT, Position.PARTNER, Position.UNKNOWN)
            why = where and "{} counts elements that are not single examples".format(where)
            self.learn(why_unknown=why, needs_replay=self.info.needs_replay or bool(below.moves(Position.ORDER)))
        self.table.sites.append(Site(locate, self.guard_site(below), below))
        return len(self.table.sites) - 1

    def drop(self, form: Optional[TagForm], tags: Any) -> None:
        """Accounts for examples that are skipped or filtered out."""
        self.progress.add(form, tags, is_delivered=False)

    @contextlib.contextmanager
    def without_last_batch(self) -> Iterator[None]:
        """For a snapshot that is taken before that batch is trained on."""
        self.progress.take_back(self.batches.last)
        try:
            yield
        finally:
            self.progress.add(self.info.form, self.batches.last)

    # These are called by the graph.

    def begin(self) -> Any:
        if self.starts:  # Its position is one in the pass that begins now.
            starts = self.starts
            self.start_session(not self.progress.why_unknown)
            self.starts = starts
        self.starts += 1
        for site, _ in self._sites:
            site.stop = None
        for callback in self.on_begin:
            callback()
        return np.int64(1)

    def end(self) -> None:
        self.check_not_stopped(is_at_end=True)
        if self.progress.resume.is_anew:  # An op has ended a generator that seemed to have no epochs.
            self.progress.resume.on_mismatch("the generator has begun anew, and its input has an end", False, False)
        self.context.skips.end_of_input()

    def check_not_stopped(self, is_at_end: bool = False) -> None:
        """After an op that may have dropped an error, and taken the stop behind it for the end of the data.

        At the end of the input, a stop does not count if it may have been read ahead of a ``take``.
        """
        reads_ahead = any(kind.startswith(_READING_AHEAD) for kind in self.info.kinds)
        for site, below in self._sites:
            if site.stop is not None and not (is_at_end and reads_ahead and below.ends_early):
                raise site.stop

    def repeat_count(self, count: int) -> Any:
        return np.int64(_MANY_PASSES if count < 0 and self.progress.resume.sources else count)

    def open_file(self, site: int, path: bytes) -> Tuple[Source, Reading]:
        source = self.table.source(site, path)
        if source.next_pass is None:
            with contextlib.suppress(OSError, ValueError):  # Its reader says what is wrong.
                source.size = file_system(source.name).stat(source.name).size
                source.digest = "" if self.progress.why_unknown else _sampled(source.name, source.size)
        return source, self.open(source)

    def open(self, source: Source) -> Reading:
        """Begins the next pass over a source."""
        self.context.errors.check()
        reading, passes = self.progress.open(source)
        for on_pass in self.table.sites[source.site].below.on_pass if passes >= 0 else ():
            on_pass(passes, source.count)
        self.context.skips.budget.trained_before += int(np.count_nonzero(~reading.wanted))
        return reading

    def deliver(self, tags: Any) -> Any:
        """From an iterator. Where queues follow, the tags are handed on to their runners."""
        self.batches.recent.append(np.array(tags))
        return np.int64(0) if self.info.is_queued else self.count(tags)

    def count(self, tags: Any) -> Any:
        form, batches = self.info.form, self.batches
        size = len(tags) if form and form.is_batched else 1
        batches.count, batches.largest = batches.count + 1, max(batches.largest, size)
        self.context.skips.budget.delivered += size
        self.progress.examples += size
        self.progress.add(form, tags)
        batches.last = np.array(tags) if self.info.is_queued else batches.recent[-1]
        if form and self.context.mode == "eval":
            self.progress.count_later_passes(form, tags)
        return np.int64(0)


def _sampled(path: str, size: int) -> str:
    """Changes when a local file is written again with other examples, and not when it is copied."""
    fs, parts = file_system(path), []
    if not (fs.is_local and size):  # A pipe has no size, and must not be read twice.
        return ""
    with fs.open(path) as file:
        for number in range(_SAMPLES):
            file.seek(max(0, size - _SAMPLE_BYTES) * number // (_SAMPLES - 1))
            parts.append(file.read(_SAMPLE_BYTES))
    return content_key(*parts)

"""The Python side of one iterator or chain of queues: it opens each pass over a source, and sees each delivery."""

import collections
import contextlib
import os
import random
import threading
import time
from typing import Any, Callable, Counter, Deque, Dict, List, NamedTuple, Optional, Sequence, Tuple

import numpy as np

from resilient_train._input import pairing
from resilient_train._input.context import Fault, GuardSite, InputContext
from resilient_train._input.dataset_ops import Position
from resilient_train._input.downstream import WAIT_PER_PLACE, Downstream
from resilient_train._input.outline import Outline
from resilient_train._input.provenance import MAX_INDEX, MAX_OPEN_PASSES, Origin, Source, TagForm, locate_tag
from resilient_train._input.trained import SourceProgress
from resilient_train._ledger import content_key
from resilient_train._text import printable
from resilient_train._tf.attached import attached
from resilient_train._tf.core import outermost_graph
from resilient_train._tf.function_defs import new_name
from resilient_train._user_files import file_system

#: Covers the buffers whose sizes are not looked at: batches, prefetches and parallel calls.
_USUAL_WAIT = 20000
_MAX_PENDING_TAGS = 1 << 14
_MAX_OPEN_PARENTS = 1 << 16
#: Stands for "for ever" in a resumed input, where a pass with nothing left in it would end an endless repeat.
_MANY_PASSES = 1 << 31
_SEEDS = random.SystemRandom()

Locate = Callable[[Source, int], Origin]


class Reading(NamedTuple):
    """One pass over a source, or over the parts of an example."""

    first_tag: int
    #: Whether each of the first examples is wanted, and whether those after them are.
    wanted: Any = np.ones(0, bool)
    rest_is_wanted: bool = True
    #: Whether not even placeholders are needed.
    is_skipped: bool = False

    @property
    def wants_all(self) -> bool:
        return self.rest_is_wanted and bool(self.wanted.all())

    @property
    def first_wanted(self) -> int:
        """The index up to which a reader may seek."""
        return int(np.append(self.wanted, True).argmax())

    def wants(self, start: int, count: int) -> Any:
        """A bool for each of these examples."""
        known = self.wanted[start : start + count]
        return np.append(known, np.full(count - len(known), self.rest_is_wanted))


class Delivery(NamedTuple):
    """Where a step takes its batch from a pipeline."""

    pipeline: "Pipeline"
    #: Holds the last batch behind its tags, if that can be kept.
    stage: Any
    device: str
    feature_names: List[str]


def delivery_at(context: InputContext, pull: Any) -> Optional[Delivery]:
    """None if the examples that ``pull`` gives have no identity."""
    pipeline = context.pipeline_of(pull)
    if pipeline is None:
        return attached(pull, Delivery)
    return Delivery(pipeline, pipeline.last_delivery, pull.inputs[0].device or "/cpu:0", pipeline.feature_names)


class Pipeline:
    def __init__(self, context: InputContext, outline: Outline) -> None:
        self.context, self.outline = context, outline
        #: Each is called when an iterator starts.
        self.on_begin: List[Callable[[], None]] = []
        #: Is the name of an op in it.
        self.marker = new_name("pipeline") + "_"
        #: Why a resume cannot leave examples out. Empty if it can.
        self.obstacle = ""
        #: Whether only a replay gives the same batches again, as with seeded random ops.
        self.prefers_replay = outline.is_deterministic and outline.has_draws
        #: Of the rows at the consumer, the place that holds the last of them, and the names of their tensors.
        self.form: Optional[TagForm] = None
        self.last_delivery: Any = None
        self.feature_names: List[str] = []
        #: Whether it ends in queues. The tags that its iterator gives are then handed on to their runners.
        self.is_queued = False
        self.handed_on: Deque[Any] = collections.deque(maxlen=2)
        self._queued_wait = 0
        self.deliveries = self.largest_batch = self.guards = 0
        #: Whether it has been started in this session.
        self.has_begun = False
        self._graph = outermost_graph()
        self._beyond: Optional[Downstream] = None
        self._lock = threading.RLock()
        self._sites: List[Tuple[Locate, GuardSite, Downstream]] = []
        self._sources: List[Source] = []
        self._by_name: Dict[Tuple[int, str], Source] = {}
        self._seed = _SEEDS.getrandbits(62)
        self._is_tracked = False
        self._on_late: Callable[[], None] = lambda: None
        self._reset({}, 0)

    def guard_site(self, below: Downstream) -> GuardSite:
        return GuardSite(self.context, lambda: below._replace(moved=below.moved + self.beyond().moved))

    def beyond(self) -> Downstream:
        """What the graph does with the elements that the pipeline delivers."""
        self._beyond = self._beyond or pairing.follow(self._graph, self.marker)
        return self._beyond

    def cannot_follow(self, obstacle: str) -> None:
        self.obstacle = self.obstacle or obstacle

    def go_through_queues(self, form: TagForm, queues: Outline, shuffled: int) -> None:
        """``form`` is that at their end, and ``shuffled`` the capacity of those that shuffle."""
        self.is_queued, self.form, self._queued_wait = True, form, WAIT_PER_PLACE * shuffled
        self.outline = self.outline._replace(is_deterministic=self.outline.is_deterministic and queues.is_deterministic)
        self.prefers_replay = self.outline.is_deterministic and (self.prefers_replay or queues.has_draws)

    def add_site(self, locate: Locate, below: Downstream) -> int:
        """For an op that numbers examples."""
        if below.is_counted:
            where = below.moves(Position.SPLIT, Position.PARTNER, Position.UNKNOWN)
            self.cannot_follow(where and "{} counts elements that are not single examples".format(where))
            self.prefers_replay |= bool(below.moves(Position.ORDER))
        self._sites.append((locate, self.guard_site(below), below))
        return len(self._sites) - 1

    # These are called by the graph.

    def begin(self) -> Any:
        with self._lock:
            if self.has_begun:
                self.cannot_follow("its iterator is initialised more than once")
                self._is_tracked = False
            self.has_begun = True
            if not self._is_tracked:
                self._seed = _SEEDS.getrandbits(62)
        for callback in self.on_begin:
            callback()
        return np.int64(1)

    def repeat_count(self, count: int) -> Any:
        return np.int64(_MANY_PASSES if count < 0 and self._resumed else count)

    def shuffle_seed(self, site: int, changes: bool) -> Any:
        """For an unseeded shuffle above a split: the same in each launch of a training run, and otherwise random."""
        with self._lock:
            self._draws[site] += bool(changes)
            return np.int64(int(content_key(str((self._seed, int(site), self._draws[site])).encode())[:15], 16) + 1)

    def source(self, site: int, name: bytes) -> Source:
        key = (int(site), os.fsdecode(name))
        with self._lock:
            if key not in self._by_name:
                self._by_name[key] = Source(len(self._sources), *key, self._sites[site][0])
                self._sources.append(self._by_name[key])
            return self._by_name[key]

    def open_file(self, site: int, path: bytes) -> Tuple[Source, Reading]:
        source = self.source(site, path)
        if source.next_pass is None:
            with contextlib.suppress(OSError, ValueError):  # Its reader says what is wrong.
                source.size = file_system(source.name).stat(source.name).size
        return source, self.open(source)

    def site_of(self, site: int) -> GuardSite:
        return self._sites[site][1]

    def open(self, source: Source) -> Reading:
        """Begins the next pass over a source."""
        _, guard_site, below = self._sites[source.site]
        self.context.check()
        with self._lock:
            if source.next_pass is None:
                self._check_stored(source, below)
                source.next_pass = self._first_pass if below.is_counted else 0
            number, source.next_pass = source.next_pass, source.next_pass + 1
            reading, progress = Reading(source.first_tag(number)), below.is_counted and self._resumed.get(source.key)
        if progress and number < progress.passes_over:
            needs_places = below.holds_more_than_order or (bool(below.held) and time.monotonic() < self._deadline)
            if below.held and not needs_places:
                self._on_late()
            return reading._replace(rest_is_wanted=False, is_skipped=not needs_places)
        for on_pass in below.on_pass:
            on_pass(number - (progress.passes_over if progress else 0), source.count)
        done = progress.passes[number].as_bools() if progress and number in progress.passes else reading.wanted
        self.context.budget.trained_before += int(np.count_nonzero(done))
        blamed = self.context.left_out.meet(source, -1, guard_site) if below.is_counted else []
        return reading._replace(wanted=_without(~done, blamed))

    def open_parts(self, site: int, tag: int, count: int) -> Reading:
        """Begins the parts of one example, of which there are ``count``, or -1."""
        if tag < 0:
            return Reading(0)
        source, number, index = locate_tag(tag, self._sources)
        with self._lock:
            if self._is_tracked:
                self._part_counts[int(tag)] = int(count)
                if len(self._part_counts) > _MAX_OPEN_PARENTS:
                    del self._part_counts[next(iter(self._part_counts))]
            progress = self._resumed.get(source.key)
        bits = progress.parts.get((number, index), (0, 0))[0] if progress else 0
        wanted = np.array([not bits >> part & 1 for part in range(bits.bit_length())], bool)
        return Reading(0, _without(wanted, self.context.left_out.meet(source, index, self._sites[site][1])))

    def deliver(self, tags: Any) -> Any:
        if not self.is_queued:
            return self.count(tags)
        self.handed_on.append(np.array(tags))
        return np.int64(0)

    def count(self, tags: Any) -> Any:
        self.deliveries += 1
        count = len(tags) if self.form and self.form.is_batched else 1
        self.context.budget.delivered += count
        self.examples += count
        self.largest_batch = max(self.largest_batch, count)
        if self._is_tracked and not self.obstacle:
            with self._lock:
                self._pending.append(np.array(tags))
                self._pending_count += count
                if self._pending_count > _MAX_PENDING_TAGS:
                    self._commit()
        return np.int64(0)

    # These name examples.

    def origins(self, form: Optional[TagForm], tags: Any) -> List[Origin]:
        """Of one example: one origin for each stream that was zipped into it."""
        return [source.origin(index)._replace(part=part) for source, index, part in self.places(form, tags)]

    def places(self, form: Optional[TagForm], tags: Any) -> List[Tuple[Source, int, int]]:
        """The same as sources, indices, and parts or -1."""
        numbers = np.ravel(tags).tolist() if form else []
        part = numbers.pop() if form and form.has_parts else -1
        return [(source, index, part) for source, _, index in (locate_tag(n, self._sources) for n in numbers if n >= 0)]

    def leave_out(self, form: Optional[TagForm], tags: Any, fault: Fault) -> bool:
        """Counts an example as bad, and has its sources leave it out from now on. False if they cannot."""
        places = [place for place in self.places(form, tags) if self._sites[place[0].site][2].is_counted]
        for source, index, _ in places:  # Such a source holds no place for a partner.
            if source.goes_by_content and (
                (form and form.width > 1 and not form.has_parts) or source.origin(index).content is None
            ):
                return False
        places = [place for place in places if not place[0].is_range] or places  # A range only numbers its partner.
        if places:
            self.context.blame(fault, self.site_of(places[0][0].site), places)
        return bool(places)

    # These are for the input's position.

    def start_session(self) -> None:
        with self._lock:
            self.has_begun = self._is_tracked = False
            self._reset({}, 0)

    def track(
        self,
        stored: Optional[Dict[str, Any]],
        leaves_out: bool,
        secs: float = 0,
        on_late: Callable[[], None] = lambda: None,
    ) -> None:
        """From now on, notes what is delivered. ``stored`` is from ``trained``.

        With ``leaves_out``, what is stored is left out. Past ``secs``, no more places are held for the order's sake,
        and ``on_late`` is called.
        """
        with self._lock:
            self._is_tracked, self._on_late = True, on_late
            if stored:
                self._seed = int(stored["seed"])
            if stored and leaves_out:
                self._reset(stored["sources"], secs)

    def trained(self) -> Dict[str, Any]:
        """What has been delivered, as JSON. Its sources are None if that is not known."""
        with self._lock:
            self._commit()
            if self.obstacle or not self._is_tracked:
                return {"seed": self._seed, "sources": None}
            for source in self._sources:
                progress = self._progress.get(source.key)
                if progress and source.next_pass is not None:
                    progress.size, progress.count = source.size, source.count
                    progress.close_passes(self._long_ago(source))
                    firsts = [np.append(done.as_bools(), False).argmin().item() for done in progress.passes.values()]
                    progress.offsets = dict(map(source.known_offset, firsts)) if len(source.offsets) > 1 else {}
            return {"seed": self._seed, "sources": {key: each.as_json() for key, each in self._progress.items()}}

    def _reset(self, stored: Dict[str, Any], secs: float) -> None:
        self._resumed = {key: SourceProgress.from_json(each) for key, each in stored.items()}
        self._progress = {key: SourceProgress.from_json(each) for key, each in stored.items()}
        self._deadline = time.monotonic() + secs
        self._pending: List[Any] = []
        #: Those that have been delivered in this session.
        self.examples = self._pending_count = 0
        self._clocks: Counter[int] = collections.Counter()
        self._draws: Counter[int] = collections.Counter()
        self._part_counts: Dict[int, int] = collections.OrderedDict()
        is_free = self.outline.may_start_late and not any(below.held for _, _, below in self._sites if below.is_counted)
        # One pass back, since a source that has not been reached yet has nothing stored.
        self._first_pass = max(0, min((each.passes_over for each in self._resumed.values()), default=0) - 1) * is_free
        for source in self._sources:
            source.next_pass = None

    def _check_stored(self, source: Source, below: Downstream) -> None:
        """Forgets what is stored for a file that has changed since."""
        progress = self._resumed.get(source.key)
        if progress and progress.size == source.size:
            source.count = max(source.count, progress.count)
            source.offsets.update(progress.offsets)
            return
        is_data = source.size < 0 and any(key.startswith("{}:".format(source.site)) for key in self._resumed)
        if progress or (is_data and below.is_counted):
            self._resumed.pop(source.key, None)
            self._progress.pop(source.key, None)
            message = "{} is not what the input's position was stored for, so that is not applied to it."
            self.context.ledger.warn_once(message.format(printable(source.name) if progress else "The data in memory"))

    def _long_ago(self, source: Source) -> int:
        return self._clocks[source.site] - self._sites[source.site][2].wait - self._queued_wait - _USUAL_WAIT

    def _commit(self) -> None:
        if not (self._pending and self.form):
            return
        table = np.concatenate([self.form.table(tags) for tags in self._pending])
        self._pending, self._pending_count = [], 0
        tags = table[:, 0] if self.form.has_parts else table.ravel()
        if tags.size == 0 or tags.min() < 0:
            self.cannot_follow("some of its examples have lost their identity" if tags.size else "")
            return
        self._add_parts(table) if self.form.has_parts else self._add(np.sort(tags))

    def _add(self, tags: Any) -> None:
        touched = {}
        for run in np.split(tags, np.flatnonzero(np.diff(tags // MAX_INDEX)) + 1):
            source, number, _ = locate_tag(run[0], self._sources)
            self._clocks[source.site] += len(run)
            touched[source] = self._progress_of(source)
            touched[source].add(number, run % MAX_INDEX, self._clocks[source.site] + len(tags))
        self._close_passes(touched)

    def _add_parts(self, table: Any) -> None:
        touched = {}
        for tag, part in table.tolist():
            source, number, index = locate_tag(tag, self._sources)
            self._clocks[source.site] += 1
            progress = touched[source] = self._progress_of(source)
            bits = progress.add_part(number, index, part, self._clocks[source.site])
            if bits + 1 == 1 << max(0, self._part_counts.get(tag, 0)):
                progress.finish_example(number, index)
        self._close_passes(touched)

    def _progress_of(self, source: Source) -> SourceProgress:
        if source.key not in self._progress:
            self._progress[source.key] = SourceProgress()
            self._progress[source.key].passes_over = self._first_pass
        return self._progress[source.key]

    def _close_passes(self, touched: Dict[Source, SourceProgress]) -> None:
        for source, progress in touched.items():
            progress.count = source.count
            progress.close_passes(self._long_ago(source))
            if len(progress.passes) > MAX_OPEN_PASSES // 2:
                self.cannot_follow("its buffers hold thousands of passes over the data")
                self._is_tracked = False


def _without(wanted: Any, numbers: Sequence[int]) -> Any:
    if numbers:
        wanted = np.concatenate([wanted, np.ones(max(0, max(numbers) + 1 - len(wanted)), bool)])
        wanted[list(numbers)] = False
    return wanted

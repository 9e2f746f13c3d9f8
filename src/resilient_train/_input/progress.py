"""How far one session has come in one pipeline, and what a resumed one leaves out."""

import collections
import itertools
import random
import threading
import time
from typing import Any, Callable, Counter, Dict, List, NamedTuple, Optional, Tuple

import numpy as np

from resilient_train._input.provenance import MAX_INDEX, MAX_OPEN_PASSES, Reading, Source, TagForm, locate_tag
from resilient_train._input.source_table import SourceTable
from resilient_train._input.trained import SourceProgress
from resilient_train._ledger import content_key

_MAX_PENDING_TAGS = 1 << 14
_MAX_OPEN_PARENTS = 1 << 17
_SEEDS = random.SystemRandom()


class Resume(NamedTuple):
    """What a session leaves out."""

    sources: Dict[str, SourceProgress] = {}
    first_pass: int = 0
    #: Past this time, no more places are held for the order's sake, and ``on_late`` is called.
    deadline: float = 0
    on_late: Callable[[], None] = lambda: None
    #: Is told that a source has begun anew: why, whether it has other data, and whether it has never ended.
    on_mismatch: Callable[[str, bool, bool], None] = lambda *facts: None
    #: Whether a generator's trained examples are not known.
    is_anew: bool = False


class InputProgress:
    """``keeps_passes_apart`` says that no example comes after one of a later pass over its source."""

    def __init__(self, table: SourceTable, keeps_passes_apart: bool) -> None:
        self._table, self._keeps_passes_apart = table, keeps_passes_apart
        self.resume = Resume()
        #: Why the examples that were trained on are not known. Empty if they are.
        self.why_unknown = "they have not been followed from their beginning"
        #: The examples that have been delivered, and of those the ones from a second or later pass.
        self.examples = self.in_later_passes = 0
        self.seed = _SEEDS.getrandbits(62)
        self._lock = threading.RLock()
        self._sources: Dict[str, SourceProgress] = {}
        #: Each says whether its examples were delivered, as opposed to dropped.
        self._pending: List[Tuple[TagForm, Any, bool]] = []
        self._pending_count = 0
        self._draws: Counter[int] = collections.Counter()
        self._part_counts: Dict[int, int] = collections.OrderedDict()
        for source in table.sources:
            source.next_pass = None

    def restore(self, snapshot: Dict[str, Any], resume: Resume, may_start_late: bool) -> None:
        """From now on, the examples in ``snapshot`` are left out."""
        kept, self._sources = ({k: SourceProgress.from_json(v) for k, v in snapshot["sources"].items()} for _ in "ab")
        # One pass back, since a source that has not been reached yet has nothing stored.
        first = max(0, min((each.passes_over for each in kept.values()), default=0) - 1) if may_start_late else 0
        self.resume = resume._replace(sources=kept, first_pass=first)

    def snapshot(self) -> Dict[str, Any]:
        """As JSON. Its sources are None if they are not known."""
        with self._lock:
            self._commit()
            if self.why_unknown:
                return {"seed": self.seed, "sources": None}
            for source in self._table.sources:
                progress = self._sources.get(source.key)
                if progress and source.next_pass is not None:
                    progress.size, progress.digest, progress.count = source.size, source.digest, source.count
                    progress.contents = source.contents.as_text() if source.contents else ""
                    progress.close_passes()
                    recent = itertools.islice(reversed(list(progress.passes.values())), 8)
                    firsts = [np.append(done.as_bools(), False).argmin().item() for done in recent]
                    progress.offsets = dict(map(source.known_offset, firsts)) if len(source.offsets) > 1 else {}
            return {"seed": self.seed, "sources": {key: each.as_json() for key, each in self._sources.items()}}

    def shuffle_seed(self, site: int, changes: bool) -> Any:
        """For an unseeded shuffle above a split: the same in each launch of a training run, and otherwise random."""
        with self._lock:
            self._draws[site] += bool(changes)
            return np.int64(int(content_key(str((self.seed, int(site), self._draws[site])).encode())[:15], 16) + 1)

    def open(self, source: Source) -> Tuple[Reading, int]:
        """Begins the next pass over a source. Also gives how many have begun in this session."""
        below = self._table.sites[source.site].below
        with self._lock:
            if source.next_pass is None:
                self._check_stored(source, below.is_counted)
                source.next_pass = self.resume.first_pass if below.is_counted else 0
            number, source.next_pass = source.next_pass, source.next_pass + 1
        reading, stored = Reading(source.first_tag(number)), below.is_counted and self.resume.sources.get(source.key)
        if stored and number < stored.passes_over:
            is_in_time = time.monotonic() < self.resume.deadline
            needs_places = below.holds_more_than_order or (bool(below.held) and is_in_time)
            if below.held and not needs_places:
                self.resume.on_late()
            return reading._replace(rest_is_wanted=False, is_skipped=not needs_places), -1
        if stored and number in stored.passes:
            reading = reading._replace(wanted=~stored.passes[number].as_bools())
        return reading, number - (max([stored.passes_over, *stored.passes]) if stored else 0)

    def open_parts(self, tag: int, count: int) -> Reading:
        """Begins the parts of one example, of which there are ``count``, or -1."""
        if tag < 0:
            return Reading(0)
        source, number, index = locate_tag(tag, self._table.sources)
        with self._lock:
            if not self.why_unknown:
                self._part_counts[int(tag)] = int(count)
                if len(self._part_counts) > _MAX_OPEN_PARENTS:
                    del self._part_counts[next(iter(self._part_counts))]
        if count == 0:
            self.add(TagForm(), tag, is_delivered=False)
        stored = self.resume.sources.get(source.key)
        bits = stored.parts.get((number, index), 0) if stored else 0
        return Reading(0, np.array([not bits >> part & 1 for part in range(bits.bit_length())], bool))

    def add(self, form: Optional[TagForm], tags: Any, is_delivered: bool = True) -> None:
        """The last to be added stay pending, so that they can be taken back."""
        if self.why_unknown or not form:
            return
        with self._lock:
            if self._pending_count > _MAX_PENDING_TAGS:
                self._commit()
            self._pending.append((form._replace(is_batched=False, is_aligned=True), np.array(tags), is_delivered))
            self._pending_count += np.size(tags)

    def take_back(self, tags: Any) -> None:
        """For a batch that was delivered, and of which only some examples are trained on now."""
        with self._lock:
            found = [at for at, entry in enumerate(self._pending) if np.array_equal(entry[1], tags)]
            if found:
                del self._pending[found[-1]]
            else:
                self.why_unknown = self.why_unknown or "a batch was filled up from the next while a save was made"

    def count_later_passes(self, form: TagForm, tags: Any) -> None:
        first = form.table(tags)[:, 0]
        self.in_later_passes += int(np.count_nonzero((first >= 0) & (first // MAX_INDEX % MAX_OPEN_PASSES > 0)))

    def _check_stored(self, source: Source, is_counted: bool) -> None:
        """Forgets what is stored for data that has changed since."""
        stored = self.resume.sources.get(source.key)
        if stored and stored.size == source.size and stored.digest in ("", source.digest):
            source.count = max(source.count, stored.count)
            source.offsets.update(stored.offsets)
            if source.contents:
                source.contents.load(stored.contents)
            return
        is_data = source.size < 0 and any(key.startswith("{}:".format(source.site)) for key in self.resume.sources)
        if stored or (is_data and is_counted):
            self.resume.sources.pop(source.key, None)
            self._sources.pop(source.key, None)
            self.resume.on_mismatch(source.name if stored else "the data in memory", True, False)

    def _commit(self) -> None:
        pending, self._pending, self._pending_count = self._pending, [], 0
        for form, is_delivered in {(form, is_delivered) for form, _, is_delivered in pending}:
            table = np.concatenate([form.table(tags) for f, tags, d in pending if (f, d) == (form, is_delivered)])
            tags = table[:, 0] if form.has_parts else table.ravel()
            if is_delivered and tags.size and tags.min() < 0:
                self.why_unknown = self.why_unknown or "some examples have lost their identity"
            elif not self.why_unknown:
                latest = self._add_parts(table[tags >= 0]) if form.has_parts else self._add(np.sort(tags[tags >= 0]))
                self._close_passes(latest, is_delivered)

    def _add(self, tags: Any) -> Dict[Source, int]:
        latest: Dict[Source, int] = {}
        for run in np.split(tags, np.flatnonzero(np.diff(tags // MAX_INDEX)) + 1) if len(tags) else ():
            source, number, _ = locate_tag(run[0], self._table.sources)
            self._progress_of(source, number, latest).add(number, run % MAX_INDEX)
        return latest

    def _add_parts(self, table: Any) -> Dict[Source, int]:
        latest: Dict[Source, int] = {}
        for tag, part in table.tolist():
            source, number, index = locate_tag(tag, self._table.sources)
            self._progress_of(source, number, latest).add_part(number, index, part, self._part_counts.get(tag, -1))
        return latest

    def _progress_of(self, source: Source, number: int, latest: Dict[Source, int]) -> SourceProgress:
        latest[source] = max(number, latest.get(source, 0))
        if (source.next_pass or 0) - number > MAX_OPEN_PASSES * 3 // 4:
            self.why_unknown = "the input's buffers hold thousands of passes over the data"
        if source.key not in self._sources:
            self._sources[source.key] = SourceProgress()
            self._sources[source.key].passes_over = self.resume.first_pass
        return self._sources[source.key]

    def _close_passes(self, latest: Dict[Source, int], is_delivered: bool) -> None:
        for source, number in latest.items():
            progress = self._sources[source.key]
            progress.count = source.count
            progress.close_passes(number if is_delivered and self._keeps_passes_apart else 0)
            if len(progress.parts) > _MAX_OPEN_PARENTS:
                self.why_unknown = "it is not known into how many parts its examples are expanded"

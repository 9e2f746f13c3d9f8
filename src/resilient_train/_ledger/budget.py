"""Decides when there is too much bad data to go on."""

import collections
from typing import DefaultDict, Dict, Hashable, Optional, Set

from resilient_train._errors import DataBudgetError, DataError, NoDataError
from resilient_train._text import counted

MIN_BAD_EXAMPLES = 20
MIN_EXAMPLES_READ = 1000
MAX_FAILURES_IN_A_ROW = 100
MAX_UNREADABLE_FILE_FRACTION = 0.2
#: Of an unknown number of files, this many are opened before a share of them means anything.
MIN_FILES_OPENED = 50


class Streak:
    """The runs of consecutive numbers among those added. Parallel calls fail out of order."""

    def __init__(self) -> None:
        self._other_end: Dict[int, int] = collections.OrderedDict()

    def add(self, number: int) -> int:
        """Returns the length of the run that ``number`` is now in."""
        first = self._other_end.pop(number - 1, number)
        last = self._other_end.pop(number + 1, number)
        self._other_end[first], self._other_end[last] = last, first
        while len(self._other_end) > 4096:
            del self._other_end[next(iter(self._other_end))]
        return last - first + 1


class Budget:
    """Counts what one input reads and loses. The methods that decide return the error to stop with, if any.

    An example passes several guards, so the counts are kept by level: the number of guards before this one.
    The caller does the locking.
    """

    def __init__(self, max_bad_fraction: float, switch: str = "Policy.max_bad_fraction") -> None:
        self.max_bad_fraction = max_bad_fraction
        self.switch = switch
        self.read: DefaultDict[int, int] = collections.defaultdict(int)
        self.lost: DefaultDict[int, int] = collections.defaultdict(int)
        #: The levels whose examples are only counted at a fault. They have passed at least what was counted below.
        self.counted_late: Set[int] = set()
        self.delivered = 0
        #: The examples that a resume has left out of passes that it reads again. The bad ones among them come again.
        self.trained_before = 0
        #: Distinct bad examples or batches, and the examples in them.
        self.distinct = 0
        self.distinct_examples = 0
        self.files: Set[str] = set()
        self.unreadable_files: Dict[str, str] = {}
        self._known: Set[Hashable] = set()
        self._pass_done = False
        self._last_fault = ""

    @property
    def bad_fraction(self) -> float:
        kept = 1.0
        for level, lost in self.lost.items():
            kept *= 1 - lost / self._seen(level)
        return 1 - kept

    @property
    def examples_read(self) -> int:
        return self.read[min(self.read)] if self.read else 0

    def lose(
        self, level: int, identity: Hashable, fault: str, count: int = 1, examples: int = 0, in_a_row: int = 1
    ) -> Optional[DataError]:
        """Counts ``count`` units, which are already counted as read, as lost. A batch says its ``examples``."""
        self.lost[level] += count
        self._last_fault = fault
        if identity in self._known:
            self._pass_done = True
        else:
            self._known.add(identity)
            self.distinct += count
            self.distinct_examples += examples or count
        if self.max_bad_fraction == 0:
            return self._strict(fault)
        if in_a_row >= MAX_FAILURES_IN_A_ROW + self.trained_before * self.max_bad_fraction:
            return DataBudgetError(
                "{} examples in a row failed, which points to the schema or the parsing code rather than to damage. "
                "The last: {}".format(in_a_row, fault)
            )
        return self.verdict()

    def lose_file(self, path: str, fault: str) -> Optional[DataError]:
        self._pass_done |= path in self.unreadable_files
        self.unreadable_files[path] = self._last_fault = fault
        return self._strict(fault) if self.max_bad_fraction == 0 else self.verdict()

    def verdict(self) -> Optional[DataError]:
        """Applies the limits on shares, if enough has been read."""
        unreadable = len(self.unreadable_files)
        if (self._pass_done or len(self.files) >= MIN_FILES_OPENED) and self.too_many_unreadable(len(self.files)):
            return self.unreadable_error(len(self.files))
        is_enough_read = self._pass_done or any(self._seen(level) >= MIN_EXAMPLES_READ for level in self.lost)
        if is_enough_read and self.distinct > MIN_BAD_EXAMPLES and self.bad_fraction > self.max_bad_fraction:
            return DataBudgetError(
                "{:.1%} of the examples read are bad ({:,} distinct{}), and the limit is {:.1%}. Mend the data, or "
                "raise {}. The last: {}".format(
                    self.bad_fraction,
                    self.distinct,
                    ", besides {}".format(counted(unreadable, "unreadable file")) if unreadable else "",
                    self.max_bad_fraction,
                    self.switch,
                    self._last_fault,
                )
            )
        return None

    def too_many_unreadable(self, file_count: int) -> bool:
        return len(self.unreadable_files) > max(1, MAX_UNREADABLE_FILE_FRACTION * file_count)

    def unreadable_error(self, file_count: int) -> DataError:
        faults = list(self.unreadable_files.values())
        kind = NoDataError if len(faults) >= file_count else DataBudgetError
        return kind(
            "{:,} of {} are no TFRecord files, and the limit is {:.0%}.\n{}".format(
                len(faults), counted(file_count, "file"), MAX_UNREADABLE_FILE_FRACTION, "\n".join(faults[:10])
            )
        )

    def end_of_input(self) -> Optional[DataError]:
        self._pass_done = True
        deepest = max(self.read, default=0)
        if (
            self._last_fault
            and not (self.delivered or self.trained_before)
            and self.read[deepest] <= self.lost.get(deepest, 0)
        ):
            return self.nothing_read()
        return self.verdict()

    def nothing_read(self) -> DataError:
        if self.unreadable_files and not self.examples_read:
            return NoDataError("No file holds a record.\n" + "\n".join(list(self.unreadable_files.values())[:10]))
        return NoDataError("A whole pass over the input gave no good example. The last fault: " + self._last_fault)

    def _seen(self, level: int) -> int:
        further = max([self.delivered] + [count for other, count in self.read.items() if other > level])
        counted_here = max(self.read.get(level, 0), self.lost[level] + further * (level in self.counted_late), 1)
        return counted_here + self.trained_before

    def _strict(self, fault: str) -> DataError:
        return DataBudgetError("{}\n{} allows no bad data, so the run stops.".format(fault, self.switch))

"""Decides when there is too much bad data to go on."""

import collections
from typing import DefaultDict, Dict, Hashable, Optional, Set

from resilient_train._errors import DataBudgetError, DataError, NoDataError
from resilient_train._policy import Policy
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

    def __init__(self) -> None:
        self.configure(Policy(), "train")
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
        self._lost_files: Set[str] = set()
        self._expected_files = 0
        self._known: Set[Hashable] = set()
        self._pass_done = False
        self._last_fault = ""

    def configure(self, policy: Policy, mode: str) -> None:
        is_strict = mode == "eval" and policy.strict_eval
        self.max_bad_fraction = 0 if is_strict else policy.max_bad_fraction
        self.switch = "Policy.strict_eval" if is_strict else "Policy.max_bad_fraction"
        #: So many bad examples stop no run, whatever their share.
        self._allowance = 1 if mode == "eval" else MIN_BAD_EXAMPLES

    def expect_files(self, count: int) -> None:
        self._expected_files = count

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
        self,
        level: int,
        identity: Hashable,
        fault: str,
        is_charged: bool = True,
        count: int = 1,
        examples: int = 0,
        in_a_row: int = 1,
    ) -> Optional[DataError]:
        """Counts ``count`` units, which are already counted as read, as lost. A batch says its ``examples``.

        What the script drops by itself is not charged.
        """
        self.lost[level] += count
        self._last_fault = fault
        if identity in self._known:
            self._pass_done = True
        else:
            self._known.add(identity)
            self.distinct += count if is_charged else 0
            self.distinct_examples += examples or count
        if self.max_bad_fraction == 0:
            return self._strict(fault)
        if in_a_row >= MAX_FAILURES_IN_A_ROW + self.trained_before * self.max_bad_fraction:
            return DataBudgetError(
                "{} examples in a row failed, which points to the schema or the parsing code rather than to damage. "
                "The last: {}".format(in_a_row, fault)
            )
        return self.verdict()

    def lose_file(self, path: str, fault: str, is_lost_data: bool) -> Optional[DataError]:
        """A file that stands where records should be counts as one of average size."""
        self._pass_done |= path in self.unreadable_files
        self.unreadable_files[path] = self._last_fault = fault
        self._lost_files |= {path} if is_lost_data else set()
        return self._strict(fault) if self.max_bad_fraction == 0 else self.verdict()

    def verdict(self) -> Optional[DataError]:
        """Applies the limits on shares, if enough has been read."""
        unreadable, file_count = len(self.unreadable_files), max(self._expected_files, len(self.files), 1)
        in_files = len(self._lost_files) / file_count
        if self._pass_done or self._expected_files or file_count >= MIN_FILES_OPENED:
            if in_files > self.max_bad_fraction or unreadable > max(1, MAX_UNREADABLE_FILE_FRACTION * file_count):
                return self._unreadable_error(file_count)
        else:
            in_files = 0
        share = 1 - (1 - self.bad_fraction) * (1 - in_files)
        is_enough_read = self._pass_done or any(self._seen(level) >= MIN_EXAMPLES_READ for level in self.lost)
        if is_enough_read and self.distinct > self._allowance and share > self.max_bad_fraction:
            return DataBudgetError(
                "{:.1%} of the examples read are bad ({:,} distinct{}), and the limit is {:.1%}. Repair the data, or "
                "raise {}. The last: {}".format(
                    share,
                    self.distinct,
                    ", besides {}".format(counted(unreadable, "unreadable file")) if unreadable else "",
                    self.max_bad_fraction,
                    self.switch,
                    self._last_fault,
                )
            )
        return None

    def _unreadable_error(self, file_count: int) -> DataError:
        faults = list(self.unreadable_files.values())
        kind = NoDataError if len(faults) >= file_count else DataBudgetError
        message = "Of {}, {:,} cannot be read as TFRecord files, which is more than {} allows.\n{}"
        return kind(message.format(counted(file_count, "file"), len(faults), self.switch, "\n".join(faults[:10])))

    def end_of_run(self) -> Optional[DataError]:
        self._pass_done = True
        return self.verdict()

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

"""The Python side of a guard: decides what becomes of an example that failed."""

import threading
from typing import Any, Callable, Dict, Generator, List, Optional, Sequence

import numpy as np

from resilient_train._diagnosis import Phase, Symptom, Verdict, diagnose
from resilient_train._errors import ResilientTrainError
from resilient_train._input.bisection import bad_rows
from resilient_train._input.context import GraphInputs
from resilient_train._input.downstream import GuardSite
from resilient_train._input.faults import Fault
from resilient_train._input.naming import NamedExample, identify
from resilient_train._input.provenance import Origin
from resilient_train._ledger.budget import Streak
from resilient_train._text import describe_error, listed


class EndOfData(Exception):
    """A ``py_func`` has ended the data, by ``StopIteration``."""


class BadExampleHandler:
    """Args:
    context: Of the graph.
    site: Where the guard is.
    rerunner: Runs the guard's work again, as ``ExampleRerunner`` does.
    level: Of the budget's counts. Whole batches are counted at the next.
    """

    def __init__(self, context: GraphInputs, site: GuardSite, rerunner: Any, level: int) -> None:
        self.site, self.rerunner = site, rerunner
        self._context, self._level = context, level
        self._admitted = 0
        self._lock = threading.Lock()
        # ReadFile passes a download that was cut short on as if it were the whole file.
        self._looks = context.policy.max_attempts if rerunner.reads_files else 1
        self._streak = Streak()

    def admit(self, count: int, batch_size: Optional[int] = None) -> int:
        """Counts inputs, and returns the serial number of the last."""
        with self._lock:
            self._context.skips.read(self._level, int(count if batch_size is None else batch_size))
            if batch_size is not None:
                self._context.skips.read(self._level + 1, count)
            self._admitted += int(count)
            return self._admitted - 1

    def verdicts(self, serial: int, origins: Sequence[Origin], values: Sequence[Any]) -> Generator[None, None, None]:
        """Yields once for each further try. It ends when the example is skipped, and raises to stop the run."""
        example = identify(origins, self.rerunner.element_of(values), "example {:,} of the input".format(serial + 1))
        error = yield from self._reruns(example, values)
        with self._lock:
            in_a_row = self._streak.add(serial)
        self._skip(example, origins, error, self._level, in_a_row=in_a_row)

    def batch_verdicts(
        self,
        serial: int,
        size: int,
        origins_of: Optional[Callable[[int], List[Origin]]],
        values: Sequence[Any],
        keeps: bool,
        try_rows: Optional[Callable[[List[int]], Optional[BaseException]]] = None,
    ) -> Generator[None, None, List[int]]:
        """The same for work on a batch. Returns the rows that are valid, if it is known which.

        Args:
            serial: Numbers the batch.
            size: Its examples.
            origins_of: For a row. None if the batch cannot be run in parts.
            values: As ``error_for`` takes them.
            keeps: Whether the caller can make use of the valid rows.
            try_rows: Runs the work on some rows, where the rerunner's own way would have an effect.
        """
        element = self.rerunner.element_of(values)
        batch = identify([], element, "batch {:,} of the input".format(serial + 1))
        error = yield from self._reruns(batch, values)

        def error_with(rows: List[int]) -> Optional[BaseException]:
            if try_rows:
                return try_rows(rows)
            return self.rerunner.error_for([value[rows] for value in element] + list(values[len(element) :]))

        bad = bad_rows(size, lambda rows: error_with(rows) is not None) if origins_of and size > 1 else []
        is_lone = size == 1 and origins_of is not None
        if not (is_lone or (bad and keeps)):
            names = [identify(origins_of(row), [], "").name for row in bad or range(size)] if origins_of else []
            name = "{} ({})".format(batch.name, listed(names, 3)) if any(names) else batch.name
            self._skip(batch._replace(name=name), [], error, self._level + 1, size, self._streak.add(serial))
            return []
        for row in bad or [0]:
            assert origins_of
            origins = origins_of(row)
            example = identify(
                origins, [value[row] for value in element], "example {} of {}".format(row + 1, batch.name)
            )
            with self._lock:
                in_a_row = self._streak.add(serial) if size == 1 else 1
            self._skip(example, origins, error_with([row] * size), self._level, in_a_row=in_a_row, holds_place=False)
        return [row for row in range(size) if bad and row not in bad]

    def _reruns(self, example: NamedExample, values: Sequence[Any]) -> Generator[None, None, Optional[BaseException]]:
        self._context.errors.check()
        if self.rerunner.python.take_stop_iteration() and self.rerunner.python.bug is None:
            raise EndOfData()
        error = self._look(example, values)
        for _ in range(self._context.policy.max_attempts * self._looks):
            if error is not None:
                break
            problem = "failed once, and passed on a second look."
            advice = "The storage may be unreliable, or a random draw may not suit this example."
            fault = Fault("second_look", example.name, problem, example.content, example.details, (), advice)
            self._context.skips.note(fault)
            self._context.skips.watch(self.rerunner.python.used, fault, None)
            yield
            error = self._look(example, values)
        return error

    def _look(self, example: NamedExample, values: Sequence[Any]) -> Optional[BaseException]:
        """The example's data error, or None if it passes now. Any other error is retried, or stops the run."""

        def attempt() -> Optional[BaseException]:
            for _ in range(self._looks):
                error = look()
                if error is None:
                    break
            return error

        def look() -> Optional[BaseException]:
            lenient = self.site.downstream.errors_ignored
            error = (None if lenient else self.rerunner.python.bug) or self.rerunner.error_for(values)
            if error is None or lenient or diagnose(Symptom.of(error, Phase.EXAMPLE)).verdict is Verdict.SKIP:
                return error
            raise error

        try:
            return self._context.retrier().call(attempt, Phase.EXAMPLE, "preparing " + example.name)
        except ResilientTrainError as error:
            self._context.errors.stop(error, site=self.site)
        except Exception as error:
            advice = diagnose(Symptom.of(error, Phase.EXAMPLE)).advice
            self._context.ledger.record(
                "warning", "{}: {}\n{}".format(example.name, describe_error(error), advice), **example.details
            )
            self._context.errors.stop(error, site=self.site)

    def _skip(
        self,
        example: NamedExample,
        origins: Sequence[Origin],
        error: Optional[BaseException],
        level: int,
        batch_size: int = 0,
        in_a_row: int = 1,
        holds_place: bool = True,
    ) -> None:
        reason = describe_error(error, 600) if error else "it fails in the pipeline each time, but not when run alone"
        whole: Dict[str, Any] = {"unit": "batch", "examples": batch_size} if batch_size else {}
        fault = Fault.of_example(example, reason, "function", **whole)
        place = tuple((origin.path, origin.offset, origin.index) for origin in origins)
        may_be_batch = not any(origin.path or len(origin.texts) == 1 for origin in origins)
        self._context.skips.skip(
            fault, self.site, level, place, error, holds_place, may_be_batch, examples=batch_size, in_a_row=in_a_row
        )


def batch_size_of(element: Sequence[Any]) -> int:
    return max((len(value) for value in element if np.ndim(value)), default=1)

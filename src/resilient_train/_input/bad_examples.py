"""The Python side of a guard: decides what becomes of an example that failed."""

import threading
from typing import Any, Callable, Generator, List, Optional, Sequence

import numpy as np

from resilient_train._diagnosis import Phase, Symptom, Verdict, diagnose
from resilient_train._errors import ResilientTrainError
from resilient_train._input.context import Fault, GuardSite, InputContext
from resilient_train._input.naming import Identity, identify
from resilient_train._input.provenance import DatasetInfo
from resilient_train._input.reader import open_records
from resilient_train._ledger.budget import Streak
from resilient_train._text import describe_error

#: A compressed file has to be decompressed up to a record to read it again. Past this offset, that is not done.
_MAX_COMPRESSED_LOOKUP = 64 << 20


class BadExampleHandler:
    """Args:
    context: Of the graph.
    place: Where the guard is.
    rerunner: Runs the guard's work again, as ``ExampleRerunner`` does.
    info: What is known of the work's input.
    same_every_time: Whether the work fails on the same inputs wherever it is run.
    on_admit: Is told how many inputs there have been, before each further one.
    """

    def __init__(
        self,
        context: InputContext,
        place: GuardSite,
        rerunner: Any,
        info: DatasetInfo,
        same_every_time: bool,
        on_admit: Callable[[int], None] = lambda count: None,
    ) -> None:
        self.place = place
        self.rerunner = rerunner
        self._on_admit = on_admit
        self._context = context
        self._info = info
        self._same_every_time = same_every_time
        self._admitted = 0
        self._lock = threading.Lock()
        # ReadFile passes a download that was cut short on as if it were the whole file.
        self._looks = context.policy.max_attempts if rerunner.reads_files else 1
        self._has_ended = False
        self._streak = Streak()

    def admit(self, count: int) -> Any:
        """Counts inputs, and returns the serial number of the first. It stops once after a ``py_func`` has."""
        if self._has_ended:
            self.forget_end()
            raise StopIteration
        with self._lock:
            self._context.read(self._info.level, int(count))
            self._on_admit(self._admitted)
            self._admitted += int(count)
            return np.int64(self._admitted - count)

    def forget_end(self) -> None:
        self._has_ended = False

    def verdicts(self, serial: int, source: Any, offset: Any, *values: Any) -> Generator[List[Any], None, None]:
        """Yields once for each further try. It ends when the example is skipped, and raises to stop the run."""
        self._context.check()
        if self.rerunner.python.take_stop_iteration() and self.rerunner.python.bug is None:
            self._has_ended = True
            return
        element = self.rerunner.element_of(values)
        fallback = "{} {:,} of the input".format("batch" if self._info.batched else "example", serial + 1)
        identity = identify(source, offset, element, lambda path, at: self._record_at(path, at, element), fallback)
        error = self._look(identity, values)
        for _ in range(self._context.policy.max_attempts * self._looks):
            if error is not None:
                break
            problem = "failed once, and passed on a second look."
            advice = "The storage may be unreliable, or a random draw may not suit this example."
            self._context.note(
                Fault("second_look", identity.name, problem, identity.content, identity.details, (), advice)
            )
            yield [np.int64(0)]
            error = self._look(identity, values)
        position = (np.array(source, object).tolist(), np.array(offset).tolist())
        self._skip(int(serial), str(position), identity, element, error)

    def _look(self, identity: Identity, values: Sequence[Any]) -> Optional[BaseException]:
        """The example's data error, or None if it passes now. Any other error is retried, or stops the run."""

        def attempt() -> Optional[BaseException]:
            for _ in range(self._looks):
                error = look()
                if error is None:
                    break
            return error

        def look() -> Optional[BaseException]:
            lenient = self.place.downstream.errors_ignored
            error = (None if lenient else self.rerunner.python.bug) or self.rerunner.error_for(values)
            if error is None or lenient or diagnose(Symptom.of(error, Phase.EXAMPLE)).verdict is Verdict.SKIP:
                return error
            raise error

        try:
            return self._context.retrier().call(attempt, Phase.EXAMPLE, "preparing " + identity.name)
        except ResilientTrainError as error:
            self._context.stop(error)
        except Exception as error:
            advice = diagnose(Symptom.of(error, Phase.EXAMPLE)).advice
            self._context.ledger.record(
                "warning", "{}: {}\n{}".format(identity.name, describe_error(error), advice), **identity.details
            )
            self._context.stop(error)

    def _skip(
        self, serial: int, position: str, identity: Identity, element: Sequence[Any], error: Optional[BaseException]
    ) -> None:
        reason = describe_error(error, 600) if error else "it fails in the pipeline each time, but not when run alone"
        size = max((len(value) for value in element if np.ndim(value)), default=1) if self._info.batched else 1
        unit = "batch" if self._info.batched else "example"
        problem = "a whole batch of {:,} failed, since the function works per batch. ".format(size) * (unit == "batch")
        details = dict(identity.details, error=reason, unit=unit, examples=size)
        fault = Fault("bad_example", identity.name, problem + reason, identity.content, details, identity.copies)
        with self._lock:
            in_a_row = self._streak.add(serial)
        self._context.skip(
            fault,
            self.place,
            self._info.level,
            position,
            error,
            self._same_every_time,
            examples=size,
            in_a_row=in_a_row,
        )

    def _record_at(self, path: str, offset: int, element: Sequence[Any]) -> Optional[bytes]:
        if self._info.raw_records and len(element) == 1:
            return element[0] if isinstance(element[0], bytes) else element[0].item()
        try:
            with open_records(self._context, path) as file:
                return None if file.compressed and offset > _MAX_COMPRESSED_LOOKUP else file.record_at(offset)
        except (OSError, ResilientTrainError):
            return None

"""Carries an exception from a guard through TensorFlow, which passes on only its text or the end of a queue."""

import collections
import threading
from typing import Any, Deque, NoReturn, Optional

from resilient_train._errors import ResilientTrainError, instead_of
from resilient_train._input.downstream import GuardSite
from resilient_train._input.rerun import is_quoted
from resilient_train._tf import tf

#: A script may catch these. Other types would tell a session to recover, or that its input has ended.
_DATA_ERRORS = (tf.errors.InvalidArgumentError, tf.errors.DataLossError, tf.errors.NotFoundError)


class ErrorRelay:
    """Of one graph."""

    def __init__(self) -> None:
        #: Why the input was stopped. From then on, each guard raises this.
        self.failure: Optional[BaseException] = None
        self._traceback: Any = None
        #: The errors that are on their way to a consumer, which may never come so far.
        self._stops: Deque[BaseException] = collections.deque(maxlen=64)
        self._lock = threading.Lock()

    @property
    def last_stop(self) -> Optional[BaseException]:
        return self.failure or (self._stops[-1] if self._stops else None)

    def check(self) -> None:
        if self.failure is not None:
            self.stop(self.failure)

    def stop(
        self, error: BaseException, cause: Optional[BaseException] = None, site: Optional[GuardSite] = None
    ) -> NoReturn:
        """Raises the error. Unless it reaches the consumer in order, every guard raises it from now on."""
        travels = site is not None and site.in_order and not site.downstream.errors_ignored
        with self._lock:
            if self.failure is None:
                error.__cause__ = cause or error.__cause__
                if site and travels:
                    site.stop = error
                    self._stops.append(error)
                    raise error
                self.failure, self._traceback = error, error.__traceback__
            failure = self.failure
        # Each raise would add to the traceback, which TensorFlow 2 takes quadratic time to quote.
        raise failure.with_traceback(self._traceback)

    def behind(self, error: BaseException) -> BaseException:
        """The exception that has come out of a session as ``error``."""
        real = self.failure or next((stop for stop in reversed(list(self._stops)) if is_quoted(stop, error)), error)
        if not isinstance(real, ResilientTrainError):
            return real
        self.failure = real
        return instead_of(real, real.__cause__) if isinstance(real.__cause__, _DATA_ERRORS) else real

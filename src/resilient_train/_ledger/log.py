"""Events in the log."""

import logging
import re
import sys
from typing import Callable

from resilient_train._ledger.events import Event, kind_of
from resilient_train._text import counted, printable, worded

LOGGER = logging.getLogger("resilient_train")

_NAMED_FAULTS = 20
_INTERVAL_SECS = 30


class _Fallback(logging.Handler):
    """Prints what no handler of the program's would. Python's own fallback leaves out the summary of a good run."""

    def emit(self, record: logging.LogRecord) -> None:
        if LOGGER.handlers == [self] and not (LOGGER.propagate and logging.getLogger().handlers):
            try:
                print(
                    "{}:resilient_train: {}".format(record.levelname, record.getMessage()), file=sys.stderr, flush=True
                )
            except (OSError, ValueError):
                self.handleError(record)


def _add_name(record: logging.LogRecord) -> bool:
    """For a program whose log does not show the names of loggers, as absl's does not."""
    formats = [getattr(each.formatter, "_fmt", "") or "" for each in logging.getLogger().handlers]
    if LOGGER.propagate and not all("name)" in each.replace("levelname", "") for each in formats):
        record.msg = "resilient_train: {}".format(record.msg)
    return True


def for_log(message: str) -> str:
    """Later lines are indented, so that no text from the data begins one."""
    return re.sub(r"\n(?!  )", "\n  ", worded(printable(message, limit=8000, keep_newlines=True)))


class Forwarding:
    """Of this process."""

    #: Passes an event to the supervisor, which ends the run with its own statement. False if there is none.
    send: Callable[[Event], bool] = lambda event: False


LOGGER.addFilter(_add_name)
LOGGER.addHandler(_Fallback())
if LOGGER.level == logging.NOTSET:
    LOGGER.setLevel(logging.INFO)


class EventLog:
    """Logs events. After the first faults in the data, it names one in each interval and counts the others."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._faults = 0
        self._unnamed = 0
        self._named_at = 0.0

    def write(self, event: Event) -> None:
        if Forwarding.send(event) and event.kind == "run_ended":
            return
        message = event.message
        if kind_of(event).loses_data or event.kind == "second_look":
            self._faults += 1
            if self._faults > _NAMED_FAULTS and self._clock() - self._named_at < _INTERVAL_SECS:
                self._unnamed += 1
                return
            if self._unnamed:
                message += "\n({} since the last one named.)".format(counted(self._unnamed, "more fault"))
            elif self._faults == _NAMED_FAULTS:
                message += "\n(From here on, one fault in {} s is named. The ledger has all.)".format(_INTERVAL_SECS)
            self._named_at, self._unnamed = self._clock(), 0
        LOGGER.log(
            logging.ERROR if event.details.get("outcome") == "stopped" else kind_of(event).level, "%s", for_log(message)
        )

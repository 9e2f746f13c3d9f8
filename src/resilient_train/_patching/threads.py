"""Tells of a thread that an exception ends. A loop that it feeds would wait for ever."""

import threading
from typing import Any, List

from resilient_train._patching.patch import Original, Replacement
from resilient_train._patching.scope import ProtectionScope
from resilient_train._supervisor import link
from resilient_train._text import describe_error, printable
from resilient_train._tf import tf


def _is_shutdown(error: Exception) -> bool:
    """The way in which threads that feed a session end with it."""
    return isinstance(error, (tf.errors.CancelledError, tf.errors.OutOfRangeError, StopIteration)) or (
        isinstance(error, RuntimeError) and "closed Session" in str(error)
    )


def _start(scope: ProtectionScope, original: Original, thread: Any) -> Any:
    if not scope.is_block or "run" in vars(thread):
        return original(thread)
    supervisor, stock_run = link.current(), thread.run

    def run() -> None:
        try:
            stock_run()
        except Exception as error:
            if not _is_shutdown(error):
                description = "The thread {} has died of {}".format(printable(thread.name), describe_error(error, 600))
                supervisor.thread_died(description)
                scope.custom_loop.ledger.warn_once(
                    description + "\nIf the training loop waits for it, that wait never ends. Under resilient-train "
                    "run, --hang-timeout-secs ends it."
                )
            raise
        finally:
            vars(thread).pop("run", None)

    thread.run = run  # Before Python 3.8, there is no hook for the exceptions of threads.
    return original(thread)


def replacements() -> List[Replacement]:
    return [Replacement(threading.Thread, "start", _start)]

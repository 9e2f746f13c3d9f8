"""Sees to it that a process which the harness has stopped does end. Python waits for each thread that is no daemon."""

import _thread
import os
import sys
import threading
import time
from typing import Callable

from resilient_train._ledger.log import LOGGER


def after_grace(grace_secs: float, code: int, is_meant: Callable[[], bool] = lambda: True) -> None:
    """Exits with ``code`` if such threads outlast the main one by the grace time, and ``is_meant`` then says so."""

    def wait() -> None:
        threading.main_thread().join()
        time.sleep(grace_secs)
        names = [thread.name for thread in threading.enumerate() if thread.is_alive() and not thread.daemon]
        if names and is_meant():
            LOGGER.warning("The run has stopped, and the process leaves without waiting for %s.", ", ".join(names))
            try:
                sys.stdout.flush()
            finally:
                os._exit(code)

    _thread.start_new_thread(wait, ())

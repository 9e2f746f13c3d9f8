"""The sessions of a protected block that belong to no Estimator, Slim or ``MonitoredTrainingSession`` call."""

import threading
from typing import Any, Callable, Optional, Set, TypeVar

from resilient_train._checkpoints import names
from resilient_train._checkpoints.save_restore import save_with_retries
from resilient_train._input.context import InputContext
from resilient_train._ledger import Ledger
from resilient_train._ledger.log import LOGGER
from resilient_train._policy import Policy
from resilient_train._retry import Retrier
from resilient_train._text import printable
from resilient_train._tf import tf
from resilient_train._tf.gfile import file_system
from resilient_train._training.run import Run

T = TypeVar("T")


class CustomLoopRun(Run):
    """The loop is the user's own, so no step is repeated and no checkpoint is chosen."""

    DEFAULT_DIRECTORY = "resilient_train_run"

    def __init__(self, policy: Policy, ledger: Ledger, is_default: bool) -> None:
        super().__init__(policy, ledger, "train")
        self._is_default = is_default
        self._saved_in: Set[str] = set()
        if is_default:
            ledger.on_first_write = lambda: LOGGER.warning(
                "No model directory is known, so the ledger goes to %s. To choose, give --model-dir, or "
                "protect(model_dir=...).",
                printable(ledger.model_dir or ""),
            )
        self.link.default_ledger(ledger.model_dir or "")

    def run_session(self, graph: Any, action: Callable[[], T]) -> T:
        """One ``Session.run``. On the main thread, it counts as a step."""
        is_step = threading.current_thread() is threading.main_thread()
        try:
            if not is_step:
                return action()
            with self.link.activity("training"):
                result = action()
        except tf.errors.OpError as error:
            getattr(graph, InputContext.ATTRIBUTE).raise_for(error)
            raise
        self.steps_done += 1
        self.link.stepped(None)
        return result

    def save(self, save: Callable[[], Optional[str]], saver: Any, path: str, step: Optional[int]) -> Optional[str]:
        directory = names.split(path)[0] or "."
        if step is not None and not self._saved_in:  # A script that never restores is stopped before it overwrites.
            self.link.enter(directory, "chief-0", has_ledger=False)
            self.link.resumed(step)
            self._saved_in.add(directory)
        with self.link.activity("saving"):
            attempts = Retrier(self.policy, self.ledger.record, self._wait)
            prefix = save_with_retries(save, saver, path, attempts, self.ledger, keeps_last_good=False)
        if prefix and step is not None and directory in self._saved_in and self.link.supervised:
            self.link.checkpoint(prefix, step, names.files_of(file_system(prefix), prefix))
        return prefix

    def end(self, error: Optional[BaseException]) -> None:
        """A healthy loop that named no directory leaves nothing behind."""
        if self.ledger.report().events or (not self._is_default and self.steps_done):
            is_clean_exit = isinstance(error, SystemExit) and not error.code
            self.ledger.end_run(None if is_clean_exit else error, "")

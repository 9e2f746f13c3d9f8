"""The sessions of a protected block that belong to no Estimator, Slim or ``MonitoredTrainingSession`` call."""

import os
import threading
from typing import Any, Callable, Optional, Set, TypeVar

from resilient_train._checkpoints import names
from resilient_train._input.context import InputContext
from resilient_train._ledger import Ledger
from resilient_train._ledger.log import LOGGER
from resilient_train._policy import Policy
from resilient_train._text import printable
from resilient_train._tf.attached import attached_or_new
from resilient_train._training.run import Run
from resilient_train._user_files import file_system

T = TypeVar("T")


class CustomLoopRun(Run):
    """The loop is the user's own, so no step is repeated and no checkpoint is chosen."""

    DEFAULT_DIRECTORY = "resilient_train_run"

    def __init__(self, policy: Policy, model_dir: Optional[str]) -> None:
        self._is_default = model_dir is None
        directory = model_dir or os.path.abspath(self.DEFAULT_DIRECTORY)

        def announce() -> None:
            if self._is_default:
                LOGGER.warning(
                    "No model directory is known, so the ledger goes to %s. To choose, give --model-dir, or "
                    "protect(model_dir=...).",
                    printable(directory),
                )

        ledger = Ledger(policy, directory, file_system(directory), "loop", on_first_write=announce)
        super().__init__(policy, ledger, "train")
        self._saved_in: Set[str] = set()
        self.link.default_ledger(directory)

    def run_session(self, graph: Any, action: Callable[[], T]) -> T:
        """One ``Session.run``. On the main thread, it counts as a step."""
        is_step = threading.current_thread() is threading.main_thread()
        with attached_or_new(graph, InputContext).real_errors():
            if not is_step:
                return action()
            with self.link.activity("training"):
                result = action()
        self.steps_done += 1
        self.link.stepped(None)
        return result

    def save(self, save: Callable[[], Optional[str]], saver: Any, path: str, step: Optional[int]) -> Optional[str]:
        directory = names.split(path)[0] or "."
        if step is not None and not self._saved_in:  # A script that never restores is stopped before it overwrites.
            self.link.enter(directory, "chief-0", has_ledger=False)
            self.link.resumed(step)
            self._saved_in.add(directory)
        prefix = self.save_with_retries(save, saver, path, keeps_last_good=False)
        if prefix and step is not None and directory in self._saved_in:
            self.report_checkpoint(prefix, step)
        return prefix

    def end(self, error: Optional[BaseException]) -> None:
        """A healthy loop that named no directory leaves nothing behind."""
        if self.ledger.report().events or (not self._is_default and self.steps_done):
            is_clean_exit = isinstance(error, SystemExit) and not error.code
            self.ledger.end_run(None if is_clean_exit else error, "")

"""The start of a dry run's child. TensorFlow is imported by the script, which may set it up first."""

import contextlib
import json
import os
import sys
import traceback
from typing import Any, Callable, Optional

from resilient_train._check.parallel import follow_parent
from resilient_train._dry_run import no_writes
from resilient_train._dry_run.reporter import Reporter
from resilient_train._dry_run.scratch import Scratch
from resilient_train._dry_run.state import JOB_FILE
from resilient_train._errors import DataError
from resilient_train._files import LOCAL
from resilient_train._launch import _run_as_main
from resilient_train._ledger.log import LOGGER
from resilient_train._patching import imports
from resilient_train._protect import _is_slim, _is_watched, protect
from resilient_train._supervisor.job import Job
from resilient_train._text import Wording, describe_error

_NO_CALL = "The script {} before it came to Estimator.train, train_and_evaluate or slim.learning.train."


def main(directory: str) -> None:
    extends_path = sys.path[:1] == [""]
    del sys.path[:extends_path]
    follow_parent()
    job, reporter = Job(**json.loads(LOCAL.read(os.path.join(directory, JOB_FILE)).decode())), Reporter(directory)
    policy = job.policy.replace(guard_input=True)
    sys.argv = [job.target, *job.arguments]
    Wording.flag_prefix = "--"
    LOGGER.disabled = True  # The parent prints each event as a finding.
    with contextlib.ExitStack() as stack:
        stack.enter_context(no_writes.FILES.active(Scratch(reporter), all_threads=True))
        stack.enter_context(protect(policy, model_dir=directory))  # First, so that the patches below come before its.
        stack.enter_context(imports.watching(_is_watched, _on_import(stack, reporter)))
        try:
            _run_as_main(job, extends_path)
        except SystemExit as leaving:
            reporter.end(_NO_CALL.format("exited" + " with {!r}".format(leaving.code) * bool(leaving.code)))
        except DataError as error:  # As from the checks of a detection config.
            reporter.add("input_stops", describe_error(error))
            reporter.end()
        except Exception as error:
            traceback.print_exc()
            reporter.end(_NO_CALL.format("failed") + " " + describe_error(error, 600))
        reporter.end(_NO_CALL.format("ended"))


def _on_import(stack: contextlib.ExitStack, reporter: Reporter) -> Callable[[], None]:
    calls: Optional[Any] = None
    is_busy = False

    def patch_what_is_imported() -> None:
        nonlocal calls, is_busy
        if is_busy or "tensorflow" not in sys.modules:
            return
        is_busy = True  # The import below comes back here.
        try:
            from resilient_train._dry_run.training_calls import TrainingCalls

            calls = calls or TrainingCalls(stack, reporter)
            for name, module in list(sys.modules.items()):
                if _is_slim(name) and hasattr(module, "train"):
                    calls.add_slim(module)
        finally:
            is_busy = False

    return patch_what_is_imported

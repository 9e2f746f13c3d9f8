"""Runs the script in a child, so that a decoder's crash or an input's hang is a finding too."""

import json
import os
import subprocess
import tempfile
import time
from typing import BinaryIO, Dict

from resilient_train._check.findings import Finding, Result
from resilient_train._check.settings import Advance, Progress
from resilient_train._dry_run import findings
from resilient_train._dry_run.state import JOB_FILE, State
from resilient_train._errors import UsageError
from resilient_train._files import LOCAL
from resilient_train._ledger.events import read_events
from resilient_train._supervisor import reaper
from resilient_train._supervisor.exit_status import signal_name
from resilient_train._supervisor.job import Job, python_command
from resilient_train._text import counted

_POLL_SECS = 0.1
_DEFAULT_HANG_SECS = 600.0


def dry_run(job: Job, environment: Dict[str, str], output: BinaryIO, progress: Progress, max_listed: int) -> Result:
    """Raises ``UsageError`` if the script has no training input that could be read. It prints to ``output``."""
    hang_secs = job.policy.hang_timeout_secs or _DEFAULT_HANG_SECS
    with tempfile.TemporaryDirectory(prefix="resilient-dry-run-") as directory:
        LOCAL.write(os.path.join(directory, JOB_FILE), json.dumps(job._asdict()).encode())
        command = python_command("_dry_run.child", directory)
        child = subprocess.Popen(command, env=environment, stdout=output, stderr=output)
        try:
            with progress(job.target, 0, "batch") as advance:
                has_hung = _hangs(child, directory, hang_secs, advance)
        finally:
            if child.poll() is None:
                reaper.kill([child.pid, *reaper.descendants(child.pid)])
            status = child.wait()
        state, events = State.read(directory), list(read_events(LOCAL, directory))
    death = "The process ended with " + (signal_name(-status) if status < 0 else "status {}".format(status))
    if state.refusal or not (state.trainer or state.has_ended):
        raise UsageError(state.refusal or death + " before it came to a training call.")
    result = findings.result_of(job.target, state, events, max_listed)
    if not state.has_ended:
        hang = "No batch came for {:g} s. If the input is that slow, raise --hang-timeout-secs".format(hang_secs)
        where = "after {} or more".format(counted(state.batches, "batch", "batches"))
        result.add([Finding("input_stops", job.target, (hang if has_hung else death) + ".", name=where)])
    return result


def _hangs(child: "subprocess.Popen[bytes]", directory: str, hang_secs: float, advance: Advance) -> bool:
    """Waits for the child. What the script does before its training call may take any time."""
    batches, moved_at = 0, time.monotonic()
    while child.poll() is None:
        state = State.read(directory)
        if state.batches > batches or not (state.trainer or batches):
            advance(state.batches - batches)
            batches, moved_at = state.batches, time.monotonic()
        if time.monotonic() - moved_at > hang_secs:
            return True
        time.sleep(_POLL_SECS)
    return False

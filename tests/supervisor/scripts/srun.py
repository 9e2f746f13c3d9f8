"""Starts two tasks, and kills both at SIGTERM, as srun does, or when one fails, as with its --kill-on-bad-exit."""

import contextlib
import os
import signal
import subprocess
import sys


def kill_all(*_):
    for task in tasks:
        with contextlib.suppress(OSError):
            os.killpg(task.pid, signal.SIGKILL)
    os._exit(137)


step = dict(os.environ, SLURM_NTASKS="2", SLURM_JOB_ID="7", SLURM_STEP_ID="0")
tasks = [subprocess.Popen(sys.argv[1:], env=dict(step, SLURM_PROCID=n), start_new_session=True) for n in "01"]
signal.signal(signal.SIGTERM, kill_all)
for _ in tasks:
    if os.wait()[1]:
        kill_all()

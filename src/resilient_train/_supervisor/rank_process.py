"""Sends SIGTERM to a rank itself.

Its launcher would leave it no time to save: ``srun`` answers SIGTERM with SIGKILL, Open MPI follows it with SIGKILL
after 1 s, and ``horovodrun`` after 5 s.
"""

import contextlib
import os
import signal
import socket
import subprocess
from typing import NamedTuple, Optional, Sequence

from resilient_train import _roles
from resilient_train._files import LOCAL

_SCANCEL_SECS = 10


class RankProcess(NamedTuple):
    """Everything in it is a JSON value."""

    host: str
    pid: int
    #: As in "1234.0". It is empty outside Slurm.
    slurm_step: str
    #: How many ranks there are, if the launcher says.
    size: Optional[int]

    @classmethod
    def current(cls) -> "RankProcess":
        job, step = (os.environ.get(name) for name in ("SLURM_JOB_ID", "SLURM_STEP_ID"))
        slurm_step = "{}.{}".format(job, step) if job and step else ""
        return cls(socket.gethostname(), os.getpid(), slurm_step, _roles.launched_as()[1])

    def is_here(self, word: str) -> bool:
        """``word`` is on the command line of this launch's ranks alone. A container has process ids of its own."""
        try:
            return self.host == socket.gethostname() and word.encode() in LOCAL.read(
                "/proc/{}/cmdline".format(self.pid)
            )
        except OSError:
            return False


def terminate(ranks: Sequence[RankProcess], word: str, by_srun: bool) -> bool:
    """Returns whether all of them could be reached. Under another launcher, a Slurm step is not the ranks' own."""
    here = [rank for rank in ranks if rank.is_here(word)]
    if len(here) < len(ranks) and by_srun and ranks[0].slurm_step:
        with contextlib.suppress(OSError, subprocess.SubprocessError):
            subprocess.run(["scancel", "--signal=TERM", ranks[0].slurm_step], timeout=_SCANCEL_SECS, check=True)
            return True
    for rank in here:
        with contextlib.suppress(OSError):
            os.kill(rank.pid, signal.SIGTERM)
    return len(here) == len(ranks)

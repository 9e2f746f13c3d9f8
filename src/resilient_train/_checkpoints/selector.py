"""Looks after the checkpoints of one model directory for the length of a run."""

import os
from typing import Any, Callable, List, Optional

from resilient_train._checkpoints import names
from resilient_train._checkpoints.resume import prepare
from resilient_train._checkpoints.verify import CheckpointStatus
from resilient_train._checkpoints.weights import LiveWeights
from resilient_train._errors import NonFiniteError
from resilient_train._files import join
from resilient_train._ledger import Ledger
from resilient_train._policy import Policy
from resilient_train._text import listed
from resilient_train._tf.attached import attached_or_new
from resilient_train._user_files import file_system


def check_weights(session: Any) -> None:
    graph = session.graph
    found = attached_or_new(graph, LiveWeights, lambda: LiveWeights(graph)).non_finite(session)
    if found:
        raise NonFiniteError("The weights hold NaN or infinity, so they are not saved: " + listed(found))


def same_directory(one: str, other: str) -> bool:
    return one.rstrip("/") == other.rstrip("/") or os.path.realpath(one) == os.path.realpath(other)


class CheckpointSelector:
    """Only the process that saves in the directory has one.

    A checkpoint on remote storage is not downloaded just to be verified. It is read whole only after a restore has
    failed, or has given weights that are not finite.
    """

    def __init__(
        self,
        model_dir: str,
        ledger: Ledger,
        policy: Policy,
        on_good: Callable[[str, int], None] = lambda prefix, step: None,
    ) -> None:
        """``on_good`` gets the prefix and the step of each checkpoint that is chosen."""
        self.model_dir = model_dir
        self.save_path = join(model_dir, names.DEFAULT_BASENAME)
        self.basenames: List[str] = [names.DEFAULT_BASENAME]
        self.external: List[str] = []
        self.keep: Optional[int] = 5
        #: What the next session restores.
        self.resume: Optional[CheckpointStatus] = None
        #: Whether the last choice passed over a newer checkpoint.
        self.fell_back = False
        self.deep = file_system(model_dir).is_local
        self._on_good = on_good
        self._ledger, self._policy = ledger, policy
        self._is_current = False

    @property
    def step(self) -> int:
        return (self.resume.step or 0) if self.resume else 0

    def choose(self, deep: bool = False) -> None:
        """Prepares the directory for a restore, unless nothing has happened since the last time."""
        if self._is_current and (self.deep or not deep):
            return
        self.deep |= deep
        found = prepare(self.model_dir, self._ledger, self._policy, self.basenames, self.external, self.deep, self.keep)
        self.resume, self._is_current = found.resume, True
        self.fell_back |= bool(found.rejected)
        if self.resume:
            self._on_good(self.resume.prefix, self.step)

    def add_basenames(self, save_paths: List[str]) -> None:
        """A lost state file is rebuilt only from checkpoints with a name that the run itself saves under."""
        new = {names.split(path)[1] for path in save_paths if self.owns(path)} - set(self.basenames)
        if new:
            self.basenames += new
            self._is_current &= self.resume is not None

    def outdate(self) -> None:
        self._is_current = False

    def is_chosen(self, path: str) -> bool:
        return self.resume is not None and names.split(self.resume.prefix)[1] == names.split(path)[1]

    def choose_another(self, failed_path: str) -> bool:
        """After a failed restore: whether that was of our choice, and there is a different one now."""
        if not self.is_chosen(failed_path):
            return False
        self.outdate()
        set_aside = len(self._ledger.report().checkpoints_set_aside)
        self.choose(deep=True)
        return len(self._ledger.report().checkpoints_set_aside) > set_aside

    def owns(self, save_path: str) -> bool:
        return same_directory(names.split(save_path)[0] or ".", self.model_dir)

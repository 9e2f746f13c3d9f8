"""What the training code tells its supervisor, and asks of it."""

import contextlib
import os
from typing import ContextManager, NamedTuple, Optional, Sequence


class Plan(NamedTuple):
    """What is left to do of one training call."""

    #: The global step at which the call ends. With None, it ends with its input.
    target: Optional[int]
    #: Whether an earlier launch completed the call.
    done: bool = False
    #: Where an earlier launch began the call, if this launch takes it up again.
    start: Optional[int] = None


class Link:
    """The link of a process that has no supervisor. ``supervised.SupervisedLink`` is the other form."""

    supervised = False
    relaunched = False

    def enter(self, model_dir: str, role: str, has_ledger: bool = True) -> None:
        """Claims a role, such as "chief-0", in a model directory. Repeated calls are cheap.

        The supervisor's ledger moves there too, unless the caller keeps its own elsewhere.

        Raises:
            ResilientTrainError: Another supervisor has the role, or a relaunch has changed its directory.
        """

    def default_ledger(self, directory: str) -> None:
        """Says where the ledger of a hand-written loop is."""

    def activity(self, name: str) -> ContextManager[object]:
        """Says what this thread does: "training", "starting", "saving", "evaluating" or "waiting"."""
        return contextlib.ExitStack()

    def stepped(self, step: Optional[int]) -> None:
        """Reports a completed training step, with the global step if that is known."""

    def devices(self, has_gpu: bool) -> None:
        """Reports on a new session that did not ask to go without a GPU.

        Raises:
            RestartRequiredError: An earlier launch had a GPU, and this session has none.
        """

    def checkpoint(self, prefix: str, step: int, files: Sequence[str]) -> None:
        """Names the newest checkpoint that is known to be good, with the paths of its files."""

    def begin_training(
        self, model_dir: str, step: int, steps: Optional[int], max_steps: Optional[int], fell_back: bool = False
    ) -> Plan:
        """Plans a training call that is about to restore ``step``. Call it once, however often the call retries.

        Args:
            model_dir: The directory of the call.
            step: The global step of the checkpoint, or 0 without one.
            steps: The call's own argument.
            max_steps: The call's own argument.
            fell_back: Whether a newer checkpoint was set aside, so that a lower step is expected.

        Raises:
            ResilientTrainError: The step is lower than an earlier launch left it.
        """
        return Plan(max_steps if steps is None else step + steps)

    def end_training(self, step: int) -> None:
        """Reports that the call which was planned last is complete. It does no harm after a plan that is done."""

    def resumed(self, step: int, fell_back: bool = False) -> None:
        """Makes the check of ``begin_training`` alone, for the directory that was entered last."""

    def failed(self, error: BaseException) -> None:
        """Reports an exception that ends a protected call, since the script may turn it into a bare exit code."""


_UNSUPERVISED = Link()
_installed = (0, _UNSUPERVISED)


def current() -> Link:
    """This process's link. A process that the script forks or spawns has no supervisor."""
    pid, link = _installed
    return link if pid == os.getpid() else _UNSUPERVISED


def install(link: Link) -> None:
    global _installed
    _installed = (os.getpid(), link)

"""What the training code tells its supervisor, and asks of it."""

import contextlib
import os
from typing import Callable, ContextManager, List, NamedTuple, Optional, Sequence, TypeVar

from resilient_train._rules import RelaunchFacts

T = TypeVar("T")


class Plan(NamedTuple):
    """What is left to do of one training call."""

    #: The global step at which the call ends. With None, it ends with its input.
    target: Optional[int]
    #: Whether an earlier launch completed the call.
    done: bool = False
    #: Where an earlier launch began the call, if this launch takes it up again.
    start: Optional[int] = None
    #: Whether an earlier launch saved the call's last step, but died before the call returned.
    was_cut_short: bool = False


class LoopSave(NamedTuple):
    """A checkpoint that a hand-written loop has saved."""

    prefix: str
    #: The steps behind it, over all launches.
    step: int
    files: List[str]
    #: Of those files, if they are local.
    sizes: List[int]
    #: Is the same for each copy of the checkpoint.
    digest: str
    #: Is the same for each model that has the same variables.
    model: str


class LoopLedger(NamedTuple):
    """Where the ledger of a hand-written loop is."""

    directory: str
    #: Where it is to be when the run has ended.
    destination: str
    #: The writers whose files belong to the run.
    writers: List[str]


class Link:
    """The link of a process that has no supervisor. ``supervised.SupervisedLink`` is the other form."""

    supervised = False
    relaunched = False
    #: As the last launch left it.
    loop_ledger: Optional[LoopLedger] = None
    #: Outlasts a launch, and is removed when the run ends.
    spare_directory: Optional[str] = None

    def enter(self, model_dir: str, role: str, has_ledger: bool = True) -> None:
        """Claims a role, such as "chief-0", in a model directory. Repeated calls are cheap.

        The supervisor's ledger moves there too. Without ``has_ledger``, nothing at all is put there.

        Raises:
            ResilientTrainError: Another supervisor has the role, or a relaunch has changed its directory.
        """

    def place_ledger(self, place: LoopLedger) -> None:
        """Says where the ledger of a hand-written loop is."""

    def activity(self, name: str) -> ContextManager[object]:
        """Says what this thread does: "training", "starting", "replaying", "saving", "evaluating" or "waiting".

        Only "waiting" may take any time, however idle the process is.
        """
        return contextlib.ExitStack()

    def ran(self) -> None:
        """Reports that a session run of any kind has ended."""

    def left_loop(self) -> None:
        """Reports that a session which trained has been closed, so that no further step is due."""

    def thread_died(self, description: str) -> None:
        """Reports a thread that an exception has ended."""

    def stepped(self, step: Optional[int]) -> None:
        """Reports a completed training step, with the global step if that is known."""

    def in_lockstep(self) -> None:
        """Reports that this process is one of several ranks, and so cannot be relaunched alone."""

    def devices(self, has_gpu: bool) -> None:
        """Reports on a new session that did not ask to go without a GPU.

        Raises:
            RestartRequiredError: An earlier launch had a GPU, and this session has none.
        """

    def checkpoint(self, prefix: str, step: int, files: Sequence[str]) -> None:
        """Names the newest checkpoint that is known to be good, with the paths of its files."""

    def progressed(self, step: int) -> None:
        """Reports a step that a relaunch would begin at, though the script has no checkpoint of it."""

    def may_end_hang(self, is_so: bool) -> None:
        """Says whether the process may be ended now, should it stay idle for far longer than any step has taken."""

    def with_user_word(self, facts: RelaunchFacts) -> RelaunchFacts:
        """With what the options say of the script."""
        return facts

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

    def journaled(self, model_dir: str, name: str, action: Callable[[], T], is_valid: Callable[[T], bool] = bool) -> T:
        """For what a script is given between its training calls.

        After a call that a relaunch has left out, this gives what ``action`` gave the first time.

        Raises:
            ResilientTrainError: That is no longer valid, and the script has gone too far to do without it.
        """
        return action()

    def read_progress(self, path: str) -> None:
        """Reports that the script itself reads a file or lists a directory."""

    def check_relaunch(self, facts: RelaunchFacts) -> None:
        """Raises ``ResilientTrainError`` in a relaunch that must not go on."""

    def took_weights(self, model: str) -> None:
        """Reports that a hand-written loop has fetched all the weights that it trains."""

    def saved_earlier(self, digest: str) -> Optional[int]:
        """The step of a checkpoint that a hand-written loop saved in an earlier launch. None for any other."""
        return None

    def has_saved_in(self, directory: str) -> bool:
        """Whether an earlier launch saved a checkpoint there."""
        return False

    def loop_begins(self, model: str, has_resumed: bool) -> None:
        """Reports that a session of a hand-written loop is about to take its first step.

        Raises:
            CheckpointError: The last launch saved this model, and the session has not restored it.
        """

    def loop_saves(self, directory: str, has_resumed: bool) -> None:
        """Reports that a hand-written loop is about to save.

        Raises:
            CheckpointError: An earlier launch saved there, and the session has not restored what that saved.
        """

    def loop_saved(self, save: LoopSave) -> None:
        """Names a hand-written loop's new checkpoint."""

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

"""Works out which checkpoint of a directory a run resumes from, and leaves the directory so that TensorFlow does."""

import itertools
import os
from typing import List, NamedTuple, Optional, Sequence

from resilient_train._checkpoints import last_good, names, state
from resilient_train._checkpoints.state import State, is_elsewhere, path_of, read_state
from resilient_train._checkpoints.verify import CheckpointStatus, verify
from resilient_train._diagnosis import Phase
from resilient_train._errors import CheckpointError
from resilient_train._files import FileSystem, join
from resilient_train._ledger import Ledger
from resilient_train._ledger.events import DIRECTORY
from resilient_train._policy import Policy
from resilient_train._retry import Retrier
from resilient_train._text import printable
from resilient_train._user_files import file_system


class ResumePlan(NamedTuple):
    model_dir: str
    state: State
    #: The checkpoints that were verified, in the order in which a run tries them. After those come any others.
    statuses: List[CheckpointStatus]
    #: The one that a run resumes from.
    resume: Optional[CheckpointStatus]
    #: The bad ones that a run meets before it.
    rejected: List[CheckpointStatus]
    #: The names of the checkpoints that a run would try, most wanted first.
    candidates: List[str]

    @property
    def nothing_usable(self) -> bool:
        """Whether a run stops: there was training here, and nothing good is left of it."""
        if self.resume:
            return False
        return self.state.condition != "missing" or any(status.step != 0 for status in self.rejected)


def plan_resume(
    model_dir: str,
    basenames: Sequence[str] = (names.DEFAULT_BASENAME,),
    external: Sequence[str] = (),
    deep: bool = True,
    everything: bool = True,
) -> ResumePlan:
    """Verifies a directory's checkpoints.

    Args:
        model_dir: The directory.
        basenames: What the run's own checkpoints are called. It matters when the state file cannot tell.
        external: Prefixes that are never the run's own, such as one to warm-start from.
        deep: As for ``verify``.
        everything: Whether to go on after the one to resume from is found.
    """
    fs = file_system(model_dir)
    present = list(names.checkpoints_in(fs, model_dir))
    state = read_state(fs, model_dir, present)
    excluded = {os.path.abspath(prefix) for prefix in external}
    own = [name for name in present if os.path.abspath(join(model_dir, name)) not in excluded]
    candidates = _in_order(state, own, basenames)
    prefixes = [path_of(model_dir, entry) for entry in candidates]
    kept = last_good.find(fs, model_dir) if candidates or state.condition != "missing" else None
    if kept and (names.step_in(kept) or 0) <= _ceiling(state):
        step = names.step_in(kept) or 0
        prefixes.insert(sum((names.step_in(prefix) or 0) >= step for prefix in prefixes), kept)

    statuses: List[CheckpointStatus] = []
    rejected: List[CheckpointStatus] = []
    resume = None
    for prefix in prefixes:
        if resume and not everything:
            break
        status = verify(prefix, deep)
        statuses.append(status)
        if not resume and status.good:
            resume = status
        elif not resume:
            rejected.append(status)
    if everything:
        statuses += [verify(join(model_dir, name), deep) for name in present if name not in candidates]
    return ResumePlan(model_dir, state, statuses, resume, rejected, candidates)


def _ceiling(state: State) -> float:
    """A state file that names an older checkpoint than there are is obeyed."""
    step = names.step_in(state.listed[-1]) if state.listed else None
    return float("inf") if step is None else step


def _in_order(state: State, present: Sequence[str], basenames: Sequence[str]) -> List[str]:
    current = state.listed[-1:]
    known = {*basenames, *(names.basename_of(entry) for entry in current if not is_elsewhere(entry))}
    unlisted = [name for name in present if names.basename_of(name) in known and names.step_in(name) is not None]
    listed = [entry for entry in reversed(state.listed[:-1]) if entry in present]
    older = [name for name in dict.fromkeys(listed + unlisted) if name not in current]
    older = [name for name in older if (names.step_in(name) or 0) <= _ceiling(state)]
    return current + sorted(older, key=lambda name: -(names.step_in(name) or 0))


_STATE_FAULTS = {
    "missing": "was missing, so TensorFlow would have started from step 0",
    "garbled": "was garbled",
    "moved": "pointed to another directory, from which this one was moved or copied",
}


def prepare(
    model_dir: str,
    ledger: Ledger,
    policy: Policy,
    basenames: Sequence[str] = (names.DEFAULT_BASENAME,),
    external: Sequence[str] = (),
    deep: bool = True,
    keep: Optional[int] = 5,
) -> ResumePlan:
    """Sets bad checkpoints aside and repairs the state file. Only the one process that saves there may call this.

    ``keep`` is the saver's ``max_to_keep``. The other arguments are those of ``plan_resume``.

    Raises:
        CheckpointError: None is good. Nothing has been changed then.
    """
    fs = file_system(model_dir)
    found = Retrier(policy, ledger.record_retry).call(
        lambda: plan_resume(model_dir, basenames, external, deep, everything=False),
        Phase.READ,
        "verifying the checkpoints",
    )
    if found.nothing_usable:
        raise CheckpointError(_nothing_good(found))
    for status in found.rejected:
        _set_aside(fs, found, status, ledger)
    if not found.resume:
        last_good.discard(fs, model_dir)
        return found
    name = names.split(found.resume.prefix)[1]
    if found.resume.prefix == last_good.find(fs, model_dir):
        last_good.duplicate(fs, names.files_of(fs, found.resume.prefix), model_dir)
        found = found._replace(resume=found.resume._replace(prefix=join(model_dir, name)))
    if found.rejected or found.state.condition != "sound":
        _rewrite_state(fs, found, name, keep, ledger)
    return found


def _nothing_good(found: ResumePlan) -> str:
    lines = ["{}: {}.".format(printable(status.prefix), status.problem) for status in found.rejected]
    return (
        "There has been training in {}, but no checkpoint there can be resumed from, so the run stops. Nothing was "
        "changed.\n{}\nRestore a checkpoint from a backup. To start from step 0, use an empty directory.".format(
            printable(found.model_dir), "\n".join(lines) or "The state file is garbled, and there is no checkpoint."
        )
    )


def _set_aside(fs: FileSystem, found: ResumePlan, status: CheckpointStatus, ledger: Ledger) -> None:
    name = names.split(status.prefix)[1]
    is_ours = status.prefix in (join(found.model_dir, name), last_good.find(fs, found.model_dir))
    files = names.files_of(fs, status.prefix) if is_ours else []
    folder = None
    if files:
        choices = (join(found.model_dir, DIRECTORY, "set_aside", "{}.{}".format(name, n)) for n in itertools.count(1))
        folder = next(choice for choice in choices if not fs.exists(choice))
        fs.makedirs(folder)
        for path in files:
            fs.move(path, join(folder, names.split(path)[1]))
    ledger.record(
        "checkpoint_set_aside",
        "{} cannot be restored: {}.\n{}The run goes on from {}.".format(
            printable(status.prefix),
            status.problem,
            "Its files are now in {}. ".format(printable(folder)) if folder else "",
            printable(names.split(found.resume.prefix)[1]) if found.resume else "the start",
        ),
        name=name,
        step=status.step,
        problem=status.problem,
        moved_to=folder,
    )


def _rewrite_state(fs: FileSystem, found: ResumePlan, name: str, keep: Optional[int], ledger: Ledger) -> None:
    assert found.resume
    current = name if found.resume.prefix == join(found.model_dir, name) else found.state.listed[-1]
    present = names.checkpoints_in(fs, found.model_dir)
    older: List[str] = [entry for entry in reversed(found.candidates) if entry in present and entry != current]
    if found.state.listed:
        older = [entry for entry in older if entry in found.state.listed]
    elif keep:  # The saver deletes all that is listed, in time, and any further ones were kept on purpose.
        older = older[max(0, len(older) - keep + 1) :]
    state.write_state(fs, found.model_dir, older + [current])
    if found.state.condition != "sound":
        ledger.record(
            "state_repaired",
            "The state file {} {}. It now names {}.".format(
                printable(join(found.model_dir, state.NAME)), _STATE_FAULTS[found.state.condition], printable(current)
            ),
            condition=found.state.condition,
            checkpoint=current,
        )

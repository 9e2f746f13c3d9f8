"""Works out which checkpoint of a directory a run resumes from, and leaves the directory so that TensorFlow does."""

import functools
import itertools
import os
import re
import shlex
from typing import Callable, List, NamedTuple, Optional, Sequence, Tuple

from resilient_train._checkpoints import last_good, names, past_runs, state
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
from resilient_train._user_files import file_system, is_checkpoint_table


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
    basenames: Optional[Sequence[str]] = (names.DEFAULT_BASENAME,),
    external: Sequence[str] = (),
    deep: bool = True,
    everything: bool = True,
    verify: Callable[[str, bool], CheckpointStatus] = verify,
    spare_in: Optional[str] = None,
) -> ResumePlan:
    """Verifies a directory's checkpoints.

    Args:
        model_dir: The directory.
        basenames: What the run's own checkpoints are called. It matters when the state file cannot tell. None is
            for a script that names and numbers them as it likes.
        external: Prefixes that are never the run's own, such as one to warm-start from.
        deep: As for ``verify``.
        everything: Whether to go on after the one to resume from is found.
        verify: Judges one checkpoint.
        spare_in: Where the last good checkpoint is kept, if not in ``model_dir``.
    """
    fs = file_system(model_dir)
    present = list(names.checkpoints_in(fs, model_dir))
    state = read_state(fs, model_dir, present)
    excluded = {os.path.abspath(prefix) for prefix in external}
    own = [name for name in present if os.path.abspath(join(model_dir, name)) not in excluded]
    candidates = _as_saved(fs, model_dir, state, own) if basenames is None else _in_order(state, own, basenames)
    prefixes = [path_of(model_dir, entry) for entry in candidates]
    kept = last_good.find(fs, spare_in or model_dir) if candidates or state.condition != "missing" else None
    if kept and basenames is None:
        prefixes.insert(1, kept)
    elif kept and (names.step_in(kept) or 0) <= _ceiling(state):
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


def _as_saved(fs: FileSystem, directory: str, state: State, present: Sequence[str]) -> List[str]:
    """The last save first. The state file has the order of one process's saves; all others came before those."""

    def time_of(name: str) -> int:
        return max((fs.stat(path).mtime_ns for path in names.files_of(fs, join(directory, name))), default=0)

    def place_of(name: str) -> Tuple[int, int]:
        return verify(join(directory, name), deep=False).step or 0, time_of(name)

    def is_checkpoint(name: str) -> bool:
        """Data sets have files such as train.index and train-00000-of-00002 too."""
        files = names.files_of(fs, join(directory, name))
        return any(".data-" in names.split(path)[1] for path in files) or any(
            not fs.stat(path).is_dir and is_checkpoint_table(path) for path in files
        )

    listed = state.listed[-1:] + [entry for entry in reversed(state.listed[:-1]) if entry in present]
    unlisted = [name for name in present if name not in listed and (listed or is_checkpoint(name))]
    if not unlisted:
        return listed
    last = listed[0] if listed else max(unlisted, key=lambda name: (names.step_in(name) is not None, time_of(name)))
    family = names.basename_of(last).replace(names.PREEMPTED, "")
    unlisted = [name for name in unlisted if names.basename_of(name).replace(names.PREEMPTED, "") == family]
    if listed:
        unlisted = [n for n in unlisted if (names.step_in(n) or 0) <= _ceiling(state) or time_of(n) < time_of(last)]
    return listed + sorted(unlisted, key=place_of, reverse=True)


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
        CheckpointError: None is good, or the state file was deleted. Nothing has been changed then.
    """
    retrier = Retrier(policy, ledger.record_retry)
    found = retrier.call(
        lambda: plan_resume(model_dir, basenames, external, deep, everything=False),
        Phase.READ,
        "verifying the checkpoints",
    )
    retrier.call(lambda: refuse_if_deleted(found), Phase.READ, "reading the ledger")
    if found.nothing_usable:
        raise nothing_good(found)
    if not found.resume and is_pattern(model_dir):
        ledger.warn_once(pattern_warning(model_dir))
    found = carry_out(found, ledger, policy, keep)
    past_runs.remove_leftovers(file_system(model_dir), model_dir, basenames, found.state.listed)
    return found


def is_state_deleted(found: ResumePlan) -> bool:
    """Whether the state file is missing though no crash can have lost it."""
    is_missing = found.resume is not None and found.state.condition == "missing"
    return is_missing and past_runs.ended_in_order(file_system(found.model_dir), found.model_dir)


def refuse_if_deleted(found: ResumePlan) -> None:
    """Deleting the state file is one way to start afresh, and may as well be an accident."""
    if found.resume and is_state_deleted(found):
        name = names.split(found.resume.prefix)[1]
        base = names.basename_of(name)
        files = shlex.quote(join(found.model_dir, base)) + (".*" if name == base else "-*")
        choices = (join(found.model_dir, "old.{}".format(number)) for number in itertools.count(1))
        old = shlex.quote(next(path for path in choices if not file_system(path).exists(path)))
        lines = [
            "The state file {} is missing, though the last run there ended in order. That may be meant as a fresh "
            "start or be an accident, so the run stops. Nothing was changed.".format(join(found.model_dir, state.NAME)),
            "To go on from {}: resilient-train repair {}".format(name, shlex.quote(found.model_dir)),
            "To start from step 0, move the checkpoints away: mkdir {0} && mv {1} {0}".format(old, files),
        ]
        raise CheckpointError("\n".join(printable(line, 2000) for line in lines))


def carry_out(
    found: ResumePlan, ledger: Ledger, policy: Policy, keep: Optional[int], spare_in: Optional[str] = None
) -> ResumePlan:
    """Changes the directory so that TensorFlow resumes as planned."""
    model_dir, fs = found.model_dir, file_system(found.model_dir)
    for status in found.rejected:
        _set_aside(fs, found, status, ledger, policy)
    if not found.resume:
        last_good.discard(fs, model_dir)
        return found
    if found.resume.prefix == last_good.find(fs, spare_in or model_dir):
        last_good.duplicate(fs, names.files_of(fs, found.resume.prefix), model_dir)
        name = names.split(found.resume.prefix)[1]
        found = found._replace(resume=found.resume._replace(prefix=join(model_dir, name)))
    if found.rejected or found.state.condition != "sound":
        _rewrite_state(fs, found, keep, ledger)
    return found


def nothing_good(found: ResumePlan) -> CheckpointError:
    if found.rejected and is_pattern(found.model_dir):
        message = "{} The run stops rather than start from step 0 and overwrite {}."
        name = names.split(found.rejected[0].prefix)[1]
        return CheckpointError(message.format(pattern_warning(found.model_dir), printable(name)))
    lines = ["{}: {}.".format(printable(status.prefix), status.problem) for status in found.rejected]
    return CheckpointError(
        "There has been training in {}, but no checkpoint there can be resumed from, so the run stops. Nothing was "
        "changed.\n{}\nRestore a checkpoint from a backup. To start from step 0, use an empty directory.".format(
            printable(found.model_dir), "\n".join(lines) or "The state file is garbled, and there is no checkpoint."
        )
    )


def is_pattern(path: str) -> bool:
    """Whether TensorFlow takes a path for a pattern that does not match the path itself."""
    return os.name != "nt" and re.search(r"\[.*\]|\\", path) is not None


def pattern_warning(path: str) -> str:
    return (
        "{}: TensorFlow takes square brackets and backslashes in a path for a glob pattern, so it finds no checkpoint "
        "there, to resume from or to evaluate. Use a name without them.".format(printable(path))
    )


def _set_aside(fs: FileSystem, found: ResumePlan, status: CheckpointStatus, ledger: Ledger, policy: Policy) -> None:
    name = names.split(status.prefix)[1]
    is_ours = status.prefix in (join(found.model_dir, name), last_good.find(fs, found.model_dir))
    files = names.files_of(fs, status.prefix) if is_ours else []
    folder = None
    if files:
        choices = (join(found.model_dir, DIRECTORY, "set_aside", "{}.{}".format(name, n)) for n in itertools.count(1))
        folder = next(choice for choice in choices if not fs.exists(choice))
        fs.makedirs(folder)
        for path in files:
            move = functools.partial(fs.move, path, join(folder, names.split(path)[1]))
            Retrier(policy, ledger.record_retry).call(move, Phase.READ, "setting aside " + printable(path))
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


def entries(found: ResumePlan, keep: Optional[int]) -> List[str]:
    """What the state file is to list, oldest first."""
    assert found.resume
    name = names.split(found.resume.prefix)[1]
    if found.resume.prefix == join(found.model_dir, name):
        current = name
    elif found.resume.prefix == last_good.find(file_system(found.model_dir), found.model_dir):
        current = found.resume.prefix[len(join(found.model_dir, "")) :]
    else:
        current = found.state.listed[-1]
    present = set(names.checkpoints_in(file_system(found.model_dir), found.model_dir))
    present -= {names.split(status.prefix)[1] for status in found.rejected}
    older = [entry for entry in reversed(found.candidates) if entry in present and entry != current]
    if found.state.listed:
        older = [entry for entry in older if entry in found.state.listed]
    elif keep:  # The saver deletes all that is listed, in time, and any further ones were kept on purpose.
        older = older[max(0, len(older) - keep + 1) :]
    return older + [current]


def _rewrite_state(fs: FileSystem, found: ResumePlan, keep: Optional[int], ledger: Ledger) -> None:
    *older, current = entries(found, keep)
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

"""Leaves a directory so that stock TensorFlow resumes from its newest good checkpoint."""

import itertools
from typing import List, Optional, Sequence

from resilient_train._checkpoints import names, spare, state
from resilient_train._checkpoints.survey import Survey, survey
from resilient_train._checkpoints.verify import Finding
from resilient_train._diagnosis import Phase
from resilient_train._errors import CheckpointError
from resilient_train._files import FileSystem, join
from resilient_train._ledger import Ledger
from resilient_train._ledger.events import DIRECTORY
from resilient_train._policy import Policy
from resilient_train._recovery import Recovery
from resilient_train._text import printable
from resilient_train._tf.gfile import file_system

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
    foreign: Sequence[str] = (),
    deep: bool = True,
    keep: Optional[int] = 5,
) -> Survey:
    """Sets bad checkpoints aside and mends the state file. Only the one process that saves there may call this.

    ``keep`` is the saver's ``max_to_keep``. The other arguments are those of ``survey``.

    Raises:
        CheckpointError: None is good. Nothing has been changed then.
    """
    fs = file_system(model_dir)
    found = Recovery(policy, ledger.record).call(
        lambda: survey(model_dir, basenames, foreign, deep, everything=False), Phase.READ, "verifying the checkpoints"
    )
    if found.hopeless:
        raise CheckpointError(_nothing_good(found))
    for finding in found.rejected:
        _set_aside(fs, found, finding, ledger)
    if not found.resume:
        spare.discard(fs, model_dir)
        return found
    name = names.split(found.resume.prefix)[1]
    if found.resume.prefix == spare.find(fs, model_dir):
        spare.duplicate(fs, names.files_of(fs, found.resume.prefix), model_dir)
        found = found._replace(resume=found.resume._replace(prefix=join(model_dir, name)))
    if found.rejected or found.state.condition != "sound":
        _rewrite_state(fs, found, name, keep, ledger)
    return found


def _nothing_good(found: Survey) -> str:
    lines = ["{}: {}.".format(printable(finding.prefix), finding.problem) for finding in found.rejected]
    return (
        "There has been training in {}, but no checkpoint there can be resumed from, so the run stops. Nothing was "
        "changed.\n{}\nRestore a checkpoint from a backup. To start from step 0, use an empty directory.".format(
            printable(found.model_dir), "\n".join(lines) or "The state file is garbled, and there is no checkpoint."
        )
    )


def _set_aside(fs: FileSystem, found: Survey, finding: Finding, ledger: Ledger) -> None:
    name = names.split(finding.prefix)[1]
    is_ours = finding.prefix in (join(found.model_dir, name), spare.find(fs, found.model_dir))
    files = names.files_of(fs, finding.prefix) if is_ours else []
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
            printable(finding.prefix),
            finding.problem,
            "Its files are now in {}. ".format(printable(folder)) if folder else "",
            printable(names.split(found.resume.prefix)[1]) if found.resume else "the start",
        ),
        name=name,
        step=finding.step,
        problem=finding.problem,
        moved_to=folder,
    )


def _rewrite_state(fs: FileSystem, found: Survey, name: str, keep: Optional[int], ledger: Ledger) -> None:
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

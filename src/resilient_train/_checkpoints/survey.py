"""Works out which checkpoint of a directory a run resumes from. It changes nothing."""

import os
from typing import List, NamedTuple, Optional, Sequence

from resilient_train._checkpoints import names, spare
from resilient_train._checkpoints.state import State, is_elsewhere, path_of, read_state
from resilient_train._checkpoints.verify import Finding, verify
from resilient_train._files import join
from resilient_train._tf.gfile import file_system


class Survey(NamedTuple):
    model_dir: str
    state: State
    #: The checkpoints that were verified, in the order in which a run tries them. After those come any others.
    findings: List[Finding]
    #: The one that a run resumes from.
    resume: Optional[Finding]
    #: The bad ones that a run meets before it.
    rejected: List[Finding]
    #: The names of the checkpoints that a run would try, most wanted first.
    candidates: List[str]

    @property
    def hopeless(self) -> bool:
        """Whether a run stops: there was training here, and nothing good is left of it."""
        if self.resume:
            return False
        return self.state.condition != "missing" or any(finding.step != 0 for finding in self.rejected)


def survey(
    model_dir: str,
    basenames: Sequence[str] = (names.DEFAULT_BASENAME,),
    foreign: Sequence[str] = (),
    deep: bool = True,
    everything: bool = True,
) -> Survey:
    """Verifies a directory's checkpoints.

    Args:
        model_dir: The directory.
        basenames: What the run's own checkpoints are called. It matters when the state file cannot tell.
        foreign: Prefixes that are never the run's own, such as one to warm-start from.
        deep: As for ``verify``.
        everything: Whether to go on after the one to resume from is found.
    """
    fs = file_system(model_dir)
    present = list(names.checkpoints_in(fs, model_dir))
    state = read_state(fs, model_dir, present)
    excluded = {os.path.abspath(prefix) for prefix in foreign}
    own = [name for name in present if os.path.abspath(join(model_dir, name)) not in excluded]
    candidates = _in_order(state, own, basenames)
    prefixes = [path_of(model_dir, entry) for entry in candidates]
    kept = spare.find(fs, model_dir) if candidates or state.condition != "missing" else None
    if kept and (names.step_in(kept) or 0) <= _ceiling(state):
        step = names.step_in(kept) or 0
        prefixes.insert(sum((names.step_in(prefix) or 0) >= step for prefix in prefixes), kept)

    findings: List[Finding] = []
    rejected: List[Finding] = []
    resume = None
    for prefix in prefixes:
        if resume and not everything:
            break
        finding = verify(prefix, deep)
        findings.append(finding)
        if not resume and finding.good:
            resume = finding
        elif not resume:
            rejected.append(finding)
    if everything:
        findings += [verify(join(model_dir, name), deep) for name in present if name not in candidates]
    return Survey(model_dir, state, findings, resume, rejected, candidates)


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

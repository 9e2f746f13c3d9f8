"""Answers a script that asks for the newest checkpoint of a directory.

The script may be an evaluator beside another process's training, so nothing is moved until it saves there itself.
"""

import contextlib
import os
from typing import Dict, List, Optional, Sequence, Set, Tuple

from resilient_train._checkpoints import names, resume, state
from resilient_train._checkpoints.resume import ResumePlan
from resilient_train._checkpoints.verify import CheckpointStatus, stamps, verify
from resilient_train._diagnosis import Phase
from resilient_train._errors import CheckpointError
from resilient_train._files import FileSystem, is_url, join
from resilient_train._ledger import Ledger
from resilient_train._policy import Policy
from resilient_train._retry import Retrier
from resilient_train._text import printable
from resilient_train._tf.checkpoints import READ_ERRORS, Reader
from resilient_train._user_files import file_system

#: A rebuilt state file lists the newest alone, since the script's saver may delete all that is listed.
_LISTED = 1


def _key(directory: str) -> str:
    return directory.rstrip("/") if is_url(directory) else os.path.realpath(directory)


class Lookups:
    def __init__(self, ledger: Ledger, policy: Policy) -> None:
        self._ledger, self._policy = ledger, policy
        self._verified: Dict[str, Tuple[List[object], CheckpointStatus]] = {}
        #: By directory, the plans that have passed over a bad checkpoint.
        self._passed_over: Dict[str, ResumePlan] = {}
        self._directories: Set[str] = set()

    def was_asked_for(self, directory: str) -> bool:
        return _key(directory) in self._directories

    def newest_valid(self, directory: str, weights: Set[str], spare_in: Optional[str]) -> Optional[List[str]]:
        """What the state file should list, the newest last. None if TensorFlow's own answer is right.

        Args:
            directory: As the script spells it.
            weights: The names of the model's trainable variables, as far as it is built.
            spare_in: For a directory that this run has saved in before: where its spare checkpoint is.

        Raises:
            CheckpointError: There are checkpoints and none can be restored, or the state file was deleted.
        """
        self._directories.add(_key(directory))
        fs = file_system(directory)
        try:
            found = Retrier(self._policy, self._ledger.record_retry).call(
                lambda: resume.plan_resume(
                    directory,
                    None,
                    everything=False,
                    verify=lambda prefix, _: self._verify(fs, prefix),
                    spare_in=spare_in,
                ),
                Phase.READ,
                "verifying the checkpoints",
            )
        except (CheckpointError, OSError):  # A save is in progress, or TensorFlow cannot read the directory either.
            return None
        if not found.resume:
            self._refuse_if_lost(fs, found)
            return None
        if not found.state.listed and not spare_in and not _holds(found.resume.prefix, weights):
            return None  # Such as a pretrained model that came without a state file.
        if not spare_in:
            resume.refuse_if_deleted(found)
        if found.rejected and spare_in:
            found = resume.carry_out(found, self._ledger, self._policy, _LISTED, spare_in)
        elif found.rejected:
            self._pass_over(found)
        elif not found.state.listed:
            with contextlib.suppress(OSError):
                resume.carry_out(found, self._ledger, self._policy, _LISTED)
        return resume.entries(found, _LISTED) if found.rejected or found.state.condition != "sound" else None

    def valid_among(self, listed: Sequence[str]) -> Optional[List[str]]:
        """For a state file of another name, which may list only some of a directory's checkpoints. It is not rebuilt.

        Returns the paths up to the newest valid one, or None if TensorFlow's own answer stands.
        """
        rejected: List[CheckpointStatus] = []
        with contextlib.suppress(CheckpointError, OSError):  # As in ``newest_valid``.
            for prefix in reversed(listed):
                status = self._verify(file_system(prefix), prefix)
                if status.good:
                    self._warn_of(rejected, prefix)
                    return list(listed[: -len(rejected)]) if rejected else None
                rejected.append(status)
        return None

    def before_save(self, directory: str) -> None:
        """The script proves to be the one that trains there, and may be about to overwrite a bad checkpoint."""
        found = self._passed_over.pop(_key(directory), None)
        if found:
            resume.carry_out(found, self._ledger, self._policy, _LISTED)

    def _verify(self, fs: FileSystem, prefix: str) -> CheckpointStatus:
        """A script may ask every second. A checkpoint on remote storage is not downloaded for that."""
        now = stamps(fs, prefix)
        if self._verified.get(prefix, (None, None))[0] != now:
            self._verified[prefix] = now, verify(prefix, deep=fs.is_local)
        return self._verified[prefix][1]

    def _pass_over(self, found: ResumePlan) -> None:
        assert found.resume
        self._passed_over[_key(found.model_dir)] = found
        self._warn_of(found.rejected, found.resume.prefix)

    def _warn_of(self, rejected: Sequence[CheckpointStatus], given: str) -> None:
        for status in rejected:
            self._ledger.warn_once(
                "{} cannot be restored: {}.\nThe script is given {} as the newest checkpoint.".format(
                    printable(status.prefix), status.problem, printable(given)
                )
            )

    def _refuse_if_lost(self, fs: FileSystem, found: ResumePlan) -> None:
        files = [path for status in found.rejected for path in names.files_of(fs, status.prefix)]
        if found.state.listed and not files:  # Deleted on purpose, for all that is known.
            self._ledger.warn_once(
                "{} names {}, but no checkpoint is left there.".format(
                    printable(join(found.model_dir, state.NAME)), printable(found.state.listed[-1])
                )
            )
        elif any(found.state.listed or path.endswith(".index") for path in files):  # Or else a first save was cut.
            raise resume.nothing_good(found)


def _holds(prefix: str, weights: Set[str]) -> bool:
    """Whether a checkpoint can be one of this model. Before the model is built, a number in its name must do."""
    try:
        stored = Reader(prefix).entries
    except READ_ERRORS:
        return False
    if "_CHECKPOINTABLE_OBJECT_GRAPH" in stored or not weights:
        return names.step_in(prefix) is not None
    return all(name in stored or name.rpartition("/part_")[0] in stored for name in weights)

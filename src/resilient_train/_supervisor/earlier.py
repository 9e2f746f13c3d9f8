"""Holds a relaunched script to what the earlier launches have done, before it trains or saves."""

import os
from typing import Any, Callable, Dict, Sequence, Set

from resilient_train._files import LOCAL, FileSystem, is_url, join
from resilient_train._ledger.events import DIRECTORY
from resilient_train._rules import RelaunchFacts, may_relaunch
from resilient_train._supervisor.history import Checkpoint, LaunchHistory
from resilient_train._supervisor.job import Job
from resilient_train._text import printable


class EarlierLaunches:
    """Args:
    past: Is empty in the first launch.
    job: With the user's word on the script.
    kept: For each directory, the places of the copies of its newest checkpoint.
    send: Takes a message to the supervisor.
    """

    def __init__(self, past: LaunchHistory, job: Job, kept: Dict[str, Sequence[str]], send: Callable[..., Any]) -> None:
        self.past, self._job, self._kept, self._send = past, job, kept, send
        self.loop_saves = dict(past.loop_saves)
        #: The checkpoints from which this launch has yet to resume, and lower ones reported since.
        self._expected = dict(past.checkpoints)
        self._held_back: Dict[str, Checkpoint] = {}

    def check(self, facts: RelaunchFacts, directory: str = "") -> None:
        """Raises the refusal, and has the supervisor stop however the script ends."""
        job = self._job
        refusal = may_relaunch(
            facts._replace(script_resumes=job.script_resumes, has_resume_arguments=bool(job.relaunch_arguments))
        )
        if refusal is None:
            return
        if directory and not all(map(os.path.exists, self.past.checkpoints[directory].files)):
            copy = next(filter(os.path.isdir, self._kept.get(directory, ())), None)
            kept = "That checkpoint is kept in {}.".format(printable(copy)) if copy else "No copy could be kept."
            refusal = refusal._replace(remedy="{}\n{}".format(kept, refusal.remedy))
        error = refusal.error(
            (printable(directory) + ": the" if directory else "The") + " relaunched script cannot go on"
        )
        self._send("stop", reason=str(error), step_fell=bool(directory))
        raise error

    def report(self, directory: str, checkpoint: Checkpoint) -> None:
        expected = self._expected.get(directory)
        if expected and checkpoint.step < expected.step:
            self._held_back[directory] = checkpoint  # It must not displace the one that is protected.
        else:
            self._send("checkpoint", directory=directory, checkpoint=checkpoint)

    def check_directory(self, directory: str, entered: Set[str]) -> None:
        known = self.past.directories
        if known and directory not in known and known[-1] not in entered:
            before = next(name for name in known if name not in entered)
            self.check(RelaunchFacts(other_directory=(printable(directory), printable(before))))

    def check_step(self, directory: str, step: int, fell_back: bool, file_system: Callable[[str], FileSystem]) -> None:
        expected = self._expected.get(directory)
        if expected and step < expected.step:
            if not fell_back and not _is_set_aside(
                file_system(directory) if is_url(directory) else LOCAL, directory, expected
            ):
                problem = "it starts at step {:,}, but step {:,} had been saved. It has cleared the directory or does "
                problem += "not restore"
                self.check(RelaunchFacts(problem.format(step, expected.step)), directory)
            self._send("fell_back", directory=directory)
        self._expected.pop(directory, None)
        if directory in self._held_back:
            self._send("checkpoint", directory=directory, checkpoint=self._held_back.pop(directory))

    def check_loop(self, model: str, has_resumed: bool) -> None:
        directory, saved_model = self.past.unfinished or ("", "")
        if saved_model == model and directory in self._expected:
            self._check_resumed(directory, has_resumed, "is about to train")
        elif self.past.taken_model == model and not self.past.loop_saves:
            self.check(RelaunchFacts("", has_own_files=True))

    def check_save(self, directory: str, has_resumed: bool) -> None:
        if directory in self._expected and directory in self.past.loop_directories:
            self._check_resumed(directory, has_resumed, "is about to save")
            del self._expected[directory]

    def _check_resumed(self, directory: str, has_resumed: bool, action: str) -> None:
        if not (has_resumed or self._job.script_resumes):
            expected = self._expected[directory]
            problem = (
                "it {} without having restored {}, which an earlier launch saved at step {:,}. It would start over"
            )
            self.check(
                RelaunchFacts(problem.format(action, printable(os.path.basename(expected.prefix)), expected.step)),
                directory,
            )


def _is_set_aside(fs: FileSystem, directory: str, checkpoint: Checkpoint) -> bool:
    """A launch may have died between setting a checkpoint aside and saying so."""
    names = [name.rpartition(".")[0] for name in fs.listdir(join(directory, DIRECTORY, "set_aside"))]
    return os.path.basename(checkpoint.prefix) in names and not all(map(fs.exists, checkpoint.files))

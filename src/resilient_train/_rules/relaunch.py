"""May a script that has been launched again go on to train or to save?"""

from typing import NamedTuple, Optional, Tuple

from resilient_train._errors import CheckpointError
from resilient_train._rules.refusal import Refusal

_RESUME_FLAG = (
    "If the script has a flag to resume, give it in relaunches, as in "
    "--relaunch-args='--checkpoint_dir={checkpoint_dir}' or --relaunch-args='--restore_from={checkpoint}'. "
    "The supervisor fills in the braces."
)
_OWN_WORD = "If the script does go on rightly by itself, give --script-resumes."


class RelaunchFacts(NamedTuple):
    #: How the script has failed to come to the last checkpoint. Empty if it has come there, or if there is none.
    not_restored: Optional[str] = None
    #: The directory that it uses now and the one that it used before, if they differ.
    other_directory: Optional[Tuple[str, str]] = None
    #: Whether an earlier launch has taken the weights out of its session, and has saved no checkpoint.
    has_own_files: bool = False
    #: The script's values, and its variables, that are as they were at its start and not as at the checkpoint.
    reset: Tuple[str, ...] = ()
    #: Why its training calls cannot be matched with those that were complete.
    unmatched_calls: str = ""
    #: ``--script-resumes``, and whether ``--relaunch-args`` are in effect.
    script_resumes: bool = False
    has_resume_arguments: bool = False


def may_relaunch(facts: RelaunchFacts) -> Optional[Refusal]:
    if facts.other_directory:
        cause = "it uses the model directory {}, where it used {} before, and would train from the start again"
        remedy = "Give the script a fixed directory, with no time or random part in its name."
        return Refusal(cause.format(*facts.other_directory), remedy)
    if facts.not_restored is None or facts.not_restored:
        return Refusal(facts.not_restored or "it is not known what it has restored", _RESUME_FLAG, CheckpointError)
    if facts.script_resumes:
        return None
    if facts.unmatched_calls:
        return Refusal(facts.unmatched_calls, "Use max_steps= in place of steps=. " + _OWN_WORD)
    if facts.has_resume_arguments:
        return None
    if facts.has_own_files:
        cause = "it keeps its weights in files of its own, and would start over and overwrite them"
        return Refusal(cause, "Give its flag to resume with --relaunch-args. " + _OWN_WORD, CheckpointError)
    if facts.reset:
        cause = "it counts from 0 again, or has lost what it had at the checkpoint ({}), so it would train for longer "
        cause += "or on another schedule"
        remedy = "Have it work these out from the restored step, or give its flag to resume with --relaunch-args. "
        return Refusal(cause.format("; ".join(facts.reset[:3])), remedy + _OWN_WORD)
    return None

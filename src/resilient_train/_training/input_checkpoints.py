"""A ``CheckpointInputPipelineHook`` saves by a timer of its own, so a recovery has to bring it to the model's step."""

from typing import TYPE_CHECKING, Any

from resilient_train._checkpoints import names
from resilient_train._rules import ResumeFacts, Way, may_resume
from resilient_train._tf.run_calls import RunCall
from resilient_train._training.resume import PREFACE, StoredInput
from resilient_train._training.session_state import SessionState
from resilient_train._user_files import file_system

if TYPE_CHECKING:
    from resilient_train._training.run import Run


def go_back_to_model(run: "Run", call: RunCall, prefix: str) -> int:
    """In a recovery, has the call restore a checkpoint that is not ahead of the model. Gives the steps between."""
    step = SessionState.of(call.session).global_step(call.session)
    if step is None or not prefix or not run.position_of(call.session).find(call.session).content:
        return 0
    directory, name = names.split(prefix)
    found = names.checkpoints_in(file_system(prefix), directory)
    steps = [names.step_in(each) or 0 for each in found if names.basename_of(each) == names.basename_of(name)]
    newest = names.step_in(name) or 0
    chosen = max((each for each in steps if each <= min(step, newest)), default=newest)
    if chosen != newest:  # A second restore would spoil a shuffle's buffer on TensorFlow 1.
        call.feeds.update(dict.fromkeys(call.feeds, "{}-{}".format(names.basename_of(prefix), chosen)))
    return step - chosen


def catch_up(run: "Run", call: RunCall, op: Any, batches: int, wanted: StoredInput) -> None:
    """``batches`` is negative where the iterator is ahead."""
    why = "the iterator's checkpoint is of another step than the model's"
    refusal = may_resume(ResumeFacts(Way.REPLAY, why, is_deterministic=batches > 0 and not wanted.has_moved_rows))
    if refusal and not run.policy.restart_input:
        raise refusal.error(PREFACE)
    with run.link.activity("replaying"):
        for _ in range(0 if refusal else batches):
            run.preemption.answer()
            call.run(op, call.feeds)

"""Keeps NaN and infinity out of checkpoints."""

from typing import Any, Callable

from resilient_train._checkpoints.keeper import check_weights
from resilient_train._run.monitored import check_loss
from resilient_train._tf import sessions, tf
from resilient_train.hooks._base import Hook


class NonFiniteHook(Hook):
    """Raises ``NonFiniteError`` at a loss that is not finite, and before weights that are not finite are saved.

    The loss is the one that an Estimator, or any ``NanTensorHook`` of the session, watches.
    """

    def begin(self) -> None:
        super().begin()
        self._losses = [] if self._is_protected else sessions.watched_losses(sessions.hooks_beside())
        for hook in () if self._is_protected else self._savers:
            hook.around_save(self, _checked)

    def before_run(self, run_context: Any) -> Any:
        return tf.train.SessionRunArgs(self._losses)

    def after_run(self, run_context: Any, run_values: Any) -> None:
        check_loss(run_values.results)

    def end(self, session: Any) -> None:
        if not self._is_protected and not self._savers:
            check_weights(session)


def _checked(save: Callable[[], Any], saver: Any, session: Any) -> Any:
    check_weights(session)
    return save()

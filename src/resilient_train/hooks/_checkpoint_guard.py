"""Makes a stock session resume from a good checkpoint."""

from typing import Any, Callable, Optional

from resilient_train._checkpoints import names, prepare
from resilient_train._checkpoints.keeper import same_directory
from resilient_train._checkpoints.saving import save_with_retries
from resilient_train._errors import CheckpointError
from resilient_train._tf import sessions
from resilient_train.hooks._base import Hook


class CheckpointGuardHook(Hook):
    """Before the restore, sets bad checkpoints aside and mends the state file. Then it guards the saves.

    It does nothing on a worker or in an evaluation. The arguments are those of ``DataBudgetHook``.
    """

    def begin(self) -> None:
        super().begin()
        monitor, directory = self._monitor, self._given_dir or self._monitor.model_dir
        if self._is_protected or not sessions.restores_newest():
            return
        if directory is None:
            raise CheckpointError("CheckpointGuardHook sees no saver hook, so it needs the model_dir as its argument.")
        ours = [saver for saver in self._savers if same_directory(saver.directory, directory)]
        basenames = [names.DEFAULT_BASENAME] + [names.split(saver.save_path)[1] for saver in ours]
        prepare(directory, monitor.ledger, monitor.policy, basenames)
        for hook in ours:
            hook.around_save(self, self._guard_for(hook.save_path))

    def _guard_for(self, path: str) -> Callable[..., Optional[str]]:
        def guarded(save: Callable[[], Optional[str]], saver: Any, session: Any) -> Optional[str]:
            return save_with_retries(save, saver, path, self._monitor.recovery(), self._monitor.ledger)

        return guarded

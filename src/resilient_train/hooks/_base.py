"""What the hooks share."""

import os
from typing import List, Optional

from resilient_train._files import PathLike
from resilient_train._policy import Policy
from resilient_train._tf import sessions, tf
from resilient_train.data._monitor import Monitor


class Hook(tf.train.SessionRunHook):
    """Args:
    model_dir: Where the ledger goes. The default is the directory that the session saves in.
    policy: The settings.
    """

    def __init__(self, model_dir: Optional[PathLike] = None, *, policy: Optional[Policy] = None) -> None:
        self._given_dir = None if model_dir is None else os.fsdecode(model_dir)
        self._policy = policy
        self._savers: List[sessions.SaverHook] = []

    def begin(self) -> None:
        self._savers = sessions.SaverHook.among(sessions.hooks_beside())
        self._monitor = Monitor.of_graph(self._policy, self._given_dir)
        if self._savers and not self._monitor.model_dir:
            Monitor.of_graph(model_dir=self._savers[0].directory)

    @property
    def _is_protected(self) -> bool:
        return self._monitor.managed

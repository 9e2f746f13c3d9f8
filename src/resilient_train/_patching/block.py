"""Every patch, for a ``protect()`` block that has come to TensorFlow."""

import contextlib
from typing import Any, Iterator, List, Optional

from resilient_train._errors import TensorFlowMissingError
from resilient_train._patching import inputs, slim
from resilient_train._patching.datasets import InputScope
from resilient_train._patching.estimator import ESTIMATOR
from resilient_train._patching.scope import ProtectionScope
from resilient_train._patching.sessions import SESSIONS
from resilient_train._policy import Policy


class Block:
    """``stack`` undoes all that this does."""

    def __init__(self, stack: contextlib.ExitStack, policy: Policy, model_dir: Optional[str]) -> None:
        self.scope = scope = ProtectionScope(policy, model_dir, is_block=True)
        self._stack = stack
        self._slims: List[Any] = []
        stack.push(lambda kind, error, traceback: scope.close(error))
        stack.enter_context(SESSIONS.active(scope, all_threads=True))
        stack.enter_context(
            inputs.guarding(InputScope(scope.context) if policy.guard_input else None, all_threads=True)
        )
        try:
            stack.enter_context(ESTIMATOR.active(scope, all_threads=True))
        except TensorFlowMissingError as missing:  # Sessions and readers need no Estimator.
            stack.enter_context(_explaining(missing))

    def add_slim(self, learning: Any) -> None:
        if learning not in self._slims:
            self._slims.append(learning)
            self._stack.enter_context(slim.patch_for(learning).active(self.scope, all_threads=True))


@contextlib.contextmanager
def _explaining(missing: TensorFlowMissingError) -> Iterator[None]:
    """For a script that turns out to need one."""
    try:
        yield
    except (AttributeError, ImportError) as error:
        if "estimator" not in str(error):
            raise
        raise missing from error

"""The first entry point, for Slim."""

import importlib
import sys
from typing import Any, Optional

from resilient_train._errors import TensorFlowMissingError
from resilient_train._patching import slim
from resilient_train._patching.sessions import scope_for_call
from resilient_train._policy import Policy

__all__ = ["train"]

_MODULES = ("tf_slim.learning", "tensorflow.contrib.slim.python.slim.learning")


def train(train_op: Any, logdir: Any, *args: Any, policy: Optional[Policy] = None, **kwargs: Any) -> Any:
    """``slim.learning.train``, protected. It takes and returns what that does; a finished run returns None.

    The graph is built before this call, so its queue runners and their record readers are guarded, but its datasets
    are not. For those, build it inside ``protect()``, or with ``guard_input_fn``.
    """
    learning = _learning()
    with slim.patch_for(learning).active(scope_for_call(policy)):
        return learning.train(train_op, logdir, *args, **kwargs)


def _learning() -> Any:
    """The Slim that the program has imported, or else one that it could."""
    for name in sorted(_MODULES, key=lambda name: name not in sys.modules):
        try:
            return importlib.import_module(name)
        except ImportError:
            continue
    raise TensorFlowMissingError("Slim cannot be imported. Install it with: pip install tf-slim")

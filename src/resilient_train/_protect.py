"""The second entry point: protect a block of code."""

import contextlib
import os
import sys
from typing import Any, Iterator, Optional

from resilient_train._detection.layouts import part_of
from resilient_train._errors import ResilientTrainError
from resilient_train._files import PathLike
from resilient_train._patching import imports
from resilient_train._policy import Policy, resolve
from resilient_train._supervisor import lingering


def _is_slim(name: str) -> bool:
    return name.endswith("slim.learning") and name.startswith(("tf_slim", "tensorflow"))


def _is_watched(name: str) -> bool:
    is_tensorflow = name in ("tensorflow", "tensorflow.contrib") or _is_slim(name)
    return is_tensorflow or name.startswith("resilient_train.") or part_of(name) is not None


def _has_stopped_the_script() -> bool:
    return isinstance(getattr(sys, "last_value", None), ResilientTrainError)


class _Recogniser:
    """Puts the patches into the libraries that the program has imported so far."""

    def __init__(self, stack: contextlib.ExitStack, policy: Policy, model_dir: Optional[str]) -> None:
        self._stack, self._policy, self._model_dir = stack, policy, model_dir
        self._block: Any = None
        self._detection: Any = None
        self._is_busy = False

    def __call__(self) -> None:
        if self._is_busy or "tensorflow" not in sys.modules:
            return
        self._is_busy = True  # The imports below come back here.
        try:
            if self._block is None:
                from resilient_train._patching.block import Block

                self._block = Block(self._stack, self._policy, self._model_dir)
            for name, module in list(sys.modules.items()):
                if _is_slim(name) and hasattr(module, "train"):
                    self._block.add_slim(module)
                elif self._policy.check_detection and module is not None and part_of(name):
                    self._add_detection(name, module)
        finally:
            self._is_busy = False

    def _add_detection(self, name: str, module: Any) -> None:
        if self._detection is None:
            from resilient_train._detection.trainers import Detection

            self._detection = Detection(self._stack, self._block.scope)
        self._detection.add(part_of(name), module)


@contextlib.contextmanager
def protect(policy: Optional[Policy] = None, *, model_dir: Optional[PathLike] = None) -> Iterator[None]:
    """Protects the Estimators, Slim loops, sessions, readers and queue runners that are made inside the block.

    It does not import TensorFlow: it takes effect when the block does. The same goes for the Object Detection API,
    whose config and annotations it checks.

    Args:
        policy: The settings.
        model_dir: Where the ledger goes for sessions that come with no directory, as in a hand-written loop.
    """
    settings, directory = resolve(policy), None if model_dir is None else os.fsdecode(model_dir)
    try:
        with contextlib.ExitStack() as stack, imports.watching(_is_watched, _Recogniser(stack, settings, directory)):
            yield
    except ResilientTrainError:
        lingering.after_grace(settings.grace_secs, 1, _has_stopped_the_script)
        raise

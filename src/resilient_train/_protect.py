"""The second way in: protect a block of code."""

import contextlib
import os
import sys
from typing import Any, Iterator, List, Optional

from resilient_train._files import PathLike
from resilient_train._patching import imports
from resilient_train._policy import Policy, resolve


def _is_slim(name: str) -> bool:
    return name.endswith("slim.learning") and name.startswith(("tf_slim", "tensorflow"))


def _is_watched(name: str) -> bool:
    return name in ("tensorflow", "tensorflow.contrib") or name.startswith("resilient_train.") or _is_slim(name)


@contextlib.contextmanager
def protect(policy: Optional[Policy] = None, *, model_dir: Optional[PathLike] = None) -> Iterator[None]:
    """Protects the Estimators, Slim loops, sessions, readers and queue runners that are made inside the block.

    It does not import TensorFlow: it takes effect when the block does.

    Args:
        policy: The settings.
        model_dir: Where the ledger goes for sessions that come with no directory, as in a hand-written loop.
    """
    settings, directory = resolve(policy), None if model_dir is None else os.fsdecode(model_dir)
    blocks: List[Any] = []

    def on_import() -> None:
        if "tensorflow" in sys.modules and not blocks:
            blocks.append(None)  # The imports below come back here.
            from resilient_train._patching.block import Block

            blocks[0] = Block(stack, settings, directory)
        for name, module in list(sys.modules.items()) if blocks and blocks[0] else ():
            if _is_slim(name) and hasattr(module, "train"):
                blocks[0].add_slim(module)

    with contextlib.ExitStack() as stack, imports.watching(_is_watched, on_import):
        yield

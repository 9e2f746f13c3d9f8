"""Has Python do TensorFlow's renames of local files on Windows, where a file that is open cannot be replaced.

TensorFlow's own error quotes the system's message in the local code page, and such bytes crash it on their way to
Python.
"""

import inspect
import os
from typing import Any, List

from resilient_train._files import is_url
from resilient_train._patching.patch import Original, Replacement
from resilient_train._tf import gfile


def _rename(scope: object, original: Original, *args: Any, **kwargs: Any) -> None:
    given = inspect.signature(original).bind(*args, **kwargs)
    given.apply_defaults()
    source, target, overwrite = given.args
    if overwrite and not any(is_url(os.fsdecode(path)) for path in (source, target)):
        gfile.replace_locally(source, target)
    else:
        original(*args, **kwargs)


def replacements() -> List[Replacement]:
    return [Replacement(*gfile.RENAME, _rename)] if os.name == "nt" else []

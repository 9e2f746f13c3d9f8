"""Finds and skips an example that kills the process. It does nothing until the supervisor has seen a crash."""

import contextlib
import glob
import itertools
import os
import pickle
import threading
import time
from typing import Any, Callable, Dict, List, Optional, Sequence, Set

import numpy as np

from resilient_train._files import LOCAL, is_url
from resilient_train._input.context import GraphInputs
from resilient_train._input.naming import identify
from resilient_train._ledger import content_key
from resilient_train._ledger.events import DIRECTORY
from resilient_train._roles import Role
from resilient_train._supervisor.crash_notes import CONFIRMED, IN_FLIGHT, ON_TRIAL, VARIABLE
from resilient_train._tf import tf

#: The time for other guards to finish what they have begun, so that a crash in a trial is that example's.
_SETTLE_SECS = 0.5


class _Process:
    #: Is held during the trials, so that no guard begins any work meanwhile.
    lock = threading.RLock()
    has_begun_work = False


class CrashWatch:
    """For one guard.

    Args:
        context: Of its graph.
        name: The same in each launch.
        in_flight: The most examples that the guard has at work. 0 for one that takes batches, and is not watched.
    """

    def __init__(self, context: GraphInputs, name: str, in_flight: int) -> None:
        self._context, self._slots = context, itertools.cycle(range(in_flight))
        self._notes = os.environ.get(VARIABLE) if in_flight else None
        self._name = content_key(name.encode(), str(Role.expected()).encode(), context.mode.encode())
        self._has_tried = False
        #: For the digest of each confirmed example's values: that of its files too, which a repair changes.
        self._confirmed: Dict[str, Set[str]] = {}
        stored = self._stored()
        for path in glob.glob(glob.escape(stored) + "*") if stored else ():
            values, files = os.path.basename(path).split("-")[-2:]
            self._confirmed.setdefault(values, set()).add(files)
        for path in self._noted(CONFIRMED):
            self._confirm(_load(path))

    @property
    def is_needed(self) -> bool:
        return bool(self._notes or self._confirmed)

    def try_suspects(self, run_alone: Callable[[List[Any]], object]) -> None:
        """Before the guard's first example. The process dies here, if one of them has killed the last."""
        with _Process.lock:
            paths, self._has_tried = [] if self._has_tried else self._noted(IN_FLIGHT), True
            time.sleep(_SETTLE_SECS * bool(paths and _Process.has_begun_work))
            for path in paths:
                element, trial = _load(path), path[: -len(IN_FLIGHT)] + "-{}{}".format(os.getpid(), ON_TRIAL)
                os.replace(path, trial)
                if element and not self.error_for(element):
                    run_alone(element)
                os.remove(trial)

    def admit(self, element: Sequence[Any]) -> bool:
        """Is called before the work on an example. False for one that must not be worked on."""
        if self.error_for(element):
            return False
        with _Process.lock, contextlib.suppress(OSError):
            _Process.has_begun_work = True
            if self._notes:
                with open(self._path("-{}{}".format(next(self._slots), IN_FLIGHT)), "wb") as file:
                    pickle.dump(list(element), file, pickle.HIGHEST_PROTOCOL)
        return True

    def error_for(self, element: Sequence[Any]) -> Optional[BaseException]:
        """What stands for the crash of a confirmed example."""
        files = self._confirmed and self._confirmed.get(_digest(element))
        if not files or _digest_with_files(element) not in files:
            return None
        return tf.errors.InvalidArgumentError(None, None, "it crashes the process, also when it is run alone")

    def _confirm(self, element: List[Any]) -> None:
        values, files, stored = _digest(element), _digest_with_files(element), self._stored()
        self._confirmed.setdefault(values, set()).add(files)
        with contextlib.suppress(OSError):
            if stored:
                LOCAL.write("{}{}-{}".format(stored, values, files), b"")

    def _stored(self) -> str:
        """How the names of the empty files begin that keep the confirmed examples for later runs."""
        directory = self._context.model_dir
        is_local = directory and not is_url(directory)
        return os.path.join(directory or "", DIRECTORY, "crashes-{}-".format(self._name)) if is_local else ""

    def _path(self, ending: str) -> str:
        return os.path.join(self._notes or "", self._name + ending)

    def _noted(self, ending: str) -> List[str]:
        return sorted(glob.glob(glob.escape(self._path("-")) + "*" + ending)) if self._notes else []


def _load(path: str) -> List[Any]:
    """Empty if the crash has cut the file short. Only this user can write to its directory."""
    try:
        return list(pickle.loads(LOCAL.read(path)))
    except (OSError, EOFError, pickle.UnpicklingError):
        return []


def _digest(element: Sequence[Any]) -> str:
    arrays = [np.asarray(value, object if isinstance(value, bytes) else None) for value in element]
    return content_key(*(data for a in arrays for data in (a.ravel() if a.dtype == object else [a.tobytes()])))


def _digest_with_files(element: Sequence[Any]) -> str:
    return content_key(*identify([], element, "").content)

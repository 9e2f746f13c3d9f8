"""Brings the planned faults about, from inside the training process. Each is written to the journal first."""

import ctypes
import glob
import logging
import os
import re
import resource
import signal
import sys
import threading
from typing import Any, List, Optional

from plan import SAVE_EVERY, Fault, append, entries

#: No other file of the run is as large as the weights, so only a save runs into a limit below this.
WEIGHT_BYTES = 4 << 20
JOURNAL = "journal.jsonl"


class Saboteur:
    """``tf`` is TensorFlow's version 1 interface."""

    def __init__(self, tf: Any, faults: List[Fault], model_dir: str) -> None:
        self._tf, self._faults, self._model_dir = tf, faults, model_dir
        self._journal = entries(JOURNAL)
        self._next = sum(entry["what"] == "fired" for entry in self._journal)
        self._timer: Optional[threading.Timer] = None
        self._timer_step = 0
        self._session_fails = False
        self._limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))

    def before_training(self) -> None:
        """Does what the last fault has left for the next launch."""
        if not self._next or self._journal[-1]["what"] != "fired":
            return
        fault = self._faults[self._next - 1]
        append(JOURNAL, what="followed_up", damaged=self._damage(fault))
        if fault.kills_again:
            self._kill_after(2 * fault.chance, fault.step)

    def in_step(self, step: int) -> List[float]:
        """Returns the factors of this step's loss and of its gradient."""
        if self._timer and step >= self._timer_step + SAVE_EVERY:
            self._timer.join()  # On a fast machine, training must not outrun the kill.
        if self._next == len(self._faults) or step < self._faults[self._next].step:
            return [1.0, 1.0]
        fault = self._faults[self._next]
        self._next += 1
        append(JOURNAL, what="fired", step=step)
        if fault.kind == "nan":
            return [float("nan") if fault.variant == part else 1.0 for part in ("loss", "gradient")]
        self._fire(fault)
        return [1.0, 1.0]

    def after_step(self) -> None:
        if self._session_fails:
            self._session_fails = False
            raise self._tf.errors.UnavailableError(None, None, "The session is lost.")

    def _fire(self, fault: Fault) -> None:
        if fault.kind == "hang":
            threading.Event().wait()
        elif fault.kind in ("crash", "preemption"):
            os.kill(os.getpid(), getattr(signal, fault.variant))
        elif fault.kind == "failed_session":
            self._session_fails = True
        elif fault.kind == "failed_save":
            logging.getLogger("resilient_train").addFilter(self._make_room)
            self._limit_files(fault)
        elif fault.variant == "in the data":
            libc = ctypes.CDLL(None)
            libc.signal(signal.SIGXFSZ, libc.abort)
            self._limit_files(fault)
        elif fault.variant == "before the state file":
            management = sys.modules[self._tf.train.Saver.__module__].checkpoint_management
            management.update_checkpoint_state_internal = lambda *args, **kwargs: _die()
        else:
            self._kill_after(0.1 * fault.chance, fault.step)

    def _kill_after(self, secs: float, step: int) -> None:
        self._timer, self._timer_step = threading.Timer(secs, _die), step
        self._timer.start()

    def _limit_files(self, fault: Fault) -> None:
        resource.setrlimit(resource.RLIMIT_FSIZE, (int(WEIGHT_BYTES * (3 + fault.chance) / 4), self._limits[1]))

    def _make_room(self, record: logging.LogRecord) -> bool:
        if "File too large" in record.getMessage():
            resource.setrlimit(resource.RLIMIT_FSIZE, self._limits)
        return True

    def _damage(self, fault: Fault) -> Optional[str]:
        """Returns the name of the checkpoint, if one is damaged."""
        path, name = os.path.join(self._model_dir, "checkpoint"), None
        action, _, ending = fault.variant.partition(" ")
        if fault.kind == "damaged_checkpoint":
            with open(path) as file:
                name = re.findall(r"model\.ckpt-\d+", file.read())[0]
            (path,) = glob.glob(os.path.join(self._model_dir, name + ending + "*"))
        elif fault.kind != "damaged_state":
            return None
        _spoil(path, action, fault.chance, is_state=name is None)
        return name


def _spoil(path: str, action: str, chance: float, is_state: bool) -> None:
    if action == "remove":
        os.remove(path)
        return
    with open(path, "r+b") as file:
        data = bytearray(file.read())
        # A state file that is cut after its first line is still valid.
        at = int(chance * (data.index(b"\n") if is_state else len(data)))
        if action == "flip":
            data[at] ^= 16
        file.seek(0)
        file.write({"zero": bytes(len(data)), "cut": data[:at], "flip": data}[action])
        file.truncate()


def _die() -> None:
    os.kill(os.getpid(), signal.SIGKILL)

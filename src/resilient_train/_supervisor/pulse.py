"""A few numbers in shared memory. The child writes them, and the supervisor reads them whatever state it is in."""

import mmap
import threading
from typing import Dict, List, NamedTuple, Optional

STEPS, STEP, STRETCH, JUDGED, WARM, DUMPS_WANTED = range(6)
_BYTES = 6 * 8


class Reading(NamedTuple):
    #: The steps that this launch has completed.
    steps: int = 0
    #: The global step, where known.
    step: Optional[int] = None
    #: Changes whenever the time without a step is to be counted afresh.
    stretch: int = 0
    #: Whether a step is due.
    judged: bool = False
    #: Whether the session has completed a step.
    warm: bool = False


class Pulse:
    def __init__(self, path: str, create: bool = False) -> None:
        with open(path, "w+b" if create else "r+b") as file:
            if create:
                file.write(bytes(_BYTES))
                file.flush()
            self._memory = mmap.mmap(file.fileno(), _BYTES)
        self.cells = memoryview(self._memory).cast("q")
        if create:
            self.cells[STEP] = -1

    def read(self) -> Reading:
        steps, step, stretch, judged, warm, _ = self.cells.tolist()
        return Reading(steps, step if step >= 0 else None, stretch, bool(judged), bool(warm))

    def close(self) -> None:
        self.cells.release()
        self._memory.close()


class Activities:
    """Keeps what each thread is doing, and shows in the pulse whether a step is due."""

    def __init__(self, pulse: Pulse) -> None:
        self._cells = pulse.cells
        self._lock = threading.RLock()  # A signal handler may start a save.
        self._stacks: Dict[int, List[str]] = {}

    def cool(self) -> None:
        """Makes the next step a first step."""
        self._cells[WARM] = 0
        self._cells[STRETCH] += 1

    def push(self, name: str) -> int:
        thread = threading.get_ident()
        with self._lock:
            first = not any("training" in stack for stack in self._stacks.values())
            stack = self._stacks.setdefault(thread, [])
            if name == "starting" and (first or "training" in stack):
                self.cool()
            elif name == "training" and first:
                self._cells[STRETCH] += 1
            stack.append(name)
            self._publish()
        return thread

    def pop(self, thread: int, name: str) -> None:
        with self._lock:
            stack = self._stacks[thread]
            del stack[len(stack) - 1 - stack[::-1].index(name)]  # Hooks need not end in the order they began.
            if not stack:
                del self._stacks[thread]
            self._publish()

    def _publish(self) -> None:
        innermost = [stack[-1] for stack in self._stacks.values() if stack]
        self._cells[JUDGED] = "training" in innermost and "saving" not in innermost

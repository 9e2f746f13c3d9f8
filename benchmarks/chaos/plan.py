"""Which fault comes at which step, and the journal of those that have come."""

import json
import os
import random
import time
from typing import Any, Dict, List, NamedTuple

BATCH = 4
SAVE_EVERY = 10
STEPS_PER_FAULT = 30

#: These end the process, and the supervisor has to start another.
DEATHS = ("kill", "crash", "hang", "torn_save", "damaged_checkpoint", "damaged_state")
VARIANTS = {
    "kill": ["SIGKILL"],
    "crash": ["SIGABRT", "SIGSEGV"],
    "hang": ["in a step"],
    "torn_save": ["in the data", "before the state file"],
    "damaged_checkpoint": ["flip .data", "cut .data", "remove .data", "cut .index", "remove .index"],
    "damaged_state": ["zero", "cut", "remove"],
    "nan": ["loss", "gradient"],
    "failed_save": ["file too large"],
    "failed_session": ["UnavailableError"],
    "preemption": ["SIGTERM"],
}


class Fault(NamedTuple):
    step: int
    kind: str
    variant: str
    #: From 0 to 1. It places the fault in time, or in a file.
    chance: float
    #: Whether the next launch is killed too, while it recovers.
    kills_again: bool


def draw_faults(rng: random.Random, count: int, choices: List[str]) -> List[Fault]:
    """Every kind comes once before any comes again, and a save lies between any two."""
    kinds: List[str] = []
    while len(kinds) < count:
        kinds += rng.sample(choices, len(choices))
    return [
        Fault(
            STEPS_PER_FAULT * number + rng.randrange(2 * SAVE_EVERY + 2, STEPS_PER_FAULT + 2),
            kind,
            rng.choice(VARIANTS[kind]),
            rng.random(),
            kind in DEATHS and rng.random() < 0.2,
        )
        for number, kind in enumerate(kinds[:count])
    ]


def append(path: str, **entry: Any) -> None:
    """One write of one line, which a kill cannot tear."""
    with open(path, "ab", buffering=0) as file:
        file.write(json.dumps(dict(entry, time=time.time())).encode() + b"\n")


def entries(path: str) -> List[Dict[str, Any]]:
    if not os.path.exists(path):
        return []
    with open(path) as file:
        return [json.loads(line) for line in file]

"""Trains through a seeded series of faults, and checks that nothing was lost. Run: python benchmarks/chaos --help"""

import argparse
import collections
import json
import math
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, Dict, List

import audit
from plan import BATCH, STEPS_PER_FAULT, VARIANTS, Fault, draw_faults, entries
from shards import PER_SHARD, REJECTED, SHARDS, write_shards

from resilient_train import load_report

TRAINER = os.path.join(os.path.dirname(os.path.abspath(__file__)), "trainer.py")
SUPERVISED = ["-m", "resilient_train", "run", "--backoff-secs=0", "--hang-timeout-secs=3", TRAINER]
PREEMPTED = 143


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python benchmarks/chaos", description=__doc__.partition(" Run:")[0])
    parser.add_argument("--seed", type=int, default=1, help="Decides the damage and the faults.")
    parser.add_argument("--faults", type=int, default=50, help="Their number, apart from the damaged records.")
    parser.add_argument(
        "--kinds", nargs="+", choices=sorted(VARIANTS), default=sorted(VARIANTS), help="All by default."
    )
    parser.add_argument("--way", choices=["estimator", "slim"], default="estimator")
    parser.add_argument("--input", choices=["seeded", "unseeded", "queues"], default="seeded")
    parser.add_argument(
        "--max-secs", type=float, help="Fail after this long. The default is 120, and 60 for each fault."
    )
    options = parser.parse_args()
    if options.faults < 1:
        parser.error("--faults must be 1 or more")
    return options


def train(directory: Path, words: List[str], job: Dict[str, Any], deadline: float) -> float:
    """Runs a command to its end, and again after each preemption, as a scheduler would. Returns the seconds."""
    (directory / "job.json").write_text(json.dumps(job))
    started = time.monotonic()
    with (directory / "log").open("ab") as log:
        for _ in range(1 + sum(fault.kind == "preemption" for fault in job["faults"])):
            try:
                code = subprocess.call(
                    [sys.executable, *words],
                    cwd=str(directory),
                    stdout=log,
                    stderr=log,
                    timeout=deadline - time.monotonic(),
                )
            except subprocess.TimeoutExpired:
                sys.exit("FAILED: the run has not finished within --max-secs. See {}.".format(log.name))
            if code != PREEMPTED:
                break
        if code:
            sys.exit("FAILED: the run ended with exit code {}. See {}.".format(code, log.name))
    return time.monotonic() - started


def print_figures(directory: Path, faults: List[Fault], secs: float) -> None:
    steps = entries(str(directory / "steps.jsonl"))
    kept = {entry["step"]: entry["secs"] for entry in steps}  # Of the runs of a step, the last is the one that counts.
    kinds = collections.Counter(fault.kind for fault in faults)
    print("Faults: {} ({})".format(len(faults), ", ".join("{} {}".format(*item) for item in sorted(kinds.items()))))
    print("Further kills, during a recovery: {}".format(sum(fault.kills_again for fault in faults)))
    print("Steps: {}, and {} that were run again".format(len(kept), len(steps) - len(kept)))
    print("Time: {:.0f} s".format(secs))
    print("On useful steps: {:.1f} s, or {:.1%}".format(sum(kept.values()), sum(kept.values()) / secs))


def main() -> None:
    options = parse_options()
    deadline = time.monotonic() + (options.max_secs or 120 + 60 * options.faults)
    rng, root = random.Random(options.seed), Path(tempfile.mkdtemp(prefix="chaos-"))
    soak, clean = root / "soak", root / "clean"
    soak.mkdir()
    clean.mkdir()
    damages, faults = write_shards(rng, soak, clean), draw_faults(rng, options.faults, options.kinds)
    batched = SHARDS * PER_SHARD - sum(len(damage.lost) for damage in damages if damage.kind != REJECTED)
    epochs = math.ceil(STEPS_PER_FAULT * (options.faults + 1) * BATCH / batched)
    steps = math.ceil(epochs * batched / BATCH)
    job = {"way": options.way, "input": options.input, "examples": SHARDS * PER_SHARD, "epochs": epochs, "steps": steps}

    is_seeded = options.input == "seeded"
    if is_seeded:
        train(clean, [TRAINER], dict(job, faults=[]), deadline)
    secs = train(soak, SUPERVISED, dict(job, faults=faults), deadline)
    report, weights = load_report(soak / "model"), audit.variables(soak)
    complaints = [
        *audit.of_examples(weights["seen"], damages, epochs),
        *(audit.of_weights(weights, audit.variables(clean)) if is_seeded else ()),
        *audit.of_damages(report, damages),
        *audit.of_faults(report, faults, soak),
    ]
    if (report.outcome, report.final_step) != ("finished", steps):
        complaints.append("The ledger should say finished at step {}, and says: {}".format(steps, report))
    print("Damaged places in the records: {}".format(len(damages)))
    print_figures(soak, faults, secs)
    if complaints:
        sys.exit("FAILED. The files are in {}.\n{}".format(root, "\n".join(complaints)))
    unplanned = audit.unplanned_relaunches(report, faults)
    if unplanned:
        print(
            "Relaunches that were not planned: {}. To see why: resilient-train report {}".format(
                unplanned, soak / "model"
            )
        )
    else:
        shutil.rmtree(str(root))
    print("Passed: every good example, and every fault in the ledger." + " The weights are a clean run's." * is_seeded)


main()

"""Runs the twin test on a range of seeds. Exits with 1 unless each is right or has stopped with its reason."""

import argparse
import collections
import queue
import shutil
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.twins import forms, runs, stock, verdicts


def main():
    parser = argparse.ArgumentParser("python -m tests.twins", description=__doc__)
    parser.add_argument("seeds", nargs="+", metavar="FIRST[:LAST]", help="as in range(), so without LAST")
    parser.add_argument("--jobs", type=int, default=1, metavar="N", help="seeds to run at a time")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep the files of each seed that is not right")
    args = parser.parse_args()
    spans = [list(map(int, each.split(":"))) for each in args.seeds]
    seeds = [seed for span in spans for seed in (range(*span) if span[1:] else span)]
    servers = queue.Queue()
    for _ in range(args.jobs):
        servers.put(stock.Stock())

    def run(seed):
        form, server = forms.draw(seed), servers.get()
        try:
            with tempfile.TemporaryDirectory() as scratch:
                verdict = runs.verdict_of(form, Path(scratch), server)
                if args.keep:
                    shutil.rmtree(str(args.keep / str(seed)), ignore_errors=True)
                    if verdict.end != verdicts.RIGHT:
                        shutil.copytree(scratch, str(args.keep / str(seed)))
        finally:
            servers.put(server)
        print("{:<4} {:<8} {} | {}\n".format(seed, verdict.end, form, verdict.reason), end="", flush=True)
        return verdict.end

    with ThreadPoolExecutor(args.jobs) as pool:
        counts = collections.Counter(pool.map(run, seeds))
    for _ in range(args.jobs):
        servers.get().close()
    ends = verdicts.ENDS + ((verdicts.BROKEN,) if counts[verdicts.BROKEN] else ())
    print(", ".join("{} {}".format(counts[end], end) for end in ends))
    return int(counts[verdicts.RIGHT] + counts[verdicts.STOPPED] < len(seeds))


if __name__ == "__main__":
    sys.exit(main())

"""Records a release for the tests here. With it installed: ``python -m tests.compatibility.record_release FOLDER``."""

import contextlib
import json
import os
import pathlib
import sys

from tests import damage
from tests.compatibility import job, surface
from tests.support import FailAt, unavailable


def write_model_dir():
    payloads = [b"five" if number == job.BAD else b"%d" % number for number in range(job.COUNT)]
    at = damage.offsets(payloads)[job.DAMAGED] + 12
    pathlib.Path("train.record").write_bytes(damage.flipped(damage.framed(payloads), at))
    pathlib.Path("has_rejected_examples").touch()
    with contextlib.suppress(ZeroDivisionError):
        job.train(FailAt({7: unavailable(), 16: ZeroDivisionError()}))
    damage.flip_in_file("model/model.ckpt-12.data-00000-of-00001", 9)
    with contextlib.suppress(ZeroDivisionError):
        job.train(FailAt({6: ZeroDivisionError()}))
    for pattern in ("*.meta", "graph.pbtxt", "events.out.*"):  # They are large, and name the machine.
        for path in pathlib.Path("model").rglob(pattern):
            path.unlink()


def main(folder):
    os.makedirs(folder)
    os.chdir(folder)
    write_model_dir()
    facts = {
        "names": surface.public_names(),
        "policy": surface.policy_defaults(),
        "options": surface.options(),
        "flags": surface.absl_flags(),
        "check_keys": surface.check_keys(),
    }
    for name, content in (("surface.json", facts), ("report.json", surface.printed_json("report", "model"))):
        pathlib.Path(name).write_text(json.dumps(content, indent=1, sort_keys=True) + "\n")
    pathlib.Path("summary.txt").write_text(str(job.rt.load_report("model")) + "\n")


if __name__ == "__main__":
    main(sys.argv[1])

"""One scenario for each kind of fault. Each trains through ``loop(job)``, and asserts what must come of it.

As a script, it runs them all with a stock Estimator, and writes what failed: ``python -m ... DIRECTORY [--resilient]``.
"""

import gzip
import json
import os
import pathlib
import sys
import traceback

import pytest
from _pytest.monkeypatch import MonkeyPatch

import resilient_train as rt
from resilient_train._tf import tf
from tests import damage
from tests.support import (
    all_but,
    failing_sessions,
    names,
    queue_input,
    records_input,
    seen,
    stored,
    unavailable,
    write_records,
)
from tests.training.loops import Job, stock_estimator, times


def damaged_record(loop, home):
    loop(Job(home, records_input([write_records(home / "a.rec", range(9), flip=[2])]), steps=2))
    assert seen(home) == all_but(9, 2)
    assert names(rt.load_report(home).damaged_ranges) == ["a.rec"]


def compressed_and_stray_files(loop, home):
    paths = [write_records(home / "{}.rec".format(number), [number]) for number in range(24)]
    (home / "0.rec").write_bytes(gzip.compress((home / "0.rec").read_bytes()))
    (home / "b.rec").write_text("<!DOCTYPE html><html></html>")
    loop(Job(home, records_input([str(home / "b.rec"), *paths]), steps=2))
    assert seen(home) == all_but(8)
    assert names(rt.load_report(home).unreadable_files) == ["b.rec"]


def bad_example(loop, home):
    loop(Job(home, records_input([write_records(home / "a.rec", range(9), bad=[5])]), steps=2))
    assert seen(home) == all_but(9, 5)
    assert names(rt.load_report(home).bad_examples) == ["img5.jpg"]


def faults_in_a_queue(loop, home):
    loop(Job(home, queue_input([write_records(home / "a.rec", range(10), bad=[5], flip=[2])], threads=1), steps=2))
    assert seen(home) == all_but(10, 2, 5)
    report = rt.load_report(home)
    assert names(report.bad_examples + report.damaged_ranges) == ["a.rec", "img5.jpg"]


def nothing_but_bad_examples(loop, home):
    with pytest.raises(rt.DataError, match="img"):
        loop(Job(home, records_input([write_records(home / "a.rec", range(5), bad=range(5))], epochs=None), steps=2))


def session_creation(loop, home):
    with MonkeyPatch().context() as monkeypatch:
        left = failing_sessions(monkeypatch, 2)
        loop(Job(home, steps=3))
    assert (left, seen(home), len(rt.load_report(home).retries)) == ([], [0, 1, 2], 2)


def lost_session(loop, home):
    job = Job(home, steps=8, save_every=2, after_step={3: unavailable(), 6: tf.errors.AbortedError(None, None, "x")})
    loop(job)
    assert (job.left, seen(home), len(rt.load_report(home).retries)) == ({}, all_but(8), 2)


def damaged_checkpoint(loop, home):
    loop(Job(home, steps=4, save_every=2))
    damage.flip_in_file(home / "model.ckpt-4.data-00000-of-00001", 9)
    (home / "checkpoint").write_bytes(bytes(40))
    loop(Job(home, steps=6, save_every=2))
    assert stored(home, "global_step") == 6
    assert [event.details["step"] for event in rt.load_report(home).checkpoints_set_aside] == [4]


def non_finite_loss(loop, home):
    spoil = times(float("nan"), 3, limit=1)
    loop(Job(home, steps=6, save_every=2, spoil=spoil))
    assert (spoil.fired, seen(home), len(rt.load_report(home).of_kind("second_look"))) == ([3], all_but(6), 1)


def bug(loop, home):
    job = Job(home, steps=4, after_step={2: ZeroDivisionError()})
    with pytest.raises(ZeroDivisionError):
        loop(job)
    assert (job.runs, rt.load_report(home).outcome) == (2, "stopped")


ON_ALL_RUNTIMES = [faults_in_a_queue, session_creation, lost_session, damaged_checkpoint, non_finite_loss, bug]
SCENARIOS = [damaged_record, compressed_and_stray_files, bad_example, nothing_but_bad_examples] + ON_ALL_RUNTIMES


def main(argv):
    failures = {}
    for scenario in SCENARIOS:
        home = pathlib.Path(argv[1], scenario.__name__)
        home.mkdir()
        try:
            scenario(stock_estimator, home)
            failures[scenario.__name__] = ""
        except BaseException:
            failures[scenario.__name__] = traceback.format_exc()
    pathlib.Path(argv[1], "failures.json").write_text(json.dumps(failures))


if __name__ == "__main__":
    rt.app.run(main) if os.environ.get("THROUGH_APP_RUN") else main(sys.argv)

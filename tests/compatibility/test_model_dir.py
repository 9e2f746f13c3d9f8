"""A model directory that a release wrote through several faults opens whole, and training goes on from it."""

import json

import resilient_train as rt
from tests.compatibility import job, surface


def as_far_as(today, released):
    """``today``, without the keys that have been added since."""
    if isinstance(today, dict) and isinstance(released, dict):
        return {key: as_far_as(value, released[key]) for key, value in today.items() if key in released}
    if isinstance(today, list) and isinstance(released, list) and len(today) == len(released):
        return list(map(as_far_as, today, released))
    return today


def without_headings(report):
    """Their wording, and so their number, is no part of the format."""
    events = sorted(
        (event for reason in report["by_reason"] for event in reason["events"]), key=lambda each: each["time"]
    )
    by_file = [(each["path"], sum(each["reasons"].values())) for each in report["by_file"]]
    return dict(report, by_reason=events, by_file=by_file)


def test_the_report_is_the_same(release):
    released = without_headings(json.loads((release / "report.json").read_text()))
    assert as_far_as(without_headings(surface.printed_json("report", "model")), released) == released
    assert str(rt.load_report("model")) + "\n" == (release / "summary.txt").read_text()


def test_training_resumes_at_its_place_in_the_input_and_keeps_what_was_stored(release):
    stored = {path: path.read_bytes() for path in release.glob("model/resilient/[qs]*/**/*") if path.is_file()}
    before = rt.load_report("model")
    report, seen = job.train()
    assert (report.start_step, report.final_step) == (12, 19)
    assert seen == [int(number not in (job.BAD, job.DAMAGED, *job.rejected())) for number in range(job.COUNT)]
    assert len(stored) == 4 + len(job.rejected()) and all(path.read_bytes() == data for path, data in stored.items())
    after = rt.load_report("model")
    assert [event.message for event in after.events[: len(before.events)]] == [event.message for event in before.events]
    assert len(after.bad_examples) == 1 + len(job.rejected())
    assert len(after.damaged_ranges) == len(after.checkpoints_set_aside) == 1

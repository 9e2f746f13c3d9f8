import json
import logging

import pytest

import resilient_train as rt
from resilient_train._files import LOCAL, FileSystem
from resilient_train._ledger import Ledger, read_report


class Clock:
    now = 1000.0

    def __call__(self):
        return self.now


def ledger_file(model_dir):
    (path,) = model_dir.glob("resilient/events-*.jsonl")
    return path


def test_a_recurring_fault_is_one_entry_with_a_count(tmp_path):
    seen = []
    ledger = Ledger(rt.Policy(on_event=seen.append), str(tmp_path))
    for _ in range(3):
        ledger.record("bad_example", "bad", "key", copies=[(".bin", b"bytes")], name="a.jpg")
    live = ledger.end_run(None, "Done.", start_step=0, final_step=5)

    assert read_report(LOCAL, str(tmp_path)) == live
    (entry,) = live.bad_examples
    assert entry.times == 3
    assert (tmp_path / "resilient" / entry.details["quarantine"][0]).read_bytes() == b"bytes"
    assert [event.kind for event in seen] == ["bad_example", "run_ended"]
    assert str(live) == seen[-1].message
    assert str(live).splitlines()[:2] == ["Finished at step 5 (5 steps run): Done.", "  1 bad example skipped: a.jpg"]


def test_the_quarantine_stays_under_its_cap_across_runs(tmp_path):
    for run in range(2):
        ledger = Ledger(rt.Policy(max_quarantine_bytes=25), str(tmp_path))
        for index in range(3):
            ledger.record("bad_example", "bad", str((run, index)), copies=[(".bin", b"%5d%5d" % (run, index))])
    assert len(list(tmp_path.glob("resilient/quarantine/*"))) == 2
    assert len(read_report(LOCAL, str(tmp_path)).bad_examples) == 6


def test_a_torn_last_line_is_passed_over_and_a_garbled_one_is_named(tmp_path):
    Ledger(rt.Policy(), str(tmp_path)).record("retry", "again")
    path = ledger_file(tmp_path)
    line = path.read_bytes()
    path.write_bytes(line + b'{"v": 1, "kind": 3}\n' + line + line[:20])
    report = read_report(LOCAL, str(tmp_path))
    assert [event.kind for event in report.events] == ["retry", "warning", "retry"]
    assert "line 2 is garbled" in report.events[1].message
    assert report.outcome == "unfinished"


def test_a_later_format_is_refused(tmp_path):
    Ledger(rt.Policy(), str(tmp_path)).record("retry", "again")
    path = ledger_file(tmp_path)
    path.write_text(json.dumps(dict(json.loads(path.read_text()), v=2)))
    with pytest.raises(rt.ResilientTrainError, match="format version 2"):
        read_report(LOCAL, str(tmp_path))


def test_a_ledger_that_cannot_be_written_warns_once_and_catches_up(tmp_path, caplog):
    (tmp_path / "resilient").write_text("in the way")
    ledger = Ledger(rt.Policy(on_event=lambda event: 1 / 0), str(tmp_path))
    ledger.record("retry", "first")
    ledger.record("retry", "second")
    assert caplog.text.count("Could not write the ledger") == caplog.text.count("Could not call Policy.on_event") == 1
    (tmp_path / "resilient").unlink()
    ledger.record("retry", "third")
    assert [event.message for event in read_report(LOCAL, str(tmp_path)).events] == ["first", "second", "third"]


def test_a_store_without_append_gets_every_event(tmp_path):
    class ObjectStore(FileSystem):
        is_local = False
        append = None

    ledger = Ledger(rt.Policy(), str(tmp_path), ObjectStore())
    messages = [str(index) * 9000 for index in range(12)]
    for message in messages:
        ledger.record("run_started", message)
    assert [event.message for event in read_report(LOCAL, str(tmp_path)).events] == messages
    assert len(list(tmp_path.glob("resilient/*"))) == 2


def test_the_log_names_twenty_faults_and_then_one_in_each_interval(caplog):
    clock = Clock()
    ledger = Ledger(rt.Policy(), clock=clock)
    for index in range(60):
        clock.now += 31 * (index == 50)
        ledger.record("bad_example", "fault {}".format(index), str(index))
    assert [message.splitlines()[0] for message in caplog.messages] == ["fault {}".format(i) for i in [*range(20), 50]]
    assert "30 more faults" in caplog.messages[-1]
    assert len(ledger.report().bad_examples) == 60


def test_control_characters_in_names_never_reach_the_terminal(caplog):
    ledger = Ledger(rt.Policy())
    with caplog.at_level(logging.INFO):
        ledger.record("bad_example", "bad \x1b[2J", "key", name="\x1b]0;title\x07\u202e")
        ledger.end_run(None, "Done.")
    assert all(char.isprintable() or char == "\n" for char in "".join(caplog.messages))
    assert r"\x1b]0;title" in caplog.messages[-1]


def test_the_summary_names_a_file_once_for_all_its_ranges():
    ledger = Ledger(rt.Policy())
    for key in "ab":
        ledger.record("damaged_range", "", key, name="a.rec", records_lost=1)
    assert str(ledger.report()).endswith("2 damaged ranges skipped, about 2 records: a.rec")

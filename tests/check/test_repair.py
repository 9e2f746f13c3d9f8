"""Copies of record files."""

import gzip
import os
import signal
import time

import pytest

import resilient_train as rt
from resilient_train._check import repair
from resilient_train._ledger import Ledger
from tests.check.support import PLAIN, in_process, read, tree, write
from tests.damage import flipped, framed, offsets
from tests.detection.examples import example

pytestmark = pytest.mark.no_tensorflow
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals, limits or links")

RECORDS = [*PLAIN[:9], b"\xff not a proto", example({"id": "nine"}), *PLAIN[9:]]
DAMAGED = flipped(framed(RECORDS), offsets(RECORDS)[2] + 20)[:-3]
GOOD = framed(PLAIN[:2] + PLAIN[3:-1])


@pytest.fixture(autouse=True)
def damaged_file(in_scratch):
    write("a.record", DAMAGED)


def test_the_copy_holds_exactly_the_good_records(cli):
    write("b.record", framed(PLAIN))
    status, text = cli("repair", "*.record", "-o", "out")
    assert status == 0 and "38 records, not compressed, without 2 bad records and 2 damaged ranges" in text
    assert tree("out") == {os.path.join("out", "a.record"): GOOD, os.path.join("out", "b.record"): framed(PLAIN)}
    assert read("a.record") == DAMAGED and cli("check", "out")[0] == 0


@pytest.mark.parametrize("every", [12, 120])
def test_what_is_only_unusual_is_kept(cli, every):
    def record(index):
        odd = [index % every == place for place in range(4)]
        features = {"label": [1] * (1 + odd[0]), "note": None if odd[1] else "a", "x": float("nan") if odd[2] else 1.0}
        return example(dict(features, pixels=bytes(48 + odd[3])))

    records = [record(index) for index in range(120)]
    assert cli("repair", write("b.record", framed(records)), "-o", "out")[0] == 0
    assert read("out/b.record") == framed(records)
    if every == 120:
        assert cli("repair", "b.record", "-o", "strict", "--strict")[0] == 0
        assert read("strict/b.record") == framed(records[4:])


def blame(index, has_copy=True, **details):
    details = {"path": "b.record", "offset": offsets(PLAIN)[index], "name": "row", "error": "Label 9", **details}
    Ledger(rt.Policy(), "model").record("bad_example", "", copies=[(".example", PLAIN[index])] * has_copy, **details)


@pytest.mark.parametrize("arguments", [["model"], ["model/resilient/"], ["b.record", "model"]])
def test_a_ledger_gives_the_records_that_a_run_has_blamed(cli, arguments):
    write("b.record", framed(PLAIN))
    blame(3)
    blame(7, has_copy=False, example_name="row7")
    status, text = cli("repair", *arguments, "-o", "out")
    assert (status, tree("out")) == (0, {os.path.join("out", "b.record"): framed(PLAIN[:3] + PLAIN[4:7] + PLAIN[8:])})
    assert "(row3): Label 9" in text


def test_a_blamed_record_goes_by_its_content_and_no_other_takes_its_place(cli):
    blame(3)
    blame(7, has_copy=False)
    blame(9, unit="batch")
    os.utime(write("b.record", framed(PLAIN[1:])), (time.time() + 9,) * 2)
    status, text = cli("repair", "model", "-o", "out")
    assert (status, read("out/b.record")) == (1, framed(PLAIN[1:3] + PLAIN[4:]))
    assert "its file has changed since" in text and "a whole batch failed" in text


def test_a_ledger_whose_files_are_elsewhere_asks_for_them(cli):
    blame(3)
    status, text = cli("repair", "model", "-o", "out")
    assert (status, os.path.exists("out")) == (1, False) and "Name that one too" in text
    assert cli("repair", "model", write("moved/c.record", framed(PLAIN)), "-o", "out")[0] == 0
    assert read("out/c.record") == framed(PLAIN[:3] + PLAIN[4:])


def test_framing_only_keeps_every_intact_record(cli):
    assert cli("repair", "a.record", "-o", "out", "--framing-only")[0] == 0
    assert read("out/a.record") == framed(RECORDS[:2] + RECORDS[3:-1])


@pytest.mark.parametrize(
    "name, options, unpack",
    [("z.record.gz", [], gzip.decompress), ("z.record", [], bytes), ("z", ["--compression=gzip"], gzip.decompress)],
)
def test_a_copy_is_compressed_if_its_name_or_the_option_says_so(cli, name, options, unpack):
    assert cli("repair", write(name, gzip.compress(DAMAGED)), "-o", "out", *options)[0] == 0
    assert unpack(read("out/" + name)) == GOOD


def test_a_dry_run_writes_nothing(cli):
    status, text = cli("repair", "a.record", "-o", "out", "--dry-run")
    assert (status, os.listdir(".")) == (0, ["a.record"]) and "Would write" in text


@posix_only
@pytest.mark.parametrize(
    "arguments",
    [["-o", "."], ["-o", "link"], ["-o", "hard"], ["other/a.record", "-o", "out"], ["-o", "a.record"], []],
    ids=["its folder", "a link to it", "a hard link", "one name twice", "a file", "nowhere"],
)
def test_no_input_is_ever_replaced(cli, arguments):
    write("other/a.record", framed(PLAIN))
    os.symlink(".", "link")
    os.mkdir("hard")
    os.link("a.record", "hard/a.record")
    assert cli("repair", "--overwrite", "a.record", *arguments)[0] == 2
    assert read("a.record") == read("hard/a.record") == DAMAGED and not os.path.exists("out")


def test_another_file_is_replaced_only_on_request(cli):
    write("out/a.record", GOOD + b"more")
    for options in ([], ["--dry-run"]):
        status, text = cli("repair", "a.record", "-o", "out", *options)
        assert (status, read("out/a.record")) == (1, GOOD + b"more") and "--overwrite" in text
    assert (cli("repair", "a.record", "-o", "out", "--overwrite")[0], read("out/a.record")) == (0, GOOD)
    assert cli("repair", "a.record", "-o", "out")[0] == 0


def test_a_file_without_a_good_record_gets_no_copy(cli):
    status, _ = cli("repair", "a.record", write("b.record", b""), write("c.record", framed([b"\xff"])), "-o", "out")
    assert (status, os.listdir("out")) == (1, ["a.record"])


def test_a_file_that_changes_after_its_check_gets_no_copy(cli, monkeypatch):
    verdicts_of = repair.verdicts_of
    monkeypatch.setattr(repair, "verdicts_of", lambda *args: write("a.record", framed(RECORDS)) and verdicts_of(*args))
    status, text = cli("repair", "a.record", "-o", "out")
    assert (status, os.listdir("out")) == (1, []) and "it changed after it was checked" in text


@posix_only
@pytest.mark.parametrize("name, leftovers", [("SIGKILL", 1), ("SIGTERM", 0)])
def test_a_kill_in_mid_write_leaves_nothing_under_the_final_name(cli, name, leftovers):
    records = [example({"text": "a" * 100000})] * 20
    write("a.record", framed(records))
    kill_at_twelfth_record = (
        "from resilient_train._tfrecord import framing\n"
        "frame, count = framing.frame, iter(range(99))\n"
        "framing.frame = lambda record: next(count) == 11 and os.kill(os.getpid(), {}) or frame(record)"
    ).format(int(getattr(signal, name)))
    done = in_process("repair", "a.record", "-o", "out", before=kill_at_twelfth_record)
    assert done.returncode == {"SIGKILL": -9, "SIGTERM": 143}[name]
    left = tree("out")
    assert len(left) == leftovers
    assert all(path.startswith("out/.") and 0 < len(data) < len(framed(records)) for path, data in left.items())

    assert cli("repair", "a.record", "-o", "out")[0] == 0
    assert tree("out") == {"out/a.record": framed(records)}


@posix_only
def test_a_write_that_finds_no_room_leaves_the_old_file_and_nothing_else():
    write("out/a.record", b"old")
    write("small.record", framed(PLAIN[:2]))
    no_room = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))"
    done = in_process("repair", "a.record", "small.record", "-o", "out", "--overwrite", before=no_room)
    assert done.returncode == 1 and "No copy of a.record: out/a.record: File too large" in done.stdout
    assert tree("out") == {"out/a.record": b"old", "out/small.record": framed(PLAIN[:2])}

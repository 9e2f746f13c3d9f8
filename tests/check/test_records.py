"""Framing, shards and features. No record here holds an image."""

import gzip
import json
import os
import random
import zlib

import pytest

from resilient_train._check import record_files
from tests.check.support import PLAIN, findings, in_process, tree, write
from tests.damage import flipped, framed, offsets, random_bytes
from tests.detection.examples import example

pytestmark = pytest.mark.no_tensorflow

DATA, AT = framed(PLAIN), offsets(PLAIN)


@pytest.mark.parametrize("options", [[], ["--framing-only"]])
def test_each_damaged_range_is_named_and_nothing_is_changed(check, options):
    write("a.record", flipped(flipped(DATA, AT[3] + 1), AT[20] + 15)[:-2])
    before = tree()
    result = check("a.record", *options)
    assert findings(result, "path", "offset") == [("damaged_range", "a.record", AT[index]) for index in (3, 20, 39)]
    assert result["checked"][0]["good_records"] == 37
    assert tree() == before


@pytest.mark.parametrize(
    "name, compress, kinds", [("a.record.gz", gzip.compress, []), ("a.record", zlib.compress, [("compressed",)])]
)
def test_compression_is_no_fault(check, name, compress, kinds):
    result = check(write(name, compress(DATA)))
    assert (result["faults"], result["checked"][0]["good_records"], findings(result)) == (0, 40, kinds)


@pytest.mark.parametrize("argument", ["data [1]/train@3", "data [1]/train-*", "data [1]"])
def test_a_missing_shard_is_named(check, argument):
    paths = [os.path.join("data [1]", "train-0000{}-of-00003".format(index)) for index in range(3)]
    write(paths[0], DATA)
    write(paths[2], DATA)
    result = check(argument)
    assert findings(result, "path") == [("missing_shard", paths[1])]
    assert result["checked"][0]["records"] == 80


def test_all_that_a_glob_matches_is_taken_for_records_as_in_a_run(check):
    for name, data in (("a", DATA), ("b", b""), ("c", "version https://git-lfs"), ("d.jpg", b"\xff\xd8\xff\xe0")):
        write(name, data)
    assert [
        (kind, path, message.partition(".")[0]) for kind, path, message in findings(check("*"), "path", "message")
    ] == [
        ("not_records", "b", "it is empty"),
        ("not_records", "c", "it is a Git LFS pointer"),
        ("not_records", "d.jpg", "it is a JPEG image"),
    ]


@pytest.mark.parametrize(
    "odd, kind, words, faults",
    [
        (example({"id": "7", "filename": "odd", "x": [0.5, 1.5]}), "wrong_feature", "id has bytes values", 1),
        (example({"id": 7, "filename": "odd", "x": [0.5]}), "wrong_feature", "x has 1 value, where the other", 0),
        (example({"Id": 7, "filename": "odd", "x": [0.5, 1.5]}), "wrong_feature", "and has Id instead", 0),
        (example({"id": 7, "filename": "odd", "x": [0.5, float("-inf")]}), "not_finite", "x has NaN or infinity", 0),
        (b"", "wrong_feature", "it lacks", 1),
        (b"\xff\xff not a proto", "not_example", "invalid", 1),
    ],
    ids=["type", "length", "name", "infinity", "empty", "no proto"],
)
def test_a_record_that_differs_from_the_rest_is_named_even_if_it_comes_first(check, odd, kind, words, faults):
    result = check(write("a.record", framed([odd, *PLAIN])))
    [(found, offset, message)] = [row for row in findings(result, "offset", "message") if row[1] is not None]
    assert (found, offset, result["faults"]) == (kind, 0, faults)
    assert words in message
    assert check("a.record", "--strict")["faults"] == 1


def test_lengths_that_vary_on_purpose_are_no_fault(check):
    tokens = [example({"tokens": [1] * (1 + index % 9)}) for index in range(40)]
    assert findings(check(write("a.record", framed(tokens)))) == []
    write("b.record", framed([*PLAIN, example({"id": 1, "filename": "odd"})]))
    assert (check("b.record")["warnings"], findings(check("b.record", "--varying", "x"))) == (1, [])


def test_sequence_examples(check):
    records = [example({"id": 1}, {"frames": [[0.5]] * (1 + index)}) for index in range(12)]
    records[5] = example({"id": 1}, {"frames": [[1], [2]]})
    assert findings(check(write("a.record", framed(records))), "offset") == [("wrong_feature", offsets(records)[5])]


def test_raw_pixels_are_not_decoded_but_their_size_counts(check):
    rng = random.Random(0)
    records = [example({"image/encoded": random_bytes(rng, 3000 if index == 4 else 3072)}) for index in range(20)]
    assert findings(check(write("a.record", framed(records))), "offset") == [("wrong_feature", offsets(records)[4])]


def test_two_sets_that_differ_get_a_warning(check):
    write("val.record", framed([example({"id": "a", "filename": "a", "x": [0.5, 1.5, 2.5]})]))
    assert findings(check(write("train.record", DATA), "val.record"), "message") == [
        ("uneven_feature", "id is bytes here and int64 in train.record"),
        ("uneven_feature", "x is float[3] here and float[2] in train.record"),
    ]


def test_a_record_over_the_limit_is_a_fault(check):
    assert findings(check(write("a.record", DATA), "--max-record-bytes", "10")) == [("record_too_large",)]


@pytest.mark.parametrize("options", [[], ["--framing-only"]])
def test_worker_processes_give_the_same_result(check, monkeypatch, options):
    for index in range(3):
        write("a{}.record".format(index), flipped(framed([*PLAIN, b"\xff"]), AT[index]))
    alone = check(".", "--jobs", "1", *options)
    monkeypatch.setattr(record_files, "_PARSE_IN_PROCESSES_FROM", 0)
    monkeypatch.setattr(record_files, "_FRAME_IN_PROCESSES_FROM", 0)
    assert check(".", "--jobs", "2", *options) == alone
    assert alone["faults"] == (3 if options else 6)


def test_framing_needs_no_tensorflow_and_the_full_check_says_that_it_does():
    write("a.record", framed([example({"image/encoded": b"\xff\xd8\xff\xe0"})]))
    absent = "sys.modules['tensorflow'] = None"
    framing = in_process("check", "a.record", "--framing-only", "--json", before=absent)
    assert (framing.returncode, json.loads(framing.stdout)["checked"][0]["records"]) == (0, 1)
    full = in_process("check", "a.record", before=absent)
    assert full.returncode == 2 and "--framing-only" in full.stderr

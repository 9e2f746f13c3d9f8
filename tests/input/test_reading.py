"""TensorFlow's reader and ours take turns on a file, and no record is lost or repeated between them."""

import os
import random

import pytest

import resilient_train as rt
from resilient_train._input.reader import FileReader
from resilient_train._input.skips import SkipRecorder
from resilient_train._tf import VERSION, tf
from tests import damage
from tests.support import drain, names


def read(paths):
    def input_fn():
        records = rt.data.TFRecordDataset([str(path) for path in paths])
        return records.batch(10**6)

    batches, report = drain(input_fn)
    return [record for batch in batches for record in batch], report


def test_random_damage_leaves_exactly_the_other_records(tmp_path):
    rng, paths, survivors, ranges = random.Random(7), [], [], []
    for number in range(40):
        size = rng.choice([40, 3000, 300000])
        payloads = [
            damage.random_bytes(rng, rng.randint(size // 2, size))
            for _ in range(rng.randint(12, 4000000 // size) % 5000 + 2)
        ]
        data, starts = damage.framed(payloads), damage.offsets(payloads)
        hit = rng.choice([0, len(payloads) - 1, rng.randrange(len(payloads)), min(2048, len(payloads) - 1)])
        at = rng.choice([starts[hit] + rng.randrange(12), rng.randrange(starts[hit], starts[hit + 1])])
        is_cut = number % 4 == 3 and hit > 0 and at > starts[hit]
        paths.append(tmp_path / "{:02}.rec".format(number))
        paths[-1].write_bytes(data[:at] if is_cut else damage.flipped(data, at, rng.randrange(8)))
        survivors += payloads[:hit] + ([] if is_cut else payloads[hit + 1 :])
        ranges.append((starts[hit], at if is_cut else starts[hit + 1]))
    records, report = read(paths)
    assert [(event.details["start"], event.details["end"]) for event in report.damaged_ranges] == ranges
    assert records == survivors
    assert report.fault_count == 40


def test_a_huge_length_with_a_sound_checksum_allocates_nothing(tmp_path):
    payloads = [b"%d" % number * 1000 for number in range(3000)]
    (tmp_path / "a.rec").write_bytes(
        damage.framed(payloads[:2500]) + damage.header(1 << 50) + damage.framed(payloads[2500:])
    )
    records, report = read([tmp_path / "a.rec"])
    assert (records == payloads, names(report.damaged_ranges)) == (True, ["a.rec"])


@pytest.mark.skipif(VERSION < (1, 15), reason="Python reads alone")
@pytest.mark.parametrize("fault", ["a bit", "the file"])
def test_a_fault_that_only_the_first_reader_meets_costs_nothing(tmp_path, monkeypatch, fault):
    payloads, path, fired = [os.urandom(100000) for _ in range(40)], tmp_path / "a.rec", []
    path.write_bytes(damage.framed(payloads))

    def toggle():
        fired.append(fault)
        if fault == "a bit":
            damage.flip_in_file(path, 2500000)
        else:
            os.rename(*[str(path), str(tmp_path / "away")][:: 1 if path.exists() else -1])

    def before(owner, name, turn):
        method = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *args: (len(fired) == turn and toggle()) or method(*args))

    before(SkipRecorder, "read", 0)
    before(FileReader, "batches", 1)
    records, report = read([path])
    assert (len(fired), records == payloads) == (2, True)
    assert [event.kind for event in report.events[:-1]] == ["second_look"]


def test_files_can_be_interleaved_and_dropped_halfway(tmp_path):
    paths = [tmp_path / "{}.rec".format(number) for number in range(3)]
    for number, path in enumerate(paths):
        path.write_bytes(damage.framed([b"%d %d " % (number, n) * 9000 for n in range(200)]))

    def input_fn():
        files = tf.data.Dataset.from_tensor_slices([str(path) for path in paths])
        return files.interleave(lambda path: tf.data.TFRecordDataset(path).take(150), 3).repeat(2).batch(999)

    assert drain(rt.guard_input_fn(input_fn))[0][0].tolist() == drain(input_fn)[0][0].tolist()

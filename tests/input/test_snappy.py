"""Record files that TensorFlow 2 has compressed with Snappy."""

import random

import pytest

import resilient_train as rt
from resilient_train._tf import VERSION, tf
from tests.damage import random_bytes
from tests.support import drain
from tests.tfrecord.reading import read

pytestmark = pytest.mark.skipif(VERSION < (2, 4), reason="no Snappy records")

RNG = random.Random(0)
RECORDS = [random_bytes(RNG, RNG.randrange(9000)) + b"word %d " % number * number for number in range(200)]


@pytest.fixture
def path(tmp_path):
    with tf.Graph().as_default(), tf.Session() as session:
        writer = tf.data.experimental.TFRecordWriter(str(tmp_path / "a.record"), "SNAPPY")
        session.run(writer.write(tf.data.Dataset.from_tensor_slices(RECORDS)))
    return tmp_path / "a.record"


def test_every_record_is_read(path):
    found, report = drain(lambda: rt.data.TFRecordDataset(str(path), "SNAPPY"))
    assert (found, report.fault_count) == (RECORDS, 0)


def test_damage_costs_no_more_than_its_block(path, tmp_path):
    data = path.read_bytes()
    second = 4 + int.from_bytes(data[:4], "big")
    records, (damage,) = read(tmp_path, data[: second + 4] + b"\x01" + data[second + 5 :])
    kept = next(number for number, record in enumerate(records) if record != RECORDS[number])
    assert records[kept:] == RECORDS[kept - len(records) :] and len(records) > 130
    assert "cannot be decompressed" in damage.reason
    records, (damage,) = read(tmp_path, data[: second + 50])
    assert (records, damage.reason) == (RECORDS[:kept], "the compressed stream is cut short")

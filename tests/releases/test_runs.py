"""What must hold on every release: a healthy run is that of stock TensorFlow, and a bad image costs one example."""

import io

import pytest
from PIL import Image

import resilient_train as rt
from resilient_train._tf import VERSION, tf
from tests import damage
from tests.support import all_but, as_input, example, jpeg, names, parse, queue_input, seen, stored, write_records
from tests.training import loops

STOCK = {"estimator": loops.stock_estimator, "slim": loops.stock_slim, "monitored": loops.stock_monitored}


def png():
    buffer = io.BytesIO()
    Image.open(io.BytesIO(jpeg(0))).save(buffer, "PNG")
    return buffer.getvalue()


def load(record, decode=tf.image.decode_image):
    features = parse(record)
    mean = tf.reduce_mean(tf.cast(decode(features["image/encoded"], channels=3), tf.float32)) / 255
    return {"id": features["id"], "mean": tf.reshape(mean, [])}


def shuffled(path):
    def input_fn():
        records = tf.data.TFRecordDataset(path).shuffle(8, seed=1).map(lambda record: load(record), 2)
        return as_input(records.repeat(2).batch(4).prefetch(1))

    return input_fn


def queued(path):
    return queue_input([path], threads=1, epochs=2)


@pytest.mark.tf14
@pytest.mark.parametrize("make_input", [shuffled, queued])
@pytest.mark.parametrize("loop", sorted(STOCK))
def test_a_healthy_run_ends_with_the_weights_of_stock(loop, make_input, tmp_path):
    input_fn = make_input(write_records(tmp_path / "a.rec", range(16)))
    STOCK[loop](loops.Job(tmp_path / "stock", input_fn, steps=6))
    loops.LOOPS[loop](loops.Job(tmp_path / "protected", input_fn, steps=6))
    for name in ("global_step", "seen", "weights"):
        assert stored(tmp_path / "protected", name).tobytes() == stored(tmp_path / "stock", name).tobytes()
    report = rt.load_report(tmp_path / "protected")
    warnings = ["tf.data is not guarded on this TensorFlow"] * (VERSION < (1, 12) and make_input is shuffled)
    assert [event.message.partition(":")[0] for event in report.of_kind("warning")] == warnings
    assert (report.outcome, report.fault_count) == ("finished", len(warnings))


def from_dataset(path, decode):
    return tf.data.TFRecordDataset(path).map(lambda record: load(record, decode)).batch(2)


def from_queue(path, decode):
    _, record = tf.TFRecordReader().read(tf.train.string_input_producer([path], num_epochs=1))
    return tf.train.batch(load(record, decode), 2)


@pytest.mark.parametrize("decode", [tf.image.decode_image, rt.augment.decode_image], ids=["stock", "augment"])
@pytest.mark.parametrize("read", [from_dataset, pytest.param(from_queue, marks=pytest.mark.tf14)])
def test_a_bad_image_costs_one_example_and_is_named(read, decode, tmp_path):
    images = {3: jpeg(3)[:40], 6: png()[:60], 10: b"", 13: b"<html>Not Found</html>"}
    path = tmp_path / "a.rec"
    path.write_bytes(damage.framed([example(number, images.get(number)) for number in range(16)]))

    def input_fn():
        return read(str(path), decode)

    with pytest.raises(tf.errors.InvalidArgumentError):
        loops.stock_estimator(loops.Job(tmp_path / "stock", input_fn))
    loops.wrapped_estimator(loops.Job(tmp_path / "protected", input_fn))
    assert seen(tmp_path / "protected") == all_but(16, *images)
    assert names(rt.load_report(tmp_path / "protected").bad_examples) == sorted(map("img{}.jpg".format, images))

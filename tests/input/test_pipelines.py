"""A bad example costs that example alone, however the pipeline is built."""

import numpy as np
import pytest

import resilient_train as rt
from resilient_train._tf import VERSION, tf
from tests import damage
from tests.marks import thorough_among, thorough_except
from tests.support import (
    FAST,
    all_but,
    decode,
    drain,
    example,
    experimental,
    ids_in,
    jpeg,
    load,
    lookup,
    names,
    parse,
    write_records,
)

BAD, FLIPPED = (0, 17, 18, 59), 33


def files(paths):
    return tf.data.Dataset.from_tensor_slices(paths)


def records(paths):
    return tf.data.TFRecordDataset(paths)


def in_both_shards(dataset):
    return dataset.shard(2, 0).concatenate(dataset.shard(2, 1))


PIPELINES = {
    "map": lambda p: records(p).map(load).batch(4),
    "two maps": lambda p: records(p).map(parse).map(decode).batch(4),
    "parallel": lambda p: records(p).map(parse, 3).map(decode, 2).batch(4).prefetch(2),
    "parallel reads": lambda p: tf.data.TFRecordDataset(p, num_parallel_reads=2).map(load).batch(4),
    "shuffle between": lambda p: records(p).shuffle(9, 1).map(parse).shuffle(9, 2).map(decode).batch(4),
    "interleave": lambda p: files(p).interleave(tf.data.TFRecordDataset, 2, 3).map(load).batch(4),
    "map inside interleave": lambda p: files(p).interleave(lambda f: records(f).map(load), 3).batch(4),
    "parallel_interleave": lambda p: (
        files(p).apply(experimental.parallel_interleave(tf.data.TFRecordDataset, 2)).map(load).batch(4)
    ),
    "map_and_batch": lambda p: records(p).apply(experimental.map_and_batch(load, 4)),
    "shard": lambda p: in_both_shards(records(p)).map(load).batch(4),
    "filter": lambda p: records(p).filter(lambda r: load(r)["mean"] > 0).map(load).batch(4),
    "flat_map": lambda p: records(p).flat_map(lambda r: tf.data.Dataset.from_tensors(load(r))).batch(4),
    "padded_batch": lambda p: records(p).map(load).padded_batch(4, {"id": [], "mean": []}),
    "cache": lambda p: records(p).map(parse).cache().map(decode).batch(4),
    "tensors": lambda p: records(p).map(load).batch(4).make_one_shot_iterator().get_next(),
    "own ignore_errors": lambda p: records(p).map(load).apply(experimental.ignore_errors()).batch(4),
}
if VERSION >= (1, 15):
    PIPELINES["legacy map"] = lambda p: records(p).map_with_legacy_function(load, 2).batch(4)
    PIPELINES["autotune"] = lambda p: records(p).map(load, experimental.AUTOTUNE).batch(4)


def shards(directory, bad=(), flip=()):
    return [write_records(directory / "{}.rec".format(n), range(20 * n, 20 * n + 20), bad, flip) for n in range(3)]


@pytest.mark.parametrize(
    "shape", thorough_among(PIPELINES, "map", "two maps", "interleave", "padded_batch", "cache", "autotune")
)
def test_only_the_bad_examples_are_lost(tmp_path, shape):
    paths = shards(tmp_path, BAD, [FLIPPED])
    batches, report = drain(rt.guard_input_fn(lambda: PIPELINES[shape](paths), policy=FAST))
    assert sorted(ids_in(batches)) == all_but(60, FLIPPED, *BAD)
    assert {len(batch["id"]) for batch in batches[:-1]} == {4}
    assert names(report.bad_examples) == sorted("img{}.jpg".format(number) for number in BAD)
    assert all("JPEG" in event.details["error"] or "jpeg" in event.details["error"] for event in report.bad_examples)
    assert names(report.damaged_ranges) == ["1.rec"]


@pytest.mark.parametrize("shape", thorough_except(PIPELINES, "parallel reads", "shuffle between"))
def test_a_healthy_input_keeps_its_order(tmp_path, shape):
    paths = shards(tmp_path)
    stock, _ = drain(lambda: PIPELINES[shape](paths))
    guarded, report = drain(rt.guard_input_fn(lambda: PIPELINES[shape](paths)))
    assert ids_in(guarded) == ids_in(stock)
    assert report.fault_count == 0


def test_a_map_of_quick_ops_gives_stocks_values_and_loses_only_the_bad_lines(tmp_path):
    lines = ["{},{:04}".format(number, number) for number in range(600)]
    bad = {0: "x,0000", 255: "255", 256: "256,123", 599: "599,0599,1"}

    def work(line, scale):
        number, text = tf.decode_csv(line, [[0], [""]])
        digits = tf.cast(tf.reshape(tf.decode_raw(text, tf.uint8), [4]), tf.float32) - 48
        pair = tf.squeeze(tf.expand_dims(tf.stack([number, tf.shape(digits)[0]]), 0))
        return {"line": line, "fixed": 7, "pair": pair, "values": tf.one_hot(number, 4) + digits * scale / 2}

    def input_fn_for(name, lines):
        def input_fn():
            scale = tf.constant(3.0)
            return tf.data.TextLineDataset(str(tmp_path / name)).map(lambda line: work(line, scale)).batch(1000)

        (tmp_path / name).write_text("\n".join(lines))
        return input_fn

    (stock,), _ = drain(input_fn_for("good.csv", [line for at, line in enumerate(lines) if at not in bad]))
    mixed = input_fn_for("mixed.csv", [bad.get(at, line) for at, line in enumerate(lines)])
    (guarded,), report = drain(rt.guard_input_fn(mixed, policy=FAST))
    np.testing.assert_equal(guarded, stock)
    assert len(report.bad_examples) == len(bad)


def test_later_passes_give_the_same_and_count_a_fault_once(tmp_path):
    paths = shards(tmp_path, bad=[25], flip=[45])
    batches, report = drain(rt.guard_input_fn(lambda: records(paths).repeat(3).map(load)))
    assert ids_in(batches) == all_but(60, 25, 45) * 3
    assert [event.times for event in report.bad_examples + report.damaged_ranges] == [3, 3]


def test_the_quarantine_holds_the_records_bytes(tmp_path):
    path = write_records(tmp_path / "a.rec", range(9), bad=[4])
    input_fn = rt.guard_input_fn(lambda: records(path).map(parse).shuffle(3).map(decode), model_dir=tmp_path / "m")
    (event,) = drain(input_fn)[1].bad_examples
    copy = tmp_path / "m" / "resilient" / event.details["quarantine"][0]
    assert tf.train.Example.FromString(copy.read_bytes()) == tf.train.Example.FromString(example(4, jpeg(4)[:40]))
    assert rt.load_report(tmp_path / "m").bad_examples[0].message == event.message


def test_an_image_read_from_a_path_is_named_by_it(tmp_path):
    paths = [str(tmp_path / "{}.jpg".format(number)) for number in range(6)]
    for number, path in enumerate(paths[:5]):
        (tmp_path / path).write_bytes(b"" if number == 2 else jpeg(number))

    def input_fn():
        dataset = tf.data.Dataset.from_tensor_slices((paths, np.arange(6)))
        read = dataset.map(lambda path, number: {"id": number, "image/encoded": tf.read_file(path)})
        return read.shuffle(2, 1).map(decode)

    batches, report = drain(rt.guard_input_fn(input_fn))
    assert sorted(ids_in(batches)) == [0, 1, 3, 4]
    assert names(report.bad_examples) == ["2.jpg", "5.jpg"]


def test_work_per_batch_loses_only_the_bad_example(tmp_path):
    (tmp_path / "a.rec").write_bytes(
        damage.framed([b"\xff\xff not a proto" if n == 5 else example(n) for n in range(12)])
    )
    spec = {"id": tf.FixedLenFeature([], tf.int64)}
    input_fn = rt.guard_input_fn(
        lambda: records(str(tmp_path / "a.rec")).batch(4).map(lambda r: tf.parse_example(r, spec))
    )
    batches, report = drain(input_fn)
    assert ids_in(batches) == all_but(12, 5)
    assert "1 bad example skipped" in str(report)


def test_sparse_features_and_tables_get_a_second_look(tmp_path):
    path = write_records(tmp_path / "a.rec", range(6), bad=[2])

    def input_fn():
        table = lookup.index_table_from_tensor(["img1.jpg"], default_value=7)
        spec = {"id": tf.FixedLenFeature([], tf.int64), "image/encoded": tf.FixedLenFeature([], tf.string)}
        spec["image/filename"] = tf.VarLenFeature(tf.string)
        parsed = records(path).map(lambda record: tf.parse_single_example(record, spec)).shuffle(1)
        return parsed.map(lambda f: dict(decode(f), index=table.lookup(f["image/filename"].values)[0]))

    batches, report = drain(rt.guard_input_fn(input_fn))
    assert [(batch["id"], batch["index"]) for batch in batches] == [(0, 7), (1, 0), (3, 7), (4, 7), (5, 7)]
    assert names(report.bad_examples) == ["img2.jpg"]


@pytest.mark.parametrize(
    "check", [lambda f: tf.not_equal(f["id"], 3), lambda f: tf.assert_none_equal(f["id"], np.int64(3))]
)
def test_validate_rejects_before_the_batch(tmp_path, check):
    path = write_records(tmp_path / "a.rec", range(9))
    batches, report = drain(rt.guard_input_fn(lambda: records(path).map(load).batch(4), validate=check))
    assert [batch["id"].tolist() for batch in batches] == [[0, 1, 2, 4], [5, 6, 7, 8]]
    assert names(report.bad_examples) == ["img3.jpg"]


def test_validate_gives_the_reason_of_an_augment_assertion():
    def input_fn():
        return tf.data.Dataset.range(1, 6).map(lambda side: tf.zeros([side, 9, 3])).padded_batch(9, [None, 9, 3])

    batches, report = drain(
        rt.guard_input_fn(input_fn, validate=lambda image: rt.augment.assert_valid(image, min_size=3))
    )
    assert [batch.shape for batch in batches] == [(3, 5, 9, 3)]
    assert "[2, 9, 3]" in report.bad_examples[1].message


def test_the_explicit_blocks_need_no_substitution(tmp_path):
    paths = shards(tmp_path, BAD, [FLIPPED])
    batches, report = drain(lambda: rt.data.guard_map(rt.data.TFRecordDataset(paths).shuffle(5), load, 2))
    assert sorted(ids_in(batches)) == all_but(60, FLIPPED, *BAD)
    assert len(report.bad_examples) == 4


@pytest.mark.parametrize("calls", [None, 2])
def test_an_example_that_passes_on_a_second_look_arrives_once(calls):
    def now_and_then(number):
        with tf.control_dependencies([tf.Assert(tf.random_uniform([]) > 0.1, ["unlucky"])]):
            return {"id": tf.identity(number)}

    batches, report = drain(rt.guard_input_fn(lambda: tf.data.Dataset.range(300).map(now_and_then, calls).batch(50)))
    skipped = [int(event.details["name"].split()[1]) - 1 for event in report.bad_examples]
    assert report.of_kind("second_look")
    assert ids_in(batches) == all_but(300, *skipped)


def test_make_batched_features_dataset_is_guarded(tmp_path):
    payloads = [b"" if number == 5 else example(number) for number in range(13)]
    (tmp_path / "a.rec").write_bytes(damage.flipped(damage.framed(payloads), damage.offsets(payloads)[12]))
    spec = {"id": tf.FixedLenFeature([], tf.int64), "image/filename": tf.VarLenFeature(tf.string)}

    def input_fn():
        pattern = str(tmp_path / "*.rec")
        return experimental.make_batched_features_dataset(pattern, 4, spec, num_epochs=1, shuffle=False)

    batches, report = drain(rt.guard_input_fn(input_fn))
    assert ids_in(batches) == all_but(12, 5)
    assert (len(report.bad_examples), names(report.damaged_ranges)) == (1, ["a.rec"])

"""Data, model directory and ledger on a real S3 server, on 127.0.0.1."""

import multiprocessing
import os
import uuid

import pytest

import resilient_train as rt
from resilient_train._tf import tf
from resilient_train._tf.gfile import GFileSystem
from tests import damage
from tests.remote.proxy import Manager
from tests.support import (
    FAST,
    all_but,
    example,
    load,
    names,
    queue_input,
    records_input,
    seen,
    unavailable,
    write_records,
)
from tests.training.loops import LOOPS, Job, times


@pytest.fixture(scope="module")
def proxy():
    """TensorFlow reads these variables once in a process."""
    with Manager(ctx=multiprocessing.get_context("spawn")) as manager:
        proxy = manager.Proxy()
        os.environ.update(
            AWS_ACCESS_KEY_ID="none",
            AWS_SECRET_ACCESS_KEY="none",
            AWS_EC2_METADATA_DISABLED="true",
            AWS_LOG_LEVEL="3",
            S3_ENDPOINT=proxy.endpoint(),
            S3_USE_HTTPS="0",
        )
        yield proxy
        tf.summary.FileWriterCache.clear()  # They would write to the server at exit.


@pytest.fixture
def home(proxy):
    proxy.cut_replies("", [])
    proxy.fail_requests([], "", 0)
    return "s3://bucket/" + uuid.uuid4().hex


def upload(path, data):
    with tf.gfile.GFile(path, "wb") as file:
        file.write(data)
    return path


def large_records(count):
    return damage.framed(
        [example(n) + b"\x7a\xa0\x8d\x06" + os.urandom(100000) for n in range(count)]
    )  # An unknown field.


@pytest.mark.parametrize("make_input", [records_input, queue_input])
def test_every_record_arrives_though_replies_are_cut(home, proxy, tmp_path, make_input):
    input_fn = make_input([upload(home + "/a.rec", large_records(60))])
    proxy.cut_replies("a.rec", ["halved", "emptied", "dropped", None] * 99)
    LOOPS["estimator"](Job(tmp_path, input_fn))
    report = rt.load_report(tmp_path)
    assert proxy.cut_count()
    assert (seen(tmp_path), report.damaged_ranges, report.bad_examples) == (all_but(60), (), ())


def test_stock_takes_a_short_reply_for_damage(home, proxy, tmp_path):
    job = Job(tmp_path, records_input([upload(home + "/a.rec", large_records(9))]))
    proxy.cut_replies("a.rec", ["halved", "emptied"])
    with pytest.raises(tf.errors.DataLossError, match="truncated record"):
        job.estimator().train(job.input_fn)


def test_a_file_that_never_arrives_stops_the_run_and_is_not_called_damaged(home, proxy, tmp_path):
    input_fn = records_input([upload(home + "/a.rec", large_records(9))])
    proxy.cut_replies("a.rec", ["emptied"] * 9999)
    with pytest.raises(rt.RetriesExhaustedError, match="a.rec"):
        LOOPS["estimator"](Job(tmp_path, input_fn), FAST.replace(max_attempts=2))
    assert not rt.load_report(tmp_path).damaged_ranges


def test_an_image_whose_download_is_cut_is_no_bad_example(home, proxy, tmp_path):
    paths = [upload("{}/{}.example".format(home, n), example(n)) for n in range(4)]
    proxy.cut_replies(".example", ["emptied", "halved", "emptied", None, "halved", None, None] * 3)
    job = Job(tmp_path, lambda: tf.data.Dataset.from_tensor_slices(paths).map(lambda p: load(tf.read_file(p))).batch(2))
    LOOPS["estimator"](job)
    assert proxy.cut_count()
    assert (seen(tmp_path), rt.load_report(tmp_path).bad_examples) == (all_but(4), ())


@pytest.mark.parametrize("loop", ["estimator", "slim"])
def test_a_whole_run_with_its_faults(home, proxy, tmp_path, loop):
    write_records(tmp_path / "a.rec", range(26), bad=[3], flip=[9])
    input_fn = records_input([upload(home + "/a.rec", (tmp_path / "a.rec").read_bytes())])
    job = Job(home + "/m", input_fn, 6, 2, times(float("nan"), 12, 1), {5: unavailable(), 7: ZeroDivisionError()})
    with pytest.raises(ZeroDivisionError):
        LOOPS[loop](job)
    upload(tf.train.latest_checkpoint(job.model_dir) + ".data-00000-of-00001", b"torn")
    LOOPS[loop](job)
    report = rt.load_report(job.model_dir)
    assert seen(job.model_dir) == all_but(26, 3, 9)
    assert names(report.bad_examples + report.damaged_ranges) == ["a.rec", "img3.jpg"]
    assert tf.gfile.Exists(job.model_dir + "/resilient/" + report.bad_examples[0].details["quarantine"][0])
    assert [len(report.of_kind(kind)) for kind in ("retry", "rollback", "checkpoint_set_aside")] == [1, 0, 1]


def test_nothing_is_downloaded_twice_and_a_cut_restore_condemns_nothing(home, proxy):
    def ballast(features, loss):
        tf.get_variable("ballast", [1 << 20], trainable=False)
        return loss

    data = large_records(12)
    job = Job(home + "/m", records_input([upload(home + "/a.rec", data)]), spoil=ballast)
    LOOPS["estimator"](job)
    proxy.cut_replies("", [])
    LOOPS["estimator"](job)
    assert proxy.downloaded_bytes("a.rec") == len(data)
    assert proxy.downloaded_bytes(".data-") < 1.5 * (4 << 20)

    proxy.cut_replies(".data-", ["emptied"] * 2)
    LOOPS["estimator"](job)
    assert proxy.cut_count() == 2
    assert (seen(job.model_dir), rt.load_report(job.model_dir).checkpoints_set_aside) == (sorted(all_but(12) * 3), ())


@pytest.mark.parametrize("methods", [["HEAD"], ["HEAD", "GET"]], ids=["head", "outage"])
def test_a_failed_request_is_not_a_missing_file(home, proxy, methods):
    fs, path = GFileSystem(), upload(home + "/a[1]", b"data")
    assert (fs.exists(home + "/a"), fs.listdir(home + "/none"), fs.exists(home + "x")) == (False, [], False)
    assert not fs.exists("s3://none/a/b")
    proxy.fail_requests(methods, "", 999)
    assert not tf.gfile.Exists(path)
    for call in (fs.exists, fs.stat, fs.read):
        with pytest.raises(ConnectionError):
            call(path)


@pytest.mark.parametrize("part", ["m/checkpoint", "model.ckpt-2.index", "model.ckpt-2.data", "a.rec"])
def test_failed_head_requests_cost_no_checkpoint_and_no_record(home, proxy, tmp_path, part):
    write_records(tmp_path / "a.rec", range(8))
    job = Job(home + "/m", records_input([upload(home + "/a.rec", (tmp_path / "a.rec").read_bytes())]))
    LOOPS["estimator"](job)
    proxy.fail_requests(["HEAD"], part, 3)
    LOOPS["estimator"](job)
    assert proxy.failures_to_come() == 0
    assert (seen(job.model_dir), rt.load_report(job.model_dir).checkpoints_set_aside) == (sorted(all_but(8) * 2), ())


@pytest.mark.parametrize("part", [".data-", "model.ckpt-4.meta"])
def test_a_failed_upload_is_retried_and_costs_no_step(home, proxy, part):
    job = Job(home + "/m", steps=6, save_every=4, after_step={2: lambda: proxy.fail_requests(["PUT"], part, 2)})
    LOOPS["estimator"](job)
    assert (proxy.failures_to_come(), job.runs, seen(job.model_dir)) == (0, 6, all_but(6))
    assert {event.details["diagnosis"] for event in rt.load_report(job.model_dir).retries} == {"save_interrupted"}

"""Queue pipelines: the reader salvages, a bad example is skipped, and the thread lives on."""

import itertools
import threading

import pytest

import resilient_train as rt
from resilient_train._tf import tf
from tests import damage
from tests.support import FAST, all_but, decode, estimator, example, jpeg, load, names, queue_input, seen, write_records

pytestmark = pytest.mark.tf14


def hand_written_loop(build, coordinator=True):
    """Returns the values of a pipeline up to its end."""
    with tf.Graph().as_default():
        batch, values = build(), []
        with tf.Session() as session:
            session.run(tf.local_variables_initializer())
            coord = tf.train.Coordinator() if coordinator else None
            threads = tf.train.start_queue_runners(session, coord)
            try:
                while True:
                    values.extend(session.run(batch).tolist())
            except tf.errors.OutOfRangeError:
                pass
            finally:
                if coord:
                    coord.request_stop()
                    coord.join(threads)
    return values


def protected_loop(tmp_path, build, policy=FAST, **options):
    with rt.protect(policy, model_dir=tmp_path / "ledger"):
        values = hand_written_loop(build, **options)
    return sorted(values), rt.load_report(tmp_path / "ledger")


def batched(tensors, threads=4):
    return tf.train.batch(tensors, 4, threads, allow_smaller_final_batch=True)


def once(strings):
    return tf.train.string_input_producer(strings, num_epochs=1, shuffle=False)


@pytest.mark.parametrize("threads", [1, 15])
def test_records_under_an_estimator(tmp_path, threads):
    paths = [
        write_records(tmp_path / "{}.rec".format(n), range(30 * n, 30 * n + 30), [0, 31, 59], [40]) for n in (0, 1)
    ]
    report = rt.train(estimator(tmp_path / "m"), queue_input(paths, threads))
    assert seen(tmp_path / "m") == all_but(60, 0, 31, 40, 59)
    assert names(report.bad_examples) == ["img0.jpg", "img31.jpg", "img59.jpg"]
    assert names(report.damaged_ranges) == ["1.rec"]


def test_the_explicit_reader_gives_the_keys_and_counts_of_stock(tmp_path):
    paths = [write_records(tmp_path / "{}.rec".format(n), range(5)) for n in (0, 1)]

    def keys(reader_class):
        def build():
            reader = reader_class()
            key = reader.read_up_to(once(paths), 3)[0]
            with tf.control_dependencies([key]):
                return tf.string_join([key, tf.as_string(reader.num_records_produced())], " ")

        return hand_written_loop(build)

    assert keys(rt.data.TFRecordReader) == keys(tf.TFRecordReader)


def test_binary_data_in_an_error_does_not_kill_the_process(tmp_path):
    (tmp_path / "a.rec").write_bytes(damage.framed([example(0), b"\xff\xff not a proto", example(2)]))
    values, report = protected_loop(tmp_path, lambda: queue_input([str(tmp_path / "a.rec")])()["id"])
    assert values == [0, 2]
    assert (
        tmp_path / "ledger/resilient" / report.bad_examples[0].details["quarantine"][0]
    ).read_bytes() == b"\xff\xff not a proto"


@pytest.mark.parametrize("source", ["slices", "csv", "whole files"])
def test_image_files(tmp_path, source):
    paths = [str(tmp_path / "{}.jpg".format(number)) for number in range(9)]
    for number, path in enumerate(paths[:8]):
        (tmp_path / path).write_bytes(b"" if number == 2 else jpeg(number))
    (tmp_path / "list.csv").write_text("".join("{};{}\n".format(path, n) for n, path in enumerate(paths)))

    def build():
        if source == "whole files":
            path, content = tf.WholeFileReader().read(once(paths))
            number = tf.argmax(tf.cast(tf.equal(paths, path), tf.int32))
        else:
            if source == "csv":
                line = tf.TextLineReader().read(once([str(tmp_path / "list.csv")]))[1]
                path, number = tf.decode_csv(line, [[""], [0]], ";")
            else:
                path, number = tf.train.slice_input_producer([paths, list(range(9))], 1)
            content = tf.read_file(path)
        return batched(decode({"id": number, "image/encoded": content}))["id"]

    values, report = protected_loop(tmp_path, build)
    assert values == all_but(9, 2, 8)
    assert names(report.bad_examples) == ["2.jpg", "8.jpg"]


def test_a_skip_drops_the_label_from_a_second_queue_too(tmp_path):
    path = write_records(tmp_path / "a.rec", range(9), bad=[3])

    def build():
        features = load(tf.TFRecordReader().read(once([path]))[1])
        label = tf.train.range_input_producer(9, 1, shuffle=False).dequeue()
        numbers, _, labels = batched([features["id"], features["mean"], label], threads=1)
        return tf.stack([numbers, tf.cast(labels, tf.int64)], 1)

    assert protected_loop(tmp_path, build)[0] == [[n, n] for n in all_but(9, 3)]


@pytest.mark.parametrize("fault", [{"bad": [3]}, {"flip": [3]}])
def test_a_skip_between_paired_queues_stops_the_run(tmp_path, fault):
    path = write_records(tmp_path / "a.rec", range(9), **fault)

    def build():
        labels = batched([tf.train.range_input_producer(9, 1, shuffle=False).dequeue()], threads=1)
        return queue_input([path], threads=1)()["id"] - tf.cast(labels, tf.int64)

    with pytest.raises(rt.PairingError):
        protected_loop(tmp_path, build)


def test_readers_that_take_turns_are_not_paired(tmp_path):
    paths = [write_records(tmp_path / "{}.rec".format(n), range(9 * n, 9 * n + 9), [2], [12]) for n in (0, 1)]

    def build():
        files = once(paths)
        examples = [load(tf.TFRecordReader().read(files)[1]) for _ in range(2)]
        return tf.train.batch_join(examples, 4, allow_smaller_final_batch=True)["id"]

    assert protected_loop(tmp_path, build)[0] == all_but(18, 2, 12)


@pytest.mark.parametrize("coordinator", [True, False])
@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
def test_the_first_real_error_is_the_one_raised(tmp_path, coordinator):
    def build():
        number = tf.train.range_input_producer(9, shuffle=False).dequeue()
        return batched([tf.reshape(tf.py_func(lambda n: undefined if n == 5 else n, [number], tf.int32), [])])  # noqa: F821

    with pytest.raises(NameError, match="undefined"):
        protected_loop(tmp_path, build, coordinator=coordinator)


@pytest.mark.parametrize("started_again", [False, True])
def test_the_coordinator_hears_of_an_error_before_the_queue_closes(tmp_path, started_again):
    """It keeps the first reason only. A closed queue gives the other threads, and the consumer, one of their own."""
    heard, may_fail = [], threading.Event()

    class Coordinator(tf.train.Coordinator):
        def request_stop(self, ex=None):
            heard.append((type(ex), session.run(is_closed)))
            super().request_stop(ex)

    def bug(number):
        may_fail.wait()
        raise NameError("undefined")

    with rt.protect(FAST, model_dir=tmp_path), tf.Graph().as_default():
        queue = tf.FIFOQueue(4, tf.int32)
        number = tf.py_func(bug, [tf.train.range_input_producer(9).dequeue()], tf.int32)
        tf.train.add_queue_runner(tf.train.QueueRunner(queue, [queue.enqueue(number)]))
        is_closed = queue.is_closed()
        with tf.Session() as session:
            coord = Coordinator()
            threads = tf.train.start_queue_runners(session, coord)
            if started_again:
                assert tf.train.start_queue_runners(session) == []
            may_fail.set()
            with pytest.raises(NameError):
                coord.join(threads)
    assert heard[0] == (NameError, False)


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
def test_with_no_coordinator_each_thread_that_is_cut_off_gives_the_real_error(tmp_path):
    calls, second_has_begun = itertools.count(), threading.Event()

    def work(number):
        if next(calls) == 0:
            second_has_begun.wait()
            raise NameError("undefined")
        second_has_begun.set()
        return number

    with rt.protect(FAST, model_dir=tmp_path), tf.Graph().as_default():
        queue = tf.FIFOQueue(1, tf.int32, [[]])
        number = tf.py_func(work, [tf.train.range_input_producer(2, 1).dequeue()], tf.int32)
        runner, fill = tf.train.QueueRunner(queue, [queue.enqueue(number)] * 2), queue.enqueue(0)
        with tf.Session(config=tf.ConfigProto(inter_op_parallelism_threads=4, use_per_session_threads=True)) as session:
            session.run([tf.local_variables_initializer(), fill])  # The second thread's enqueue has to wait.
            for thread in tf.train.start_queue_runners(session) + runner.create_threads(session, start=True):
                thread.join()
    assert [type(error) for error in runner.exceptions_raised] == [NameError, NameError]


def test_an_endless_queue_of_bad_examples_stops(tmp_path):
    path = write_records(tmp_path / "a.rec", range(5), bad=range(5))
    with pytest.raises(rt.DataBudgetError, match="in a row"):
        rt.train(estimator(tmp_path / "m"), queue_input([path], epochs=None), steps=5)


def test_an_endless_queue_of_empty_files_stops(tmp_path):
    (tmp_path / "a.rec").write_bytes(b"")
    with pytest.raises(rt.NoDataError, match="a.rec"):
        rt.train(estimator(tmp_path / "m"), queue_input([str(tmp_path / "a.rec")], epochs=None), steps=5)


def test_validate_checks_before_the_batch(tmp_path):
    path = write_records(tmp_path / "a.rec", range(9))
    input_fn = rt.guard_input_fn(queue_input([path]), validate=lambda features: tf.not_equal(features["id"], 4))
    assert names(rt.train(estimator(tmp_path / "m"), input_fn).bad_examples) == ["img4.jpg"]
    assert seen(tmp_path / "m") == all_but(9, 4)


def test_a_loop_that_takes_out_as_many_as_it_puts_in_is_not_left_waiting(tmp_path):
    with rt.protect(FAST, model_dir=tmp_path / "ledger"), tf.Graph().as_default(), tf.Session() as session:
        texts, queue = tf.placeholder(tf.string, [None]), tf.FIFOQueue(100, tf.string, [[]])
        fill = queue.enqueue_many(texts), {texts: ["1", "2", "three", "4"]}
        batch = tf.train.batch([tf.string_to_number(queue.dequeue())], 4)
        tf.train.start_queue_runners(session)
        patience = tf.RunOptions(timeout_in_ms=30000)
        session.run(*fill)
        with pytest.raises(rt.PairingError, match="(?s)three.*fills the queue fifo_queue itself"):
            session.run(batch, options=patience)


def _after(tensor, value):
    with tf.control_dependencies([tensor]):
        return tf.identity(value)


UNREAD = {
    "a_count_of_epochs": lambda number, other: tf.train.limit_epochs(number, 40),
    "its_shape": lambda number, other: number + tf.shape(tf.reshape(other, [1]))[0] - 1,
    "zeros_like_it": lambda number, other: number + tf.zeros_like(tf.reshape(other, [])),
    "an_awaited_value": lambda number, other: _after(other + 1, number),
}


@pytest.mark.parametrize("has_identity", [True, False])
@pytest.mark.parametrize("name", UNREAD)
def test_a_value_that_the_work_does_not_read_costs_no_example(tmp_path, name, has_identity):
    """Grappler leaves a control edge in its place, which would have the op behind the fed value run again."""

    def build():
        numbers = tf.train.slice_input_producer([tf.range(40)], 1, shuffle=False)[0]
        queue = tf.FIFOQueue(5, [tf.int32] * 2, [()] * 2, shared_name=None if has_identity else "shared")
        tf.train.add_queue_runner(tf.train.QueueRunner(queue, [queue.enqueue([numbers, numbers])]))
        return batched([UNREAD[name](*queue.dequeue())], threads=1)

    assert protected_loop(tmp_path, build)[0] == hand_written_loop(build) == list(range(40))

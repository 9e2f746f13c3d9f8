"""A row is left out only where it is one whole example, and no other row takes its part."""

import contextlib

import numpy as np
import pytest

import resilient_train as rt
from resilient_train._tf import tf
from tests.marks import thorough_except
from tests.support import FAST, all_but

COUNT, SIZE, BAD = 48, 8, 21
IDS = np.arange(COUNT)
VALUES, LABELS = np.float32(IDS[:, None] / COUNT * [1, 2, 3]), np.where(IDS == BAD, -1, IDS % 3)


@pytest.fixture(autouse=True)
def protected(tmp_path):
    with rt.protect(FAST, model_dir=tmp_path), tf.Graph().as_default():
        yield


def loss_of(values, labels):
    logits = tf.tensordot(values, tf.Variable(tf.ones([3, 3])), 1)
    return tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels=labels, logits=logits))


def trained(ids, loss, feeds=None):
    seen, ids = tf.Variable(tf.zeros([COUNT]), trainable=False), tf.reshape(ids, [-1])
    step = tf.train.AdamOptimizer().minimize(loss), tf.scatter_add(seen, ids, tf.ones_like(ids, tf.float32)).op
    with tf.train.MonitoredSession() as session, contextlib.suppress(tf.errors.OutOfRangeError):
        for feed in feeds or [{}] * COUNT:
            session.run(step, feed)
            counts = session.run(seen)
    return np.repeat(IDS, np.int64(counts)).tolist()


def checked(ids, values, labels):
    with tf.control_dependencies([tf.assert_non_negative(labels)]):
        return ids, values, tf.identity(labels)


def batch(where):
    examples = tf.data.Dataset.from_tensor_slices((IDS, VALUES, LABELS))
    return (
        (examples.map(checked) if where == "input" else examples).batch(SIZE, True).make_one_shot_iterator().get_next()
    )


places = pytest.mark.parametrize("where", ["input", "model"])


@places
@pytest.mark.parametrize(
    "halves",
    [
        lambda rows: tf.split(rows, 2),
        lambda rows: (rows[:4], rows[4:]),
        lambda rows: [tf.tanh(tf.slice(rows, [first, 0], [4, 3])) for first in (0, 4)],
        lambda rows: tf.unstack(rows)[:2],
        lambda rows: [tf.gather(rows, numbers) for numbers in ([0, 2], [1, 3])],
        lambda rows: tf.unstack(tf.reshape(rows, [tf.shape(rows)[0] // 2, 2, -1]), 2, 1),
        lambda rows: (rows, tf.roll(rows, 1, 0)),
        lambda rows: (rows, tf.cumsum(rows, reverse=True)),
        lambda rows: (states(rows[None]), 0),
        lambda rows: (states(rows[:, None], time_major=True), 0),
    ],
    ids=["split", "strided", "slice", "unstack", "gather", "reshape", "roll", "sum", "clip", "stream"],
)
def test_halves_that_the_model_pairs_stop_the_run(where, halves):
    ids, values, labels = batch(where)
    first, second = halves(values)
    with pytest.raises(rt.PairingError, match="its neighbours in the batch"):
        trained(ids, loss_of(values, labels) + tf.reduce_sum(tf.square(first - second) * tf.Variable(1.0)))


@pytest.mark.parametrize(
    "change, is_grouped",
    [
        (lambda values: (values[:-1], values[1:]), True),
        (lambda values: (tf.reshape(values, [-1, 6]),), True),
        (
            lambda values: (
                tf.map_fn(lambda row: tf.cond(row[0] > 0, lambda: row[1:], lambda: row[:2]), values[:, :]),
            ),
            False,
        ),
        (lambda values: (values[:, :1], tf.reshape(values[:, 1:], [-1, 2, 1])), False),
    ],
)
def test_a_function_that_pairs_the_rows_of_a_batch_stops_the_run(change, is_grouped):
    data = tf.data.Dataset.from_tensor_slices((IDS, VALUES, LABELS)).map(checked).batch(SIZE)
    ids, parts = data.map(lambda ids, values, _: (ids, change(values))).make_one_shot_iterator().get_next()
    with pytest.raises(rt.PairingError, match="a function of batches") if is_grouped else contextlib.ExitStack():
        assert trained(ids, sum(map(tf.reduce_sum, parts)) * tf.Variable(1.0)) == all_but(COUNT, BAD)


@places
def test_a_state_for_each_place_stops_the_run(where):
    ids, values, labels = batch(where)
    state = tf.Variable(tf.zeros([SIZE, 3]), trainable=False)
    hidden = tf.tanh(values + state)
    with tf.control_dependencies([state.assign(hidden)]):
        hidden = tf.identity(hidden)
    with pytest.raises(rt.PairingError, match="a state"):
        trained(ids, loss_of(hidden, labels))


@places
def test_work_on_each_example_by_itself_makes_no_pairs(where):
    ids, values, labels = batch(where)
    values = tf.stack([row / tf.reduce_max(row) for row in tf.unstack(tf.map_fn(tf.tanh, values + 1))])
    sequences = states(tf.stack([values, values], 1))
    assert trained(ids, loss_of(sequences[:, -1], labels)) == all_but(COUNT, BAD)[:40]


@places
def test_towers_are_no_pairs(where):
    ids, values, labels = batch(where)
    towers = zip(tf.split(values, 2), (labels[:4], labels[4:]))
    assert trained(ids, tf.add_n([loss_of(*tower) for tower in towers])) == all_but(COUNT, BAD)[:40]


def test_clones_are_no_pairs_in_a_summary_or_in_their_total_loss(tmp_path):
    iterator = tf.data.Dataset.from_tensor_slices((IDS, VALUES, LABELS)).map(checked).batch(1).make_one_shot_iterator()
    clones, weights = [iterator.get_next() for _ in range(2)], tf.Variable(tf.ones([3, 3]))
    losses = [tf.losses.sparse_softmax_cross_entropy(labels, tf.matmul(x, weights)) for _, x, labels in clones]
    total = tf.add_n(losses)
    tf.summary.histogram("gradient", tf.gradients(total, weights)[0])
    tf.summary.scalar("first", losses[0])
    summary, train_op = tf.summary.merge_all(), tf.train.AdamOptimizer().minimize(total)
    with tf.train.MonitoredSession() as session:
        for fetch in [train_op, summary, total] + [train_op] * 20:
            session.run(fetch)
    assert [event.details["index"] for event in rt.load_report(tmp_path).bad_examples] == [BAD]


LABELS_BY_PLACE = {
    "constant": lambda _: tf.constant([0] * 4 + [1] * 4),
    "halves": lambda _: tf.concat([tf.zeros([4], tf.int32), tf.ones([4], tf.int32)], 0),
    "range": lambda _: tf.range(SIZE),
    "array_range": lambda _: tf.constant(np.arange(SIZE)),
    "remainder": lambda count: tf.range(count) % 3,
    "threshold": lambda count: tf.cast(tf.range(count) < count // 2, tf.int32),
    "tile": lambda count: tf.tile([0, 1], [count // 2]),
    "tiled_rows": lambda _: tf.reshape(tf.tile(tf.range(2)[None], [4, 1]), [-1]),
    "repeat": lambda _: tf.reshape(tf.tile(tf.range(2)[:, None], [1, 4]), [-1]),
    "table": lambda count: tf.gather([2, 0, 1] * 3, tf.range(count)),
    "slice": lambda count: tf.constant([2, 0, 1] * 3)[:count],
    "sum": lambda count: tf.cumsum(tf.ones([count], tf.int32), exclusive=True),
}


def length_of(rows):
    return tf.shape(tf.placeholder_with_default(rows, None))[0]


def train_with_labels(where, labels_of):
    data = tf.data.Dataset.from_tensor_slices((IDS, VALUES, LABELS)).map(checked).batch(SIZE, True)
    outer = labels_of(SIZE)

    def labelled(ids, values, _):
        return ids, values, outer if where == "captured" else labels_of(length_of(ids))

    batch = (data if where == "model" else data.map(labelled)).make_one_shot_iterator().get_next()
    ids, values, labels = labelled(*batch) if where == "model" else batch
    logits = tf.matmul(values, tf.Variable(tf.ones([3, SIZE])))
    return trained(ids, tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels=labels, logits=logits)))


@pytest.mark.parametrize("where", ["model", "function", "captured"])
@pytest.mark.parametrize("name", thorough_except(LABELS_BY_PLACE, "remainder"))
def test_labels_that_go_by_the_place_in_the_batch_stop_the_run(where, name):
    with pytest.raises(rt.PairingError, match="for each place"):
        train_with_labels(where, LABELS_BY_PLACE[name])


@pytest.mark.parametrize("where", ["model", "function"])
@pytest.mark.parametrize(
    "labels_of",
    [
        lambda _: tf.constant([1] * 8),
        lambda count: tf.tile([1], [count]),
        lambda _: tf.stack([tf.constant(2) - 1 for _ in range(SIZE)]),
    ],
)
def test_one_label_for_all_does_not(where, labels_of):
    assert train_with_labels(where, labels_of) == all_but(COUNT, BAD)[:40]


BY_PLACE = {
    "segments": lambda rows: tf.segment_mean(rows, tf.range(SIZE) // 2),
    "partition": lambda rows: tf.dynamic_partition(rows, tf.range(SIZE) % 2, 2)[0],
    "partner": lambda rows: rows - tf.gather(rows, tf.bitwise.bitwise_xor(tf.range(SIZE), 1)),
    "feature": lambda rows: tf.concat([rows, tf.one_hot(tf.range(SIZE) % 2, 2)], 1),
    "choice": lambda rows: tf.where(tf.range(SIZE) < 4, rows, -rows),
    "divisor": lambda rows: rows / tf.linspace(1.0, 2.0, SIZE)[:, None],
}


@pytest.mark.parametrize("name", thorough_except(BY_PLACE, "segments"))
def test_other_work_by_the_place_in_the_batch_stops_the_run(name):
    ids, values, _ = batch("input")
    with pytest.raises(rt.PairingError, match="for each place"):
        trained(ids, tf.reduce_sum(BY_PLACE[name](values) * tf.Variable(1.0)))


def test_row_numbers_as_indices_and_for_a_matrix_of_pairs_do_not():
    def with_columns(ids, values, _):
        return ids, values, tf.cast(tf.range(tf.shape(tf.placeholder_with_default(values, None))[1]), tf.float32)

    data = tf.data.Dataset.from_tensor_slices((IDS, VALUES, LABELS)).map(checked).batch(SIZE).map(with_columns)
    ids, values, columns = data.make_one_shot_iterator().get_next()
    rows, codes = tf.range(tf.shape(ids)[0]), (values + columns) * tf.Variable(1.0)
    picked = tf.gather(tf.reshape(codes, [-1]), rows * 3 + tf.cast(ids % 3, tf.int32))
    pairs = tf.losses.sparse_softmax_cross_entropy(rows, tf.matmul(codes, codes, transpose_b=True))
    boxes = tf.concat([tf.cast(rows, tf.float32)[:, None], tf.cumsum(codes, 1)], 1)
    assert trained(ids, tf.reduce_mean(picked) + pairs + tf.reduce_mean(boxes)) == all_but(COUNT, BAD)


def states(values, **options):
    return tf.nn.dynamic_rnn(tf.nn.rnn_cell.BasicRNNCell(3), values, dtype=tf.float32, **options)[0]


def fed(*shape):
    columns = [column.reshape(-1, *shape, *column.shape[1:]) for column in (IDS, VALUES, LABELS)]
    holders = [tf.placeholder(each.dtype, [None] * len(shape) + list(each.shape[1 + len(shape) :])) for each in columns]
    return (*holders, [dict(zip(holders, values)) for values in zip(*columns)])


def test_a_fed_sequence_is_left_out_whole():
    ids, values, labels, feeds = fed(6, 4)
    assert trained(ids, loss_of(states(values), labels), feeds) == all_but(COUNT, 20, 21, 22, 23)


def test_a_time_step_is_no_example():
    ids, values, labels, feeds = fed(6, 4)
    with pytest.raises(rt.DataError, match="is a time step"):
        trained(ids, loss_of(states(values, time_major=True), labels), feeds)


def test_a_part_of_the_one_example_that_is_fed_is_none_either():
    ids, values, labels, feeds = fed(6)
    with pytest.raises(rt.DataError, match="only a part"):
        trained(ids, loss_of(states(values[None])[0], labels), feeds)


def test_distances_between_all_rows_leave_them_examples():
    ids, values, labels, feeds = fed(6)
    distances = tf.reduce_mean(tf.square(values[None] - values[:, None]) * tf.Variable(1.0))
    assert trained(ids, loss_of(values, labels) + distances, feeds) == all_but(COUNT, BAD)


def load_batch(number):
    rows = slice(number * SIZE, (number + 1) * SIZE)
    if BAD in IDS[rows]:
        raise OSError("cannot identify image file")
    return IDS[rows], VALUES[rows], LABELS[rows]


@pytest.mark.parametrize("way", ["slices", "loader", "queue"])
def test_a_function_that_fails_on_a_whole_batch_of_the_source_stops_the_run(way):
    def load(number):
        return tuple(tf.py_func(load_batch, [number], [tf.int64, tf.float32, tf.int64]))

    if way == "queue":
        queue, numbers = tf.FIFOQueue(2, [tf.int64, tf.float32, tf.int64]), tf.train.range_input_producer(6, 1, False)
        tf.train.add_queue_runner(tf.train.QueueRunner(queue, [queue.enqueue(load(numbers.dequeue()))]))
        ids, values, labels = queue.dequeue()
    else:
        whole = tuple(column.reshape(-1, SIZE, *column.shape[1:]) for column in (IDS, VALUES, LABELS))
        data = tf.data.Dataset.range(6).map(load) if way == "loader" else tf.data.Dataset.from_tensor_slices(whole)
        ids, values, labels = data.map(checked).make_one_shot_iterator().get_next()
    with pytest.raises(rt.DataError, match="valid examples would be lost"):
        trained(ids, loss_of(tf.reshape(values, [-1, 3]), tf.reshape(labels, [-1])))


def test_a_whole_batch_of_the_source_is_not_lost_where_the_script_feeds_it_back():
    def load(number):
        return tuple(tf.py_func(load_batch, [number], [tf.int64, tf.float32, tf.int64]))

    batch = tf.data.Dataset.range(6).map(load).make_one_shot_iterator().get_next()
    ids, values, labels, _ = fed(SIZE)
    step = tf.train.AdamOptimizer().minimize(loss_of(values, labels))
    with pytest.raises(rt.DataError, match="valid examples would be lost"), tf.train.MonitoredSession() as session:
        while True:
            session.run(step, dict(zip((ids, values, labels), session.run(batch))))


@pytest.mark.parametrize("size", [4, 6])
def test_a_row_of_a_transposed_batch_is_no_example(size):
    def time_major(ids, values, labels):
        return tf.transpose(ids), tf.transpose(values, [1, 0, 2]), tf.transpose(labels)

    sequences = tuple(column.reshape(-1, 4, *column.shape[1:]) for column in (IDS, VALUES, LABELS))
    data = tf.data.Dataset.from_tensor_slices(sequences).batch(size).map(time_major)
    ids, values, labels = data.make_one_shot_iterator().get_next()
    with pytest.raises(rt.DataError, match="has transposed the batch"):
        trained(ids, loss_of(values, labels))


def test_a_batch_whose_later_axes_are_transposed_keeps_its_examples():
    def channels_first(ids, values, labels):
        return ids, tf.transpose(values[:, :, None], [0, 2, 1]), labels[:, None]

    data = tf.data.Dataset.from_tensor_slices((IDS, VALUES, LABELS)).batch(SIZE).map(channels_first)
    ids, values, labels = data.make_one_shot_iterator().get_next()
    assert trained(ids, loss_of(values, labels)) == all_but(COUNT, BAD)


def test_a_batch_that_is_unstacked_and_stacked_again_is_no_group():
    def each_row(rows):
        return tf.stack([row * 1 for row in tf.unstack(rows)])

    data = tf.data.Dataset.from_tensor_slices((IDS, VALUES, LABELS)).map(checked).map(lambda ids, *_: ids)
    ids = data.batch(4, drop_remainder=True).map(each_row).make_one_shot_iterator().get_next()
    assert trained(ids, tf.reduce_mean(tf.cast(ids, tf.float32)) * tf.Variable(1.0)) == all_but(45, BAD)

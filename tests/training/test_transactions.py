"""A step commits whole or not at all, whoever wrote the loop."""

import collections
import contextlib
import itertools

import numpy as np
import pytest

import resilient_train as rt
from resilient_train._tf import VERSION, tf
from resilient_train._tf.core import internal
from tests.support import FAST, all_but

COUNT, SIZE, BAD = 25, 4, 9


def rows(fault):
    values, labels = np.float32(np.arange(COUNT)[:, None] / COUNT * [1, 2]), np.arange(COUNT) % 3
    if fault == "nan":
        values[BAD, 1] = np.nan
    elif fault == "label":
        labels[BAD] = -1
    return np.arange(COUNT), values, labels


def model(ids, values, labels):
    """Has weights, slots, moving statistics, counters, a second optimizer and an update that is written by hand."""
    mean = tf.get_variable("moving_mean", [2], initializer=tf.zeros_initializer(), trainable=False)
    weights, bias = tf.get_variable("weights", initializer=tf.ones([2, 3])), tf.get_variable("bias", initializer=0.5)
    centred = values - tf.assign_sub(mean, 0.1 * (mean - tf.reduce_mean(values, 0)))
    logits = tf.matmul(centred, weights) * tf.range(3.0) * bias
    loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels=labels, logits=logits))
    seen = tf.get_variable("seen", initializer=tf.zeros([COUNT]), trainable=False)
    prior = tf.get_variable("prior", initializer=0.0)
    with tf.control_dependencies([values]):  # Grappler must not let this take a batch when the step is run again.
        updates = [
            tf.scatter_add(seen, ids, tf.ones_like(ids, tf.float32)),
            tf.train.MomentumOptimizer(0.1, 0.9).minimize(tf.square(prior - 1), var_list=[prior]),
        ]
    updates.append(tf.train.AdamOptimizer(0.1).minimize(loss, tf.train.get_or_create_global_step(), [weights]))
    gradient = tf.gradients(loss, bias)[0]
    with tf.control_dependencies(updates):  # So these come before a gradient, and have to be undone.
        return tf.group(tf.assign_sub(bias, 0.1 * gradient))


def variables(session):
    return session.run({each.op.name: each for each in tf.global_variables()})


def fed_loop(columns, batches, protection, size=None):
    with protection, tf.Graph().as_default(), tf.Session() as session:
        names = ("ids", "values", "labels")
        holders = [tf.placeholder(c.dtype, [size, *c.shape[1:]], name) for c, name in zip(columns, names)]
        train_op = model(*holders)
        session.run(tf.global_variables_initializer())
        for batch in batches:
            session.run(train_op, {holder: column[batch] for holder, column in zip(holders, columns)})
        return variables(session)


def in_batches(numbers):
    return [numbers[start : start + SIZE] for start in range(0, len(numbers), SIZE)]


def shortened():
    return [[number for number in batch if number != BAD] for batch in in_batches(all_but(COUNT))]


def assert_same(found, expected):
    assert sorted(found) == sorted(expected)
    for name in expected:
        np.testing.assert_allclose(found[name], expected[name], 1e-5, 1e-7, err_msg=name)


faults = pytest.mark.parametrize("fault", ["nan", "label"])


@faults
@pytest.mark.parametrize("is_fixed", [False, True])
def test_each_variable_ends_as_if_the_example_had_never_been_there(tmp_path, fault, is_fixed):
    with rt.protect(FAST, model_dir=tmp_path), tf.Graph().as_default(), tf.Session() as session:
        data = tf.data.Dataset.from_tensor_slices(rows(fault)).batch(SIZE, is_fixed)
        train_op = model(*data.make_one_shot_iterator().get_next())
        session.run(tf.global_variables_initializer())
        with contextlib.suppress(tf.errors.OutOfRangeError):
            while True:
                session.run(train_op)
        found = variables(session)
    batches = in_batches(all_but(COUNT, BAD)) if is_fixed else shortened()
    assert_same(found, fed_loop(rows(None), batches, contextlib.ExitStack()))
    report = rt.load_report(tmp_path)
    assert ([event.details["index"] for event in report.bad_examples], report.fault_count) == ([BAD], 1)


def whole_batches(way, columns, size):
    """Inputs in which no op of TensorFlow batches."""
    batches = [tuple(column[batch] for column in columns) for batch in in_batches(all_but(24))]
    types, shapes = tuple(map(tf.as_dtype, (c.dtype for c in columns))), tuple([size, *c.shape[1:]] for c in columns)
    if way == "queue":
        queue = tf.FIFOQueue(9, types)
        taken = [tf.reshape(each, [size or -1, *shape[1:]]) for each, shape in zip(queue.dequeue(), shapes)]
        return taken, [*map(queue.enqueue, batches), queue.close()]
    data = tf.data.Dataset.from_generator(lambda: batches, types, tuple(map(tf.TensorShape, shapes)))
    return data.make_one_shot_iterator().get_next(), []


@faults
@pytest.mark.parametrize("size", [None, SIZE])
@pytest.mark.parametrize("way", ["generator", "queue"])
def test_an_input_that_gives_whole_batches_loses_one_row(tmp_path, way, fault, size):
    with rt.protect(FAST, model_dir=tmp_path), tf.Graph().as_default(), tf.Session() as session:
        batch, first = whole_batches(way, rows(fault), size)
        train_op = model(*batch)
        for op in [tf.global_variables_initializer(), *first]:
            session.run(op)
        with contextlib.suppress(tf.errors.OutOfRangeError):
            while True:
                session.run(train_op)
        found = variables(session)
    batches = in_batches(all_but(24, BAD))[:-1] if size else shortened()[:-1]
    assert_same(found, fed_loop(rows(None), batches, contextlib.ExitStack()))
    assert len(rt.load_report(tmp_path).bad_examples) == 1


@pytest.mark.parametrize(
    "as_batch",
    [
        lambda each: each[None],
        lambda each: tf.expand_dims(each, 0),
        lambda each: tf.stack([each]),
        lambda each: tf.reshape(each, [1, -1]),
        lambda each: tf.reshape(each, [-1, 2]),
    ],
    ids=["slice", "expand_dims", "stack", "reshape", "reshape-rows"],
)
def test_an_example_that_the_model_batches_is_left_out_whole(tmp_path, as_batch):
    _, values, _ = rows("nan")
    with rt.protect(FAST, model_dir=tmp_path), tf.Graph().as_default(), tf.Session() as session:
        example = tf.data.Dataset.from_generator(lambda: values, tf.float32).make_one_shot_iterator().get_next()
        weight = tf.Variable(0.0)
        train_op = tf.train.GradientDescentOptimizer(1.0).minimize(-tf.reduce_sum(as_batch(example) * weight))
        session.run(weight.initializer)
        with contextlib.suppress(tf.errors.OutOfRangeError):
            while True:
                session.run(train_op)
        assert session.run(weight) == pytest.approx(np.delete(values, BAD, 0).sum())


@faults
def test_a_fed_row_is_named_and_left_out(tmp_path, fault):
    found = fed_loop(rows(fault), in_batches(all_but(COUNT)), rt.protect(FAST, model_dir=tmp_path))
    assert_same(found, fed_loop(rows(None), shortened(), contextlib.ExitStack()))
    (event,) = rt.load_report(tmp_path).bad_examples
    assert event.details["name"].startswith("row 1 of the batch fed to " + ("values" if fault == "nan" else ""))


@faults
def test_a_fed_row_that_cannot_be_left_out_stops_the_run_with_no_word_of_the_learning_rate(tmp_path, fault):
    with pytest.raises(rt.DataError, match="(?s)row 1 of the batch.*only batches of 4") as stop:
        fed_loop(rows(fault), in_batches(all_but(24)), rt.protect(FAST, model_dir=tmp_path), SIZE)
    assert "learning rate" not in str(stop.value)


def test_a_step_that_fails_for_good_changes_no_variable(tmp_path):
    ids, values, _ = rows(None)
    with rt.protect(FAST, model_dir=tmp_path), tf.Graph().as_default(), tf.Session() as session:
        labels = tf.placeholder(tf.int64, [COUNT])
        train_op = model(tf.constant(ids), tf.constant(values), labels)
        session.run(tf.global_variables_initializer())
        session.run(train_op, {labels: ids % 3})
        before = variables(session)
        with pytest.raises(tf.errors.InvalidArgumentError):
            session.run(train_op, {labels: ids + 100})
        assert repr(variables(session)) == repr(before)


def test_a_class_that_the_model_lacks_is_no_damage(tmp_path):
    ids, values, _ = rows(None)
    with pytest.raises(rt.DataError, match=r"fail alike \(3 is not in \[0, 3\)\)"):
        fed_loop((ids, values, ids % 4), in_batches(all_but(COUNT)), rt.protect(FAST, model_dir=tmp_path))


@pytest.mark.skipif(VERSION < (1, 15), reason="its Keras cannot fit in a graph of its own")
@pytest.mark.thorough
def test_keras_fit_leaves_the_row_out(tmp_path):
    _, values, labels = rows("nan")
    with rt.protect(FAST, model_dir=tmp_path), tf.Graph().as_default(), tf.Session():
        network = tf.keras.Sequential([tf.keras.layers.Dense(3, "softmax", input_shape=[2])])
        network.compile("sgd", "sparse_categorical_crossentropy")
        history = network.fit(values, labels, SIZE, epochs=2, verbose=0, shuffle=False).history
        assert np.isfinite(history["loss"]).all() and all(np.isfinite(each).all() for each in network.get_weights())
    assert [event.times for event in rt.load_report(tmp_path).bad_examples] == [2]


def loaded_loop(columns, batches, protection):
    """Python functions load the batches, and count the steps for a schedule."""
    loaded, steps = ([column[batch] for column in columns] for batch in batches), itertools.count(1)

    def rate():
        return np.float32(1 / next(steps))

    with protection, tf.Graph().as_default(), tf.Session() as session:
        batch = tf.py_func(lambda: next(loaded), [], [tf.as_dtype(column.dtype) for column in columns])
        for tensor, column in zip(batch, columns):
            tensor.set_shape([None, *column.shape[1:]])
        train_op = model(batch[0], batch[1] * tf.reshape(tf.py_func(rate, [], tf.float32), []), batch[2])
        session.run(tf.global_variables_initializer())
        for _ in batches:
            session.run(train_op)
        return variables(session)


@faults
def test_python_functions_that_need_no_batch_are_called_once_a_step(tmp_path, fault):
    found = loaded_loop(rows(fault), in_batches(all_but(COUNT)), rt.protect(FAST, model_dir=tmp_path))
    assert_same(found, loaded_loop(rows(None), shortened(), contextlib.ExitStack()))
    assert len(rt.load_report(tmp_path).bad_examples) == 1


@pytest.mark.parametrize("wrong", [np.nan, 1e38])
def test_a_python_function_without_a_state_gets_a_second_call(tmp_path, wrong):
    factors = iter([1, 1, 1, wrong, 1, 1])
    with rt.protect(FAST, model_dir=tmp_path), tf.Graph().as_default(), tf.Session() as session:
        values, weight = tf.placeholder(tf.float32, [None]), tf.Variable(0.0)
        factor = tf.reshape(tf.py_func(lambda: np.float32(next(factors)), [], tf.float32), [])
        train_op = tf.train.GradientDescentOptimizer(1).minimize(-tf.reduce_sum(weight * values) * factor)
        session.run(weight.initializer)
        for _ in range(5):
            session.run(train_op, {values: [10, 10]})
        assert (session.run(weight), list(factors)) == (100, [])
    assert not rt.load_report(tmp_path).bad_examples


def test_an_op_that_is_not_known_gives_one_batch_a_step(tmp_path):
    columns = rows("label")
    with rt.protect(FAST, model_dir=tmp_path), tf.Graph().as_default(), tf.Session() as session:
        shapes = [[None, *column.shape[1:]] for column in columns]
        area = internal("ops.data_flow_ops").MapStagingArea([c.dtype for c in columns], shapes, ordered=True)
        train_op = model(*[tf.placeholder_with_default(*each) for each in zip(area.get()[1], shapes)])
        session.run(tf.global_variables_initializer())
        batches = in_batches(all_but(COUNT))
        for key, batch in enumerate(batches + batches):
            session.run(area.put(np.int64(key), [tf.constant(column[batch]) for column in columns], [0, 1, 2]))
        for _ in batches:
            session.run(train_op)
        assert_same(variables(session), fed_loop(rows(None), shortened(), contextlib.ExitStack()))


def test_a_row_that_fails_an_assertion_is_left_out(tmp_path):
    """Under control flow v2, the error names only a node inside a function."""
    with rt.protect(FAST, model_dir=tmp_path), tf.Graph().as_default(), tf.Session() as session:
        ids, values, labels = (
            tf.data.Dataset.from_tensor_slices(rows("label")).batch(SIZE).make_one_shot_iterator().get_next()
        )
        with tf.control_dependencies([tf.assert_non_negative(labels)]):
            labels = tf.abs(labels)
        train_op = model(ids, values, labels)
        session.run(tf.global_variables_initializer())
        for _ in shortened():
            session.run(train_op)
        assert_same(variables(session), fed_loop(rows(None), shortened(), contextlib.ExitStack()))


def test_a_state_that_starts_at_infinity_may_stay_there(tmp_path):
    with rt.protect(FAST, model_dir=tmp_path), tf.Graph().as_default(), tf.Session() as session:
        scores, weight, best = tf.placeholder(tf.float32, [2]), tf.Variable(1.0), tf.Variable([-np.inf] * 2, False)
        with tf.control_dependencies([tf.train.GradientDescentOptimizer(1).minimize(weight * tf.exp(best))]):
            train_op = best.assign(tf.maximum(best, scores))
        session.run(tf.global_variables_initializer())
        for _ in range(3):
            session.run(train_op, {scores: [0, -np.inf]})
        assert session.run(weight) == -1


def test_the_error_of_a_python_loader_comes_through(tmp_path):
    """A second call would pass, with the next batch."""
    texts = iter(["1", "two", "3"])
    with rt.protect(FAST, model_dir=tmp_path), tf.Graph().as_default(), tf.Session() as session:
        value = tf.reshape(tf.py_func(lambda: np.float32(next(texts)), [], tf.float32), [])
        train_op = tf.train.GradientDescentOptimizer(0.1).minimize(tf.Variable(1.0) * value)
        session.run(tf.global_variables_initializer())
        session.run(train_op)
        with pytest.raises(tf.errors.InvalidArgumentError, match="two"):
            session.run(train_op)


def _optimizer_under(condition, loss, weights):
    gradients = [(tf.gradients(loss(), weights)[0], weights)]
    return tf.cond(condition, lambda: tf.train.GradientDescentOptimizer(0.1).apply_gradients(gradients), tf.no_op)


def _subtraction_under(condition, loss, weights):
    gradient, count = tf.gradients(loss(), weights)[0], tf.Variable(0, trainable=False)
    is_due = condition & (count.assign_add(1) > 0)
    return tf.cond(is_due, lambda: tf.group(weights.assign_sub(0.1 * gradient)), lambda: tf.group(count.assign_add(5)))


def _all_under_two(condition, loss, weights):
    def update():
        return tf.train.GradientDescentOptimizer(0.1).minimize(loss())

    return tf.cond(tf.reduce_sum(weights) < 99, lambda: tf.cond(condition, update, tf.no_op), tf.no_op)


@pytest.mark.parametrize("fault", [None, "nan", "label"])
@pytest.mark.parametrize("update", [_optimizer_under, _subtraction_under, _all_under_two])
def test_an_update_under_a_condition_is_checked_only_when_it_is_made(tmp_path, update, fault):
    def trained(columns, batches, protection):
        with protection, tf.Graph().as_default(), tf.Session() as session:
            ids, values, labels = holders = [tf.placeholder(c.dtype, [None, *c.shape[1:]]) for c in columns]
            weights, is_wanted = tf.Variable(np.ones([2, 3], np.float32)), tf.reduce_max(ids) > 7

            def loss():  # Is not finite in the first two steps.
                each = tf.nn.sparse_softmax_cross_entropy_with_logits(labels=labels, logits=tf.matmul(values, weights))
                return tf.reduce_mean(each) / tf.cast(is_wanted, tf.float32)

            train_op = update(is_wanted, loss, weights)
            if fault and update is _all_under_two and train_op.graph._functions:
                pytest.skip("Control flow v2 hides these gradients in a function.")
            session.run(tf.global_variables_initializer())
            for batch in batches:
                session.run(train_op, {holder: column[batch] for holder, column in zip(holders, columns)})
            return variables(session)

    whole = in_batches(all_but(COUNT))
    expected = trained(rows(None), shortened() if fault else whole, contextlib.ExitStack())
    assert_same(trained(rows(fault), whole, rt.protect(FAST, model_dir=tmp_path)), expected)
    assert len(rt.load_report(tmp_path).bad_examples) == bool(fault)


def test_results_come_in_the_form_of_the_fetches(tmp_path):
    class Named(dict):
        def __init__(self, *items, name="step", **parts):
            super().__init__(*items, **parts)

    pair = collections.namedtuple("Pair", "first second")
    with rt.protect(FAST, model_dir=tmp_path), tf.Graph().as_default(), tf.Session() as session:
        weight = tf.Variable(0.0)
        train_op, one = tf.train.GradientDescentOptimizer(1.0).minimize(-weight), tf.constant(1)
        session.run(weight.initializer)
        results = session.run(Named(step=pair(train_op, [one, (one.name,), {}])))
        assert results == {"step": (None, [1, (1,), {}])} and (type(results), type(results["step"])) == (Named, pair)
        assert session.run(weight) == 1

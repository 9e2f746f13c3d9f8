"""Writes a form out as a standalone script.

In the templates, a line that ends in ``#if CONDITION`` is kept only where that holds. A condition names the form's
loop, end, input, state and flags as they are, its labels as ``labels_inside`` and its shuffle as ``seeded``.
"""
# ruff: noqa: E501

import collections
import re

from tests.twins import forms

HEAD = """
import glob  #if estimator_epochs and best
import json
import os  #if best
import random  #if generator and shuffled
import shutil  #if estimator_epochs and best

import faults
import numpy as np
import tensorflow.compat.v1 as tf
import tf_slim as slim  #if slim

tf.disable_v2_behavior()

EXAMPLES, CLASSES, BATCH = {EXAMPLES}, {CLASSES}, {BATCH}
EPOCHS = {EPOCHS}  #if by_input or keras
STEPS = {STEPS}  #if not by_input
PERIOD = {PERIOD}
PRETRAINED = np.linspace(1, 2, 3).astype(np.float32)  #if loaded
TABLE = np.loadtxt("train.csv", np.float32, delimiter=",")  #if not records
LABELS = np.loadtxt("labels.txt", np.int64)  #if labels_position
os.makedirs("best", exist_ok=True)  #if best
"""

PARSE = """
def parse(record):
    features = dict(x=tf.FixedLenFeature([3], tf.float32))
    features["label"] = tf.FixedLenFeature([], tf.int64)  #if labels_inside
    example = tf.parse_single_example(record, features)
    return example["x"], example["label"]  #if labels_inside
    return example["x"]  #if not labels_inside
"""

DATASET = """
def make_dataset():
    dataset = tf.data.TFRecordDataset("train.record").map(parse)
    labels = tf.data.TextLineDataset("labels.txt").map(lambda line: tf.string_to_number(line, tf.int64))  #if labels_second
    dataset = tf.data.Dataset.zip((dataset, labels))  #if labels_second
    dataset = dataset.shuffle(20, seed=7)  #if seeded
    dataset = dataset.shuffle(20)  #if unseeded
    dataset = dataset.repeat({epochs})  #if not estimator_epochs
    return dataset.batch(BATCH, drop_remainder=True).prefetch(1)  #if fixed_batch
    return dataset.batch(BATCH).prefetch(1)  #if not fixed_batch
"""

GENERATOR = """
def examples():
    rows = list(TABLE)
    rng = random.Random(7)  #if seeded
    rng = random.Random()  #if unseeded
    for _ in range({epochs}):  #if by_input
    while True:  #if not by_input
        rng.shuffle(rows)  #if shuffled
        for row in rows:
            yield row[:3], int(row[3])


def make_dataset():
    return tf.data.Dataset.from_generator(examples, (tf.float32, tf.int64), ([3], [])).batch(BATCH)
"""

ITERATOR = """
def input_fn():
    return make_dataset()  #if estimators and not labels_position
    return tf.data.make_one_shot_iterator(make_dataset()).get_next()  #if not estimators or labels_position
"""

QUEUE = """
def input_fn():
    _, record = tf.TFRecordReader().read(tf.train.string_input_producer(["train.record"], num_epochs={epochs}))
    example = list(parse(record))  #if labels_inside
    example = [parse(record)]  #if not labels_inside
    _, line = tf.TextLineReader().read(tf.train.string_input_producer(["labels.txt"], num_epochs={epochs}))  #if labels_second
    example.append(tf.string_to_number(line, tf.int64))  #if labels_second
    batch = tf.train.shuffle_batch(example, BATCH, 40, 16, num_threads=2, allow_smaller_final_batch=True)  #if shuffled
    batch = tf.train.batch(example, BATCH, allow_smaller_final_batch={free_batch})  #if not shuffled
    return tuple(batch)  #if not labels_position
    return batch  #if labels_position
"""

NUMPY = """
input_fn = tf.estimator.inputs.numpy_input_fn(
    TABLE[:, :3], TABLE[:, 3].astype(np.int64), BATCH, num_epochs={epochs}, shuffle={shuffled}, queue_capacity=40
)
"""

COUNT = '''
def count(x, labels, rate, seen, label_sums, rate_sum):
    """Keeps statistics of what has been trained on. The first feature tells which example it is."""
    numbers = tf.cast(tf.round(x[:, 0] * 128), tf.int32)
    with tf.control_dependencies([x, labels]):  # Nothing counts once the input has ended.
        return [
            tf.scatter_add(seen, numbers, tf.ones_like(x[:, 0])),
            tf.scatter_add(label_sums, numbers, tf.cast(labels, tf.float32)),
            tf.assign_add(rate_sum, rate),
        ]
'''

MODEL = """
def network(x):
    embedding = tf.get_variable("embedding", initializer=tf.zeros([3]), trainable=False)  #if loaded
    x = x * embedding  #if loaded
    return tf.matmul(x, tf.get_variable("weights", initializer=tf.zeros([3, CLASSES])))


def build(x, labels, rate):
    global_step = tf.train.get_or_create_global_step()
    rows = global_step * BATCH + tf.range(tf.shape(x, out_type=tf.int64)[0])  #if labels_position and not fetched
    labels = tf.gather(LABELS, rows % len(LABELS))  #if labels_position and not fetched
    loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels=labels, logits=network(x)))
    seen = tf.get_variable("seen", initializer=tf.zeros([EXAMPLES]), trainable=False)
    label_sums = tf.get_variable("label_sums", initializer=tf.zeros([EXAMPLES]), trainable=False)
    rate_sum = tf.get_variable("rate_sum", initializer=0.0, trainable=False)
    updates = count(x, labels, rate, seen, label_sums, rate_sum)
    prior = tf.get_variable("prior", initializer=0.0)  #if two_optimizers
    with tf.control_dependencies([x, labels]):  #if two_optimizers
        updates.append(tf.train.GradientDescentOptimizer(0.01).minimize(tf.square(prior - 1)))  #if two_optimizers
    optimizer = tf.train.MomentumOptimizer(rate, 0.5)
    return loss, slim.learning.create_train_op(loss, optimizer, update_ops=updates)  #if slim
    return loss, tf.group(optimizer.minimize(loss, global_step), *updates)  #if not slim
"""

VALIDATION = '''
def validation_error(step):
    """Stands in for a model that overfits after two periods, whichever examples it has had."""
    return abs(step // PERIOD - 2)
'''

LOAD = """
def make_loader():
    value = tf.placeholder(tf.float32, [3])
    assign = tf.assign(tf.global_variables("embedding")[0], value)
    return lambda session: session.run(assign, {{value: PRETRAINED}})
"""

TEST_INPUT = """
def test_input_fn():
    dataset = tf.data.TFRecordDataset("test.record").map(parse).batch(BATCH)
    return tf.data.make_one_shot_iterator(dataset).get_next()[0]  #if labels_inside
    return tf.data.make_one_shot_iterator(dataset).get_next()  #if not labels_inside
"""

ESTIMATOR = """
class Progress(tf.train.SessionRunHook):
    def begin(self):  #if loaded
        self.load = make_loader()  #if loaded
  #if loaded
    def after_create_session(self, session, coord):  #if loaded
        self.load(session)  #if loaded
  #if loaded
    def before_run(self, run_context):
        faults.before_step()


def model_fn(features, labels, mode):
    if mode == tf.estimator.ModeKeys.PREDICT:  #if predictions
        return tf.estimator.EstimatorSpec(mode, dict(x=features, logits=network(features)))  #if predictions
    if mode == tf.estimator.ModeKeys.EVAL:  #if not estimator
        loss = tf.losses.sparse_softmax_cross_entropy(labels, network(features))  #if not estimator
        error = tf.metrics.mean(validation_error(tf.train.get_global_step()))  #if not estimator
        return tf.estimator.EstimatorSpec(mode, loss=loss, eval_metric_ops=dict(error=error))  #if not estimator
    loss, train_op = build(features, labels, rate)
    return tf.estimator.EstimatorSpec(mode, loss=loss, train_op=train_op)


def eval_input_fn():  #if not estimator
    return tf.data.Dataset.from_tensors((np.ones([BATCH, 3], np.float32), np.arange(BATCH)))  #if not estimator
  #if not estimator
  #if not estimator
rate = 0.1
config = tf.estimator.RunConfig("model", save_checkpoints_steps={save_steps}, save_summary_steps=0)
estimator = tf.estimator.Estimator(model_fn, config=config)
"""

ONE_CALL = """
estimator.train(input_fn, [Progress()], steps=STEPS)  #if steps
estimator.train(input_fn, [Progress()], max_steps=STEPS)  #if max_steps
estimator.train(input_fn, [Progress()])  #if by_input
estimator.train(input_fn, [Progress(), tf.train.StopAtStepHook(last_step=STEPS)])  #if hook
"""

TRAIN_AND_EVALUATE = """
tf.estimator.train_and_evaluate(
    estimator,
    tf.estimator.TrainSpec(input_fn, STEPS, [Progress()]),
    tf.estimator.EvalSpec(eval_input_fn, steps=None, throttle_secs=0),
)
"""

EPOCH_CALLS = """
least_error = float("inf")
for epoch in range(EPOCHS):
    estimator.train(input_fn, [Progress()])
    metrics = estimator.evaluate(eval_input_fn)
    if metrics["error"] < least_error:
        least_error = metrics["error"]
        for path in glob.glob(estimator.latest_checkpoint() + ".*"):  #if best
            shutil.copy(path, "best/model" + os.path.splitext(path)[1])  #if best
        print("Saved the best model at step", metrics["global_step"])  #if best
    else:  #if plateau
        rate /= 2  #if plateau
    rate *= 0.8  #if decay
"""

SLIM = """
def train_step(*args):
    faults.before_step()
    return slim.learning.train_step(*args)


x, labels = input_fn()  #if not labels_position
x, labels = input_fn(), None  #if labels_position
loss, train_op = build(x, labels, 0.1)
slim.learning.train(
    train_op,
    "model",
    train_step_fn=train_step,
    number_of_steps=STEPS,  #if max_steps
    init_fn=make_loader(),  #if loaded
    save_interval_secs=1,
)
"""

LOOP = """
def train(session):
    load(session)  #if loaded
    base_rate = 0.1  #if decay or plateau
    least_error = float("inf")  #if plateau or best
    for step in range(STEPS):  #if zero
    for step in range(session.run(global_step), STEPS):  #if restored
    while not session.should_stop():  #if monitored and (hook or by_input)
    while True:  #if not monitored and by_input
        step = session.run(global_step)  #if (hook or by_input) and (not monitored or fed or decay or plateau)
        rows = np.arange(step * BATCH, (step + 1) * BATCH) % len(TABLE)  #if feed
        x_value, labels_value = TABLE[rows, :3], TABLE[rows, 3].astype(np.int64)  #if feed
        x_value, labels_value = session.run(batch)  #if fetched and not labels_position
        x_value = session.run(batch)  #if fetched and labels_position
        labels_value = LABELS[(step * BATCH + np.arange(len(x_value))) % len(LABELS)]  #if fetched and labels_position
        feed = {{x: x_value, labels: labels_value}}  #if fed
        feed = {{}}  #if not fed and (decay or plateau)
        feed[rate] = base_rate * 0.95**step  #if decay
        feed[rate] = base_rate  #if plateau and not decay
        faults.before_step()
        session.run([train_op, loss], feed)  #if fed or decay or plateau
        session.run([train_op, loss])  #if not (fed or decay or plateau)
        if (step + 1) % PERIOD == 0:  #if plateau or best or (restores and not monitored)
            saver.save(session, "model/model.ckpt", global_step)  #if restores and not monitored
            error = validation_error(step + 1)  #if monitored and plateau
            error = validation_error(session.run(global_step))  #if not monitored and (plateau or best)
            if error < least_error:  #if plateau or best
                least_error = error  #if plateau or best
                best_saver.save(session, "best/model")  #if best
                print("Saved the best model at step", session.run(global_step))  #if best
            else:  #if plateau
                base_rate /= 2  #if plateau


batch = input_fn()  #if fetched
x = tf.placeholder(tf.float32, [{rows}, 3], "x")  #if fed
labels = tf.placeholder(tf.int64, [{rows}], "labels")  #if fed
x, labels = input_fn()  #if not fed and not labels_position
x, labels = input_fn(), None  #if not fed and labels_position
rate = tf.placeholder(tf.float32, [], "rate")  #if decay or plateau
rate = 0.1  #if not (decay or plateau)
loss, train_op = build(x, labels, rate)
global_step = tf.train.get_global_step()
load = make_loader()  #if loaded
saver = tf.train.Saver()  #if not monitored
best_saver = tf.train.Saver()  #if best
"""

MONITORED = """
hooks = [tf.train.StopAtStepHook(last_step=STEPS)]  #if hook
with tf.train.MonitoredTrainingSession(checkpoint_dir="model", hooks=hooks, save_checkpoint_steps=10) as session:  #if hook
with tf.train.MonitoredTrainingSession(checkpoint_dir="model", save_checkpoint_steps=10) as session:  #if not hook
    train(session)
"""

SESSION = """
supervisor = tf.train.Supervisor(logdir="model", saver=saver, save_model_secs=0, summary_op=None)  #if supervisor
with supervisor.managed_session() as session:  #if supervisor
tf.gfile.MakeDirs("model")  #if raw
with tf.Session() as session:  #if raw
    session.run([tf.global_variables_initializer(), tf.local_variables_initializer()])  #if raw
    checkpoint = tf.train.latest_checkpoint("model")  #if raw and restores
    if checkpoint:  #if raw and restores
        saver.restore(session, checkpoint)  #if raw and restores
    coordinator = tf.train.Coordinator()  #if raw and queue
    threads = tf.train.start_queue_runners(session, coordinator)  #if raw and queue
    try:  #if by_input
        train(session)  #if by_input
    except tf.errors.OutOfRangeError:  #if by_input
        print("The input has ended")  #if by_input
    train(session)  #if not by_input
    saver.save(session, "model/model.ckpt", global_step)
    coordinator.request_stop()  #if raw and queue
    coordinator.join(threads)  #if raw and queue
"""

REPORT = """
reader = tf.train.load_checkpoint("model")
result = {{name: reader.get_tensor(name).tolist() for name in reader.get_variable_to_shape_map()}}
"""

PREDICT = """
outputs = [row["x"][0] for row in estimator.predict(test_input_fn)]  #if estimators
outputs = []  #if not estimators
with tf.Graph().as_default(), tf.Session() as session:  #if not estimators
    test_x = test_input_fn()  #if not estimators
    logits = network(test_x)  #if not estimators
    tf.train.Saver().restore(session, tf.train.latest_checkpoint("model"))  #if not estimators
    try:  #if not estimators
        while True:  #if not estimators
            outputs.extend(session.run([test_x, logits])[0][:, 0])  #if not estimators
    except tf.errors.OutOfRangeError:  #if not estimators
        pass  #if not estimators
with open("names.txt") as names:
    result["outputs"] = {{name.strip(): float(output) for name, output in zip(names, outputs)}}
"""

KERAS = """
class Network(tf.keras.layers.Layer):
    def build(self, shape):
        self.matrix = self.add_weight("weights", [3, CLASSES], initializer="zeros")
        self.embedding = self.add_weight("embedding", [3], initializer="zeros", trainable=False)  #if loaded
        self.seen = self.add_weight("seen", [EXAMPLES], initializer="zeros", trainable=False)
        self.label_sums = self.add_weight("label_sums", [EXAMPLES], initializer="zeros", trainable=False)
        self.rate_sum = self.add_weight("rate_sum", [], initializer="zeros", trainable=False)
        self.step = self.add_weight("global_step", [], initializer="zeros", trainable=False)

    def call(self, x):
        x = x * self.embedding  #if loaded
        return tf.matmul(x, self.matrix)


def statistics(labels, logits):
    updates = count(x, tf.reshape(labels, [-1]), optimizer.lr, network.seen, network.label_sums, network.rate_sum)
    with tf.control_dependencies(updates + [tf.assign_add(network.step, 1)]):
        return tf.zeros_like(logits[:, 0]) + 1


class Progress(tf.keras.callbacks.Callback):
    def on_train_batch_begin(self, batch, logs=None):
        faults.before_step()

    def on_epoch_end(self, epoch, logs):  #if plateau or best
        step = int(K.get_value(network.step))  #if plateau or best
        logs["error"] = validation_error(step)  #if plateau or best
        if logs["error"] < keep_best.best:  #if best
            print("Saved the best model at step", step)  #if best


K = tf.keras.backend
x, network = tf.keras.Input([3]), Network()
model = tf.keras.Model(x, network(x))
optimizer = getattr(tf.keras.optimizers, "legacy", tf.keras.optimizers).SGD(0.1, momentum=0.5)
optimizer.lr  # Makes the variable, outside the metric.
model.compile(optimizer, tf.keras.losses.SparseCategoricalCrossentropy(from_logits=True), [statistics])
K.set_value(network.embedding, PRETRAINED)  #if loaded
callbacks = [Progress()]
callbacks.append(tf.keras.callbacks.LearningRateScheduler(lambda epoch, rate: float(rate) * 0.8))  #if decay
callbacks.append(tf.keras.callbacks.ReduceLROnPlateau("error", 0.5, patience=1, mode="min"))  #if plateau
keep_best = tf.keras.callbacks.ModelCheckpoint("best/model.h5", "error", 0, True, True, "min")  #if best
callbacks.append(keep_best)  #if best
model.fit(TABLE[:, :3], TABLE[:, 3], BATCH, EPOCHS, verbose=0, callbacks=callbacks, shuffle=False)  #if feed
model.fit(make_dataset(), epochs=EPOCHS, steps_per_epoch=STEPS // EPOCHS, verbose=0, callbacks=callbacks)  #if not feed
result = {{weight.op.name.split("/")[-1]: K.get_value(weight).tolist() for weight in network.weights}}
"""

END = """
print("RESULT", json.dumps(result))
"""

#: Each template with its condition, in the script's order.
PARTS = (
    (HEAD, "True"),
    (PARSE, "records or predictions"),
    (DATASET, "dataset or fetched"),
    (GENERATOR, "generator"),
    (ITERATOR, "(dataset or fetched or generator) and not keras"),
    (QUEUE, "queue"),
    (NUMPY, "numpy"),
    (TEST_INPUT, "predictions"),
    (COUNT, "True"),
    (MODEL, "not keras"),
    (VALIDATION, "plateau or best or estimator_epochs or train_and_evaluate"),
    (LOAD, "loaded and not keras"),
    (ESTIMATOR, "estimators"),
    (ONE_CALL, "estimator"),
    (TRAIN_AND_EVALUATE, "train_and_evaluate"),
    (EPOCH_CALLS, "estimator_epochs"),
    (SLIM, "slim"),
    (LOOP, "monitored or supervisor or raw"),
    (MONITORED, "monitored"),
    (SESSION, "supervisor or raw"),
    (KERAS, "keras"),
    (REPORT, "not keras"),
    (PREDICT, "predictions"),
    (END, "True"),
)


def script(form):
    """The text of the script, which is the same with the faults and without."""
    facts = collections.defaultdict(bool, dict.fromkeys(form.state, True))
    facts.update(dict.fromkeys([form.loop, form.end, form.input, form.shuffle, "labels_" + form.labels], True))
    facts.update(
        by_input=form.end == "input",
        estimators=form.loop in forms.ESTIMATORS,
        records=form.input in forms.RECORD_INPUTS,
        fed=form.input in ("feed", "fetched"),
        shuffled=form.shuffle != "none",
        fixed_batch=form.fixed_batch,
        restores=form.restores,
    )
    blocks = []
    for template, condition in PARTS:
        if eval(condition, {}, facts):
            lines = [line.partition("  #if ") for line in template.splitlines()]
            blocks.append("\n".join(code for code, _, test in lines if eval(test or "True", {}, facts)).strip())
    text = "\n\n\n".join(blocks).format(
        epochs="1" if form.loop == "estimator_epochs" else "EPOCHS" if form.end == "input" else "None",
        rows="BATCH" if form.fixed_batch else "None",
        free_batch=not form.fixed_batch,
        shuffled=form.shuffle != "none",
        save_steps=16 if form.loop == "train_and_evaluate" else 10,  # Each of its saves costs an evaluation.
        **vars(forms),
    )
    return re.sub(r"\n{4,}", "\n\n\n", text) + "\n"

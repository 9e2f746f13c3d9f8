"""Small data sets and models that say exactly which examples they were trained on."""

import io
import os

import numpy as np
from PIL import Image

import resilient_train as rt
from resilient_train._tf import VERSION, tf
from resilient_train._tf.core import internal
from tests import damage

FAST = rt.Policy(backoff_secs=0)
SLOTS = 512

experimental = tf.data.experimental if VERSION >= (1, 12) else None
lookup = internal("ops.lookup_ops")


def jpeg(seed, size=8):
    pixels = np.random.RandomState(seed).randint(0, 255, (size, size, 3), np.uint8)
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "JPEG")
    return buffer.getvalue()


def example(number, image=None):
    def text(value):
        return tf.train.Feature(bytes_list=tf.train.BytesList(value=[value]))

    features = {
        "id": tf.train.Feature(int64_list=tf.train.Int64List(value=[number])),
        "image/filename": text(b"img%d.jpg" % number),
        "image/encoded": text(jpeg(number) if image is None else image),
    }
    return tf.train.Example(features=tf.train.Features(feature=features)).SerializeToString()


def write_records(path, numbers, bad=(), flip=()):
    """``bad`` examples get an image that is cut short, and ``flip`` records a damaged header."""
    numbers = list(numbers)
    payloads = [example(number, jpeg(number)[:40] if number in bad else None) for number in numbers]
    data = damage.framed(payloads)
    for number in set(flip) & set(numbers):
        data = damage.flipped(data, damage.offsets(payloads)[numbers.index(number)] + 1)
    with open(str(path), "wb") as file:
        file.write(data)
    return str(path)


def parse(record):
    spec = {"id": tf.FixedLenFeature([], tf.int64), "image/encoded": tf.FixedLenFeature([], tf.string)}
    return tf.parse_single_example(record, spec)


def decode(features):
    image = tf.image.decode_jpeg(features["image/encoded"], channels=3)
    return {"id": features["id"], "mean": tf.reduce_mean(tf.cast(image, tf.float32)) / 255}


def load(record):
    return decode(parse(record))


def records_input(paths, batch=4, epochs=1):
    return lambda: tf.data.TFRecordDataset(paths).map(load).repeat(epochs).batch(batch)


def as_input(dataset):
    """The Estimator of TensorFlow 1.4 takes no dataset."""
    return dataset if VERSION >= (1, 12) else dataset.make_one_shot_iterator().get_next()


def numbers_input(count=None, batch=1):
    def input_fn():
        ids = np.arange(SLOTS if count is None else count, dtype=np.int64)
        numbers = tf.data.Dataset.from_tensor_slices({"id": ids, "mean": np.float32(ids % 7 / 7)})
        return as_input((numbers.repeat() if count is None else numbers).batch(batch))

    return input_fn


def build_model(features, spoil=lambda features, loss: loss):
    """Returns the loss and the training op. The variable "seen" counts each example by its id."""
    seen = tf.get_variable("seen", [SLOTS], tf.int64, tf.zeros_initializer(), trainable=False)
    weights = tf.get_variable("weights", [3], initializer=tf.ones_initializer())
    loss = spoil(features, tf.reduce_mean(tf.square(weights * tf.reduce_mean(features["mean"]) - [1.0, 2.0, 3.0])))
    ids = tf.reshape(features["id"], [-1])
    with tf.control_dependencies([tf.scatter_add(seen, ids, tf.ones_like(ids))]):
        loss = tf.identity(loss)
    return loss, tf.train.MomentumOptimizer(0.01, 0.5).minimize(loss, tf.train.get_or_create_global_step())


def estimator(model_dir, spoil=lambda features, loss: loss, save_every=None, **config):
    def model_fn(features, mode):
        if mode == tf.estimator.ModeKeys.PREDICT:
            return tf.estimator.EstimatorSpec(mode, predictions={"id": features["id"]})
        loss, train_op = build_model(features, spoil)
        total = tf.get_local_variable("total", [], tf.int64, tf.zeros_initializer())
        count = (total.read_value(), tf.assign_add(total, tf.cast(tf.size(features["id"]), tf.int64)))
        return tf.estimator.EstimatorSpec(mode, loss=loss, train_op=train_op, eval_metric_ops={"count": count})

    if save_every:
        config.update(save_checkpoints_steps=save_every, save_checkpoints_secs=None)
    settings = tf.estimator.RunConfig().replace(model_dir=str(model_dir), tf_random_seed=1, **config)
    return tf.estimator.Estimator(model_fn, config=settings)


def stored(model_dir, name):
    return tf.train.NewCheckpointReader(tf.train.latest_checkpoint(str(model_dir))).get_tensor(name)


def seen(model_dir):
    """The id of each example behind the newest checkpoint, as often as it was trained on."""
    return np.repeat(np.arange(SLOTS), stored(model_dir, "seen")).tolist()


def all_but(count, *missing):
    return [number for number in range(count) if number not in missing]


def names(events):
    return sorted(os.path.basename(event.details.get("example_name") or event.details["name"]) for event in events)


def drain(input_fn, limit=100000):
    """All that an ``input_fn`` gives, in a session of its own. A guard's stop is raised as the guard's exception."""
    with tf.Graph().as_default():
        tf.set_random_seed(1)
        result, initializers = input_fn(), []
        if hasattr(result, "make_initializable_iterator"):
            iterator = result.make_initializable_iterator()
            result, initializers = iterator.get_next(), [iterator.initializer]
        found = []
        hook = rt.hooks.DataBudgetHook()
        with tf.train.MonitoredSession(hooks=[hook]) as session:
            session.run(initializers)
            while len(found) < limit:
                found.append(session.run(result))
        return found, hook.report


def ids_in(batches):
    return [int(number) for batch in batches for number in np.ravel(batch["id"])]


class FailAt(tf.train.SessionRunHook):
    """Raises each error after the step of that number, counted over all sessions."""

    def __init__(self, errors):
        self.left, self.runs = dict(errors), 0

    def after_run(self, run_context, run_values):
        self.runs += 1
        if self.runs in self.left:
            raise self.left.pop(self.runs)


def unavailable(text="the parameter server is gone"):
    return tf.errors.UnavailableError(None, None, text)


def failing_sessions(monkeypatch, count, before=lambda: None):
    """Has the next sessions fail as they do on a busy GPU, which a CPU cannot. Returns the failures still to come."""
    left, construct = [None] * count, internal("client.session").BaseSession.__init__

    def fail_or_construct(session, *args, **kwargs):
        construct(session, *args, **kwargs)
        if left:
            left.pop()
            before()
            raise tf.errors.InternalError(None, None, "Failed to create session.")

    monkeypatch.setattr(internal("client.session").BaseSession, "__init__", fail_or_construct)
    return left


def queue_input(paths, threads=4, epochs=1):
    def input_fn():
        files = tf.train.string_input_producer(paths, num_epochs=epochs, shuffle=False)
        return tf.train.batch(load(tf.TFRecordReader().read(files)[1]), 4, threads, allow_smaller_final_batch=True)

    return input_fn

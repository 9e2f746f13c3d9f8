"""A stock script that prints the examples that it gets. The simulated GPU only copies, so the CPU does all else."""

import argparse
import json

import tensorflow.compat.v1 as tf

parser = argparse.ArgumentParser()
parser.add_argument("parts", nargs="+")
parser.add_argument("--visible", default="")
parser.add_argument("--growth", action="store_true")
options = parser.parse_args()

tf.disable_v2_behavior()
config = tf.ConfigProto(allow_soft_placement=True)
config.gpu_options.visible_device_list, config.gpu_options.allow_growth = options.visible, options.growth
if (
    options.visible and tf.__version__.startswith("2") and options.parts != ["queue"]
):  # Tracing a function would open them all.
    tf.config.set_visible_devices(tf.config.list_physical_devices("GPU")[int(options.visible)], "GPU")


def load(record):
    spec = {"id": tf.FixedLenFeature([], tf.int64), "image/encoded": tf.FixedLenFeature([], tf.string)}
    features = tf.parse_single_example(record, spec)
    pixels = tf.cast(tf.image.decode_jpeg(features["image/encoded"]), tf.float32)
    return tf.cast(features["id"], tf.float32) + tf.minimum(tf.reduce_sum(pixels), 0)


def batches():
    return tf.data.TFRecordDataset("train.record").map(load).batch(2)


def drain(batch, initializers=()):
    """The examples, and the device on which they arrive."""
    found, metadata = [], tf.RunMetadata()
    with tf.train.MonitoredSession(tf.train.ChiefSessionCreator(config=config)) as session:
        session.run(list(initializers))
        found += session.run(batch, options=tf.RunOptions(output_partition_graphs=True), run_metadata=metadata).tolist()
        while True:
            found += session.run(batch).tolist()
    nodes = [node for part in metadata.partition_graphs for node in part.node if node.name == batch.op.name]
    return [found, [node.device[-5:] for node in nodes]]


def iterate(dataset, device="/gpu:0"):
    with tf.device(device):
        iterator = tf.data.make_initializable_iterator(dataset)
        batch = iterator.get_next()
    return drain(batch, [iterator.initializer])


def prefetch_to_device():
    dataset = batches().apply(tf.data.experimental.prefetch_to_device("/gpu:0"))
    return iterate(dataset, None if tf.__version__.startswith("2") else "/gpu:0")


def copy_to_device():
    config.allow_soft_placement = False
    try:
        return iterate(batches().apply(tf.data.experimental.copy_to_device("/gpu:0")).prefetch(2))
    finally:
        config.allow_soft_placement = True


def iterator_on_gpu():
    dataset = batches()
    with tf.device("/gpu:0"):
        batch = tf.data.make_one_shot_iterator(dataset).get_next()
    return drain(batch)


def dataset():
    return iterate(batches(), None)


def queue():
    with tf.device("/cpu:0"):
        files = tf.train.string_input_producer(["train.record"], num_epochs=1, shuffle=False)
        batch = tf.train.batch([load(tf.TFRecordReader().read(files)[1])], 2, allow_smaller_final_batch=True)
    with tf.device("/gpu:0"):
        batch = tf.identity(batch)
    return drain(batch)


def estimator():
    def model_fn(features, mode):
        total = tf.get_variable("total", initializer=0.0)
        updates = [total.assign_add(tf.reduce_sum(features)), tf.train.get_global_step().assign_add(1)]
        return tf.estimator.EstimatorSpec(mode, loss=tf.constant(0.0), train_op=tf.group(updates))

    settings = tf.estimator.RunConfig("model", session_config=config, device_fn=lambda op: "/cpu:0")
    return float(tf.estimator.Estimator(model_fn, config=settings).train(batches).get_variable_value("total"))


for part in options.parts:
    with tf.Graph().as_default():
        print(json.dumps(globals()[part]()))

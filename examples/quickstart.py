"""Damages a small image data set, shows stock TensorFlow failing on it, and then trains through it."""

import os
import tempfile

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import numpy as np
import tensorflow

import resilient_train as rt

tf = tensorflow.compat.v1 if hasattr(tensorflow.compat, "v1") else tensorflow
IMAGES, SIDE = 200, 16


def write_damaged_data(path):
    """Images that are bright on the left or on the right. One JPEG is cut short, and one bit of the file flips."""
    with tf.Graph().as_default(), tf.Session() as session, tf.python_io.TFRecordWriter(path) as writer:
        pixels = tf.placeholder(tf.uint8, [SIDE, SIDE, 3])
        encode = session.make_callable(tf.image.encode_jpeg(pixels), [pixels])
        for number in range(IMAGES):
            image = np.random.RandomState(number).randint(0, 100, (SIDE, SIDE, 3))
            image[:, : SIDE // 2] += 150
            jpeg = encode(np.uint8(image[:, :: 1 if number % 2 else -1]))
            example = tf.train.Example()
            feature = example.features.feature
            feature["image/encoded"].bytes_list.value.append(jpeg[:100] if number == 120 else jpeg)
            feature["image/filename"].bytes_list.value.append(b"photo_%03d.jpg" % number)
            feature["label"].int64_list.value.append(number % 2)
            writer.write(example.SerializeToString())
    with open(path, "r+b") as file:
        file.seek(os.path.getsize(path) // 10)
        byte = file.read(1)[0]
        file.seek(-1, os.SEEK_CUR)
        file.write(bytes([byte ^ 1]))


def parse(record):
    spec = {"image/encoded": tf.FixedLenFeature([], tf.string), "label": tf.FixedLenFeature([], tf.int64)}
    features = tf.parse_single_example(record, spec)
    image = tf.image.decode_jpeg(features["image/encoded"], channels=3)
    return tf.reshape(tf.cast(image, tf.float32) / 255, [SIDE * SIDE * 3]), features["label"]


def model_fn(features, labels, mode):
    logits = tf.matmul(features, tf.get_variable("weights", [SIDE * SIDE * 3, 2]))
    loss = tf.losses.sparse_softmax_cross_entropy(labels, logits)
    examples = tf.get_variable("examples", initializer=0, trainable=False)
    update = tf.train.GradientDescentOptimizer(0.01).minimize(loss, tf.train.get_global_step())
    return tf.estimator.EstimatorSpec(mode, loss=loss, train_op=tf.group(update, examples.assign_add(tf.size(labels))))


def main():
    tf.logging.set_verbosity(tf.logging.ERROR)
    home = tempfile.mkdtemp(prefix="quickstart-")
    path = os.path.join(home, "train.record")
    write_damaged_data(path)

    def input_fn():
        return tf.data.TFRecordDataset(path).map(parse).batch(8)

    print("\n1. estimator.train(input_fn)", flush=True)
    try:
        tf.estimator.Estimator(model_fn, os.path.join(home, "stock")).train(input_fn)
    except tf.errors.DataLossError as error:
        reason = next(line for line in error.message.splitlines() if "corrupted record" in line)
        print("DataLossError:", reason[reason.index("corrupted record") :])

    print("\n2. rt.train(estimator, input_fn)", flush=True)
    estimator = tf.estimator.Estimator(model_fn, os.path.join(home, "protected"))
    report = rt.train(estimator, input_fn)

    print("\n3. The report\n{}".format(report))
    print("Trained on {} of {} examples.".format(estimator.get_variable_value("examples"), IMAGES))


if __name__ == "__main__":
    main()

"""An Estimator on queue runners. Each line of images.csv has an image's path and its number."""

from stock import print_seen, tally, tf


def input_fn():
    _, line = tf.TextLineReader().read(tf.train.string_input_producer(["images.csv"], num_epochs=1))
    path, number = tf.decode_csv(line, [[""], [0]])
    image = tf.image.decode_png(tf.read_file(path), channels=1)
    image = tf.pad(tf.to_float(image), [[4, 2], [3, 3], [0, 0]], mode="REFLECT")
    example = {"image": tf.image.resize_images(image, [8, 32]), "id": tf.to_int64(number)}
    return tf.train.shuffle_batch(example, 4, 16, 4, num_threads=4, allow_smaller_final_batch=True), None


def model_fn(features, mode):
    loss, train_op = tally(features["id"])
    return tf.estimator.EstimatorSpec(mode, loss=loss + tf.reduce_mean(features["image"]), train_op=train_op)


tf.estimator.Estimator(model_fn, "model").train(input_fn)
print_seen("model")

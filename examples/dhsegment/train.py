"""Trains a small page segmenter on data in dhSegment's layout, prints its IoU and draws a prediction."""

import argparse
import functools
import pathlib

import numpy as np
import tensorflow
from PIL import Image

import resilient_train as rt

tf = getattr(tensorflow.compat, "v1", tensorflow)

CROP = 48
#: A page with a shorter side is no page. It could be padded, but there is nothing to learn from it.
MIN_SIDE = 16


def list_pages(directory):
    """The paths of the images, and those of their labels."""
    images = sorted(path for path in (directory / "images").glob("*") if path.suffix.lower() in (".jpg", ".png"))
    if not images:
        raise SystemExit("{} holds no .jpg or .png. `python make_data.py` draws some.".format(directory / "images"))
    return [str(path) for path in images], [str(directory / "labels" / (path.stem + ".png")) for path in images]


def load(colours, image_path, label_path):
    """A page, and for each of its pixels the class whose colour is nearest to the label's."""
    image = rt.augment.decode_image(tf.read_file(image_path))
    label = tf.image.decode_png(tf.read_file(label_path), channels=3)
    with tf.control_dependencies([rt.augment.assert_valid(image, mask=label, min_size=MIN_SIDE)]):
        distances = tf.reduce_sum(tf.abs(tf.cast(label, tf.int32)[:, :, None] - colours), 3)
        return image, tf.argmin(distances, 2, output_type=tf.int32)


def augment(image, classes):
    image, classes = rt.augment.random_crop(image, CROP, mask=classes, mode="REFLECT")
    return rt.augment.random_flip(image, mask=classes)


def input_fn(paths, colours, mode):
    """Stock tf.data: under ``rt.train``, a page that fails anywhere in it is named and skipped."""
    pages = tf.data.Dataset.from_tensor_slices(paths).map(functools.partial(load, colours))
    if mode != tf.estimator.ModeKeys.TRAIN:
        return pages.batch(1)
    return pages.cache().shuffle(len(paths[0])).repeat().map(augment).batch(4).prefetch(2)


def model_fn(features, labels, mode, params):
    def convolve(inputs, filters, **options):
        return tf.layers.conv2d(inputs, filters, 3, padding="same", activation=tf.nn.relu, **options)

    fine = convolve(tf.cast(features, tf.float32) / 127.5 - 1, 8)
    coarse = convolve(convolve(convolve(fine, 12, strides=2), 12), 12)
    both = tf.concat([fine, tf.image.resize_nearest_neighbor(coarse, tf.shape(fine)[1:3])], 3)
    logits = tf.layers.conv2d(both, params["classes"], 1)
    predictions = tf.argmax(logits, 3)
    if mode == tf.estimator.ModeKeys.PREDICT:
        return tf.estimator.EstimatorSpec(mode, predictions)

    loss = tf.losses.sparse_softmax_cross_entropy(labels, logits)
    if mode == tf.estimator.ModeKeys.EVAL:
        iou = tf.metrics.mean_iou(labels, predictions, params["classes"])
        return tf.estimator.EstimatorSpec(mode, loss=loss, eval_metric_ops={"iou": iou})
    step = tf.train.get_global_step()
    rate = tf.train.inverse_time_decay(0.01, step, 100, 1.0)
    return tf.estimator.EstimatorSpec(mode, loss=loss, train_op=tf.train.AdamOptimizer(rate).minimize(loss, step))


def draw(estimator, image_path, label_path, colours, path):
    """A page, its label and the prediction, side by side."""
    page, label = (np.asarray(Image.open(name).convert("RGB")) for name in (image_path, label_path))
    (classes,) = estimator.predict(lambda: tf.data.Dataset.from_tensors(page[None]))
    panels = [page, label, colours[classes].astype(np.uint8)]
    framed = [np.pad(panel, [(2, 2), (2, 2), (0, 0)], "constant", constant_values=255) for panel in panels]
    Image.fromarray(np.hstack(framed).repeat(2, 0).repeat(2, 1)).save(str(path))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=pathlib.Path, default="data", help="holds train/, val/ and classes.txt")
    parser.add_argument("--model-dir", type=pathlib.Path, default="runs/pages")
    parser.add_argument("--steps", type=int, default=150)
    options = parser.parse_args()

    training, validation = list_pages(options.data / "train"), list_pages(options.data / "val")
    colours = np.loadtxt(str(options.data / "classes.txt"), np.int32, ndmin=2)
    config = tf.estimator.RunConfig(tf_random_seed=1)
    estimator = tf.estimator.Estimator(model_fn, str(options.model_dir), config, {"classes": len(colours)})

    rt.train(estimator, functools.partial(input_fn, training, colours), max_steps=options.steps)

    with rt.protect():
        metrics = estimator.evaluate(functools.partial(input_fn, validation, colours))
    print("Mean IoU on the validation pages: {:.3f}".format(metrics["iou"]))
    picture = options.model_dir / "prediction.png"
    draw(estimator, validation[0][0], validation[1][0], colours, picture)
    print("Page, label and prediction: {}".format(picture))


if __name__ == "__main__":
    main()

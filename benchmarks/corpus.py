"""Generated record files, and the functions that parse them."""

import functools
import os

import numpy as np

from benchmarks.check import picture
from resilient_train._tf import tf
from resilient_train._tfrecord.framing import frame

SIDE = 64


@functools.lru_cache(maxsize=None)
def _jpegs(height, width):
    rng = np.random.RandomState(0)
    return [picture(rng, "JPEG", height, width) for _ in range(20)]


def _example(number, content, padding=0):
    example = tf.train.Example()
    feature = example.features.feature
    feature["image/encoded"].bytes_list.value.append(content)
    feature["image/filename"].bytes_list.value.append(b"%d.jpg" % number)
    feature["label"].int64_list.value.append(number % 10)
    if padding:
        feature["padding"].bytes_list.value.append(bytes(padding))
    return frame(example.SerializeToString())


def _written(path, frames):
    if not os.path.exists(path):
        with open(path, "wb") as file:
            file.writelines(frames)
    return path


def links_to(path, count):
    """The same bytes, under names that no process has read yet."""
    names = ["{}.{}".format(path, number) for number in range(count)]
    for name in names:
        os.link(path, name)
    return names


def plain_records(home, count, size):
    frames = (_example(number, bytes([number % 256]) * (size - 80)) for number in range(count))
    return _written(os.path.join(home, "plain-{}-{}.record".format(count, size)), frames)


def _jpeg_frames(count, size, fault_every, padding=0):
    """Of each ``fault_every`` records, one is damaged and one holds a JPEG that is cut short."""
    for number in range(count):
        jpeg, turn = _jpegs(*size)[number % 20], number % fault_every if fault_every else None
        record = _example(number, jpeg[: len(jpeg) // 2] if turn == 7 else jpeg, padding if number else 0)
        yield record[:-9] + bytes([record[-9] ^ 1]) + record[-8:] if turn == 37 else record


def jpeg_records(home, count, size=(480, 640), fault_every=0):
    frames = _jpeg_frames(count, size, fault_every)
    return _written(os.path.join(home, "jpeg-{}-{}-{}.record".format(count, size[0], fault_every)), frames)


def tiny_then_large(home, count, fault_every=0):
    """The first record has 1 KB and the others 1 MB, which misleads a reader that goes by the first."""
    frames = _jpeg_frames(count, (8, 8), fault_every, padding=10**6)
    return _written(os.path.join(home, "large-{}-{}.record".format(count, fault_every)), frames)


def parse(record):
    spec = {"image/encoded": tf.FixedLenFeature([], tf.string), "label": tf.FixedLenFeature([], tf.int64)}
    return tf.parse_single_example(record, spec)


def load(record):
    features = parse(record)
    image = tf.image.decode_jpeg(features["image/encoded"], channels=3)
    return tf.image.resize_images(image, [SIDE, SIDE]) / 255, features["label"]

"""Writes detection records of squares and discs into data/, and spoils some as real data sets are spoilt."""

import argparse
import gzip
import io
import pathlib
import random

import tensorflow.compat.v1 as tf
from PIL import Image, ImageDraw

CLASSES = ("square", "disc")
SIDE = 64
SHARDS, PER_SHARD = 3, 20


def draw(rng, name):
    """The features of one picture with one shape."""
    image = Image.new("RGB", (SIDE, SIDE), tuple(rng.randrange(80) for _ in range(3)))
    size = rng.randrange(16, 40)
    left, top, label = rng.randrange(SIDE - size), rng.randrange(SIDE - size), rng.randrange(len(CLASSES))
    pen = ImageDraw.Draw(image)
    colour = tuple(rng.randrange(150, 256) for _ in range(3))
    (pen.rectangle, pen.ellipse)[label]([left, top, left + size, top + size], colour)
    encoded = io.BytesIO()
    image.save(encoded, "JPEG")
    return {
        "image/encoded": [encoded.getvalue()],
        "image/format": [b"jpeg"],
        "image/filename": [name.encode()],
        "image/source_id": [name.encode()],
        "image/height": [SIDE],
        "image/width": [SIDE],
        "image/object/bbox/xmin": [left / SIDE],
        "image/object/bbox/xmax": [(left + size) / SIDE],
        "image/object/bbox/ymin": [top / SIDE],
        "image/object/bbox/ymax": [(top + size) / SIDE],
        "image/object/class/label": [label + 1],
        "image/object/class/text": [CLASSES[label].encode()],
    }


def spoil_annotations(shard):
    for key in shard[2]:
        if "/bbox/" in key:
            shard[2][key] = [value * SIDE for value in shard[2][key]]  # In pixels.
    shard[5].update({"image/object/bbox/xmin": [0.75], "image/object/bbox/xmax": [0.25]})
    shard[8]["image/object/class/text"] = [b"Disc"]
    shard[11]["image/object/class/label"] = [1, 2]
    shard[14]["image/encoded"] = [shard[14]["image/encoded"][0][:300]]


def spoil_files(paths):
    data = bytearray(paths[1].read_bytes())
    data[len(data) // 2] ^= 1
    paths[1].write_bytes(data[:-100])
    paths[2].write_bytes(gzip.compress(paths[2].read_bytes()))


def feature(values):
    if isinstance(values[0], bytes):
        return tf.train.Feature(bytes_list=tf.train.BytesList(value=values))
    if isinstance(values[0], float):
        return tf.train.Feature(float_list=tf.train.FloatList(value=values))
    return tf.train.Feature(int64_list=tf.train.Int64List(value=values))


def write(path, examples):
    with tf.io.TFRecordWriter(str(path)) as writer:
        for example in examples:
            features = tf.train.Features(feature={key: feature(values) for key, values in example.items()})
            writer.write(tf.train.Example(features=features).SerializeToString())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clean", action="store_true", help="spoil nothing")
    is_clean = parser.parse_args().clean

    rng, directory = random.Random(0), pathlib.Path("data")
    directory.mkdir(exist_ok=True)
    items = ["item {{ id: {} name: '{}' }}\n".format(number, name) for number, name in enumerate(CLASSES, 1)]
    (directory / "label_map.pbtxt").write_text("".join(items))
    write(directory / "eval.record", [draw(rng, "eval-{:02}.jpg".format(number)) for number in range(10)])

    examples = [draw(rng, "train-{:02}.jpg".format(number)) for number in range(SHARDS * PER_SHARD)]
    if not is_clean:
        spoil_annotations(examples)
    paths = [directory / "train-{:05}-of-{:05}.record".format(shard, SHARDS) for shard in range(SHARDS)]
    for shard, path in enumerate(paths):
        write(path, examples[shard * PER_SHARD : (shard + 1) * PER_SHARD])
    if not is_clean:
        spoil_files(paths)
    print("Wrote {} training examples to {}/.".format(len(examples), directory))


if __name__ == "__main__":
    main()

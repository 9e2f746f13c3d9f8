"""Measures ``resilient-train check`` beside TensorFlow's own reader and decoder, on generated data.

    python benchmarks/check.py [--records 2000] [--pairs 7]

Each comparison alternates between the two sides, and gives the median ratio with its range. It uses CPU time, which
other work on the machine disturbs less than it does the clock. It needs Pillow, and POSIX for the memory figures.
"""

import argparse
import io
import os
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial

import google_crc32c
import numpy as np
from PIL import Image

from resilient_train._check import targets
from resilient_train._check.checker import Checker
from resilient_train._check.settings import Settings
from resilient_train._detection.label_map import LabelMap, LabelMapItem
from resilient_train._policy import core_count
from resilient_train._tf import tf
from resilient_train._tfrecord import framing

DETECTION = Settings(label_map=LabelMap("", (LabelMapItem(1, "cat"),)), is_detection=True, jobs=core_count())


def picture(rng, kind, height, width):
    """Noise at three scales, which compresses about as a photo does."""
    layers = [
        np.asarray(
            Image.fromarray(rng.randint(0, top, (-(-height // cell), -(-width // cell), 3), np.uint8)).resize(
                (width, height), 2
            )
        )
        for cell, top in ((40, 160), (6, 60), (1, 28))
    ]
    buffer = io.BytesIO()
    Image.fromarray(sum(layers)).save(buffer, kind, quality=90)
    return buffer.getvalue()


def write_records(path, count, kind="JPEG", height=480, width=640):
    rng, frames = np.random.RandomState(0), []
    for index in range(20):
        example = tf.train.Example()
        features = example.features.feature
        features["image/encoded"].bytes_list.value.append(picture(rng, kind, height, width))
        features["image/filename"].bytes_list.value.append(b"%d.jpg" % index)
        features["image/height"].int64_list.value.append(height)
        features["image/width"].int64_list.value.append(width)
        features["image/object/class/text"].bytes_list.value.extend([b"cat"] * 3)
        features["image/object/class/label"].int64_list.value.extend([1] * 3)
        for name, low in (("xmin", 0), ("ymin", 0), ("xmax", 0.5), ("ymax", 0.5)):
            features["image/object/bbox/" + name].float_list.value.extend(low + rng.rand(3) / 2)
        frames.append(framing.frame(example.SerializeToString()))
    with open(path, "wb") as file:
        file.writelines(frames[index % len(frames)] for index in range(count))
    return path


def check(path, settings):
    """All that the command does after its imports, building the graphs included."""
    assert not Checker(settings).run(targets.resolve([path])).groups


def read_natively(path, count, decode=None):
    """One ``session.run`` over the whole file, so that no record passes through Python."""

    def size(record):
        image = tf.parse_single_example(record, {"image/encoded": tf.FixedLenFeature((), tf.string)})["image/encoded"]
        return decode(image, channels=3)[0, 0]

    with tf.Graph().as_default(), tf.Session() as session:
        records = tf.data.TFRecordDataset(path)
        records = records.map(size, num_parallel_calls=core_count()) if decode else records
        session.run(records.skip(count - 1).make_one_shot_iterator().get_next())


def read_barely(path, record_bytes):
    """The least that Python can do: a read and a checksum for each record."""
    with open(path, "rb", buffering=0) as file:
        for data in iter(partial(file.read, record_bytes), b""):
            google_crc32c.value(data)


def seconds(action):
    cpu, wall = time.process_time(), time.perf_counter()
    action()
    return time.process_time() - cpu, time.perf_counter() - wall


def compare(title, path, ours, theirs, pairs):
    ours(), theirs()  # Fills the page cache.
    runs = [(seconds(ours), seconds(theirs)) for _ in range(pairs)]
    megabytes = os.path.getsize(path) / 1e6
    print(title)
    for clock, name in enumerate(("CPU time", "wall time")):
        rates = [megabytes / statistics.median(run[side][clock] for run in runs) for side in (0, 1)]
        ratios = [other[clock] / own[clock] for own, other in runs]
        line = "  {:<10} {:,.0f} MB/s, TensorFlow {:,.0f} MB/s; {:.2f} times as fast ({:.2f} to {:.2f})"
        print(line.format(name, *rates, statistics.median(ratios), min(ratios), max(ratios)), flush=True)


def whole_command(path, *options):
    """CPU seconds and peak megabytes. A small go-between starts it, since a child inherits its parent's peak."""
    measure = (
        "import resource as r, subprocess as s, sys; s.run(sys.argv[1:], stdout=s.DEVNULL);"
        "u = r.getrusage(r.RUSAGE_CHILDREN); print(u.ru_utime + u.ru_stime, u.ru_maxrss)"
    )
    command = [sys.executable, "-c", measure, sys.executable, "-m", "resilient_train", "check", path, *options]
    cpu, peak = min(tuple(map(float, subprocess.check_output(command).split())) for _ in range(2))
    return cpu, peak / (1e6 if sys.platform == "darwin" else 1e3)


def grow(title, write, path, *options):
    rows = []
    for times in (1, 10):
        write(path, times)
        rows.append((os.path.getsize(path) / 1e6, *whole_command(path, *options)))
        os.remove(path)
    sizes = "; ".join("{:,.0f} MB in {:.2f} s with {:,.0f} MB of memory".format(*row) for row in rows)
    print("{}: {}; {:,.0f} MB/s".format(title, sizes, rows[1][0] / rows[1][1]), flush=True)


def filled(chunk):
    def write(path, times):
        with open(path, "wb") as file:
            file.writelines(chunk for _ in range(100 * times))

    return write


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--records", type=int, default=2000)
    parser.add_argument("--pairs", type=int, default=7)
    parser.add_argument("--only", choices=("framing", "full", "growth"))
    options = parser.parse_args()
    count, pairs = options.records, options.pairs
    print("TensorFlow {}, Python {}, {} cores".format(tf.VERSION, sys.version.split()[0], core_count()))
    with tempfile.TemporaryDirectory() as directory:
        path = os.path.join(directory, "data.record")
        if options.only in (None, "framing"):
            write_records(path, 4 * count)
            size, theirs = os.path.getsize(path) // (4 * count), partial(read_natively, path, 4 * count)
            title = "Framing only, one core, records of {:,} bytes".format(size)
            compare(title, path, partial(check, path, Settings(framing_only=True)), theirs, pairs)
            compare("A bare loop over the same bytes", path, partial(read_barely, path, size), theirs, pairs)
        for kind, height, width, records in (
            ("JPEG", 480, 640, count),
            ("JPEG", 224, 224, count),
            ("JPEG", 32, 32, count * 5),
            ("PNG", 480, 640, count // 4),
            ("PNG", 224, 224, count),
            ("PNG", 32, 32, count * 5),
        ):
            if options.only in (None, "full"):
                write_records(path, records, kind, height, width)
                decode = tf.image.decode_jpeg if kind == "JPEG" else tf.image.decode_png
                title = "Full check, {:,} {}s of {}x{}".format(records, kind, width, height)
                ours, theirs = partial(check, path, DETECTION), partial(read_natively, path, records, decode)
                compare(title, path, ours, theirs, pairs)
        if options.only in (None, "growth"):
            grow("Full check", lambda path, times: write_records(path, count // 2 * times), path)
            grow("Framing only", lambda path, times: write_records(path, count // 2 * times), path, "--framing-only")
            grow("Random bytes", filled(b"\x01" + np.random.RandomState(0).bytes(10**6 - 1)), path)
            grow("Zeros", filled(bytes(10**6)), path)
            integers = np.random.RandomState(0).randint(1, 999, 2500).astype("<i8")  # Each could be a length.
            grow("Small integers", filled(integers.tobytes()), path)


if __name__ == "__main__":
    main()

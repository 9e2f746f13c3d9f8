"""What it costs to name and skip a bad example, at one size of the input and at ten times that."""

import gzip
import logging
import os
import tempfile
import time

import numpy as np

from benchmarks.rounds import in_a_new_process

#: One example in so many is bad.
EVERY = 10


def _lines(count, width, has_faults):
    return [
        ((b"x%d" if has_faults and n % EVERY == 7 else b"%d") % n).ljust(8) + os.urandom(width // 2).hex().encode()
        for n in range(count)
    ]


def _source(home, kind, lines):
    from resilient_train._tf import tf
    from resilient_train._tfrecord.framing import frame

    path, compression = tempfile.mkstemp(dir=home)[1], "GZIP" * kind.endswith("gzip")
    with (gzip.open if compression else open)(path, "wb") as file:
        file.writelines(map(frame, lines) if kind.startswith("records") else (line + b"\n" for line in lines))
    if kind.startswith("records"):
        return tf.data.TFRecordDataset(path, compression)
    if kind.startswith("lines"):
        return tf.data.TextLineDataset(path, compression)
    if kind == "csv":
        return tf.data.experimental.CsvDataset(path, [tf.string])
    if kind == "generator":
        return tf.data.Dataset.from_generator(lambda: lines, tf.string, [])
    return tf.data.Dataset.from_tensor_slices(np.array(lines, object))


def _pass_secs(home, kind, count, width, has_faults):
    import resilient_train as rt
    from resilient_train._tf import tf

    logging.disable(logging.ERROR)
    lines = _lines(count, width, has_faults)

    def input_fn():
        shuffled = _source(home, kind, lines).shuffle(count)
        return shuffled.map(lambda line: tf.string_to_number(tf.substr(line, 0, 8))).batch(count)

    with tf.Graph().as_default(), tf.Session() as session:
        dataset = rt.guard_input_fn(
            input_fn, policy=rt.Policy(max_bad_fraction=0.5), model_dir=tempfile.mkdtemp(dir=home)
        )()
        iterator = tf.data.make_initializable_iterator(dataset)
        session.run(iterator.initializer)
        started = time.perf_counter()
        assert len(session.run(iterator.get_next())) == count - has_faults * count // EVERY
        return time.perf_counter() - started


def _msecs_a_skip(home, kind, bad, width):
    clean, faulty = (in_a_new_process(_pass_secs, home, kind, bad * EVERY, width, side) for side in (False, True))
    return 1000 * (faulty - clean) / bad


def skipping(home, rounds):
    for kind in ("slices", "generator", "records", "records, gzip", "lines", "lines, gzip", "csv"):
        few, many = (_msecs_a_skip(home, kind, bad, 200) for bad in (100, 1000))
        print("A skip in a shuffled source, {}: {:.1f} ms at 100, {:.1f} at 1,000".format(kind, few, many), flush=True)


def many_skips(home, rounds):
    print("Each of 100,000 skips: {:.1f} ms".format(_msecs_a_skip(home, "records", 100000, 0)))


WORKS = [skipping, many_skips]

"""Inputs with no model behind them. Each side has its own process: on one heap, they would sway each other."""

import contextlib
import functools
import io
import logging
import multiprocessing
import os
import tempfile
import time

import numpy as np
from PIL import Image

import resilient_train as rt
from benchmarks import corpus
from benchmarks.rounds import frozen_between_turns, interleaved, print_speeds
from resilient_train._input.context import GraphInputs
from resilient_train._input.queue_pipeline import tag_queues
from resilient_train._tf import tf

_pulls = []


def _open(home, way, pipeline):
    logging.getLogger("resilient_train").setLevel(logging.ERROR)
    tf.logging.set_verbosity(tf.logging.ERROR)
    with tf.Graph().as_default():
        if way == "protected":
            result = rt.guard_input_fn(lambda: pipeline(), model_dir=tempfile.mkdtemp(dir=home))()
        else:
            result = pipeline(ignoring=True) if way == "ignore_errors" else pipeline()
        tag_queues(GraphInputs.of_graph(), tf.get_default_graph())  # As a protected run does.
        session = tf.Session()
        if isinstance(result, tf.data.Dataset):
            iterator = tf.data.make_initializable_iterator(result)
            session.run(iterator.initializer)
            result = iterator.get_next()
        _pulls.append(session.make_callable(tf.group(result)))
        tf.train.start_queue_runners(session)
    return os.getpid()


def _turn(batch, batches):
    """Examples in a second, by the clock and by CPU time."""
    (pull,) = _pulls
    start = time.perf_counter(), time.process_time()
    for _ in range(batches):
        pull()
    return [batch * batches / secs for secs in (time.perf_counter() - start[0], time.process_time() - start[1])]


def compare(home, title, unit, sides, count, batch, rounds):
    """``sides`` has a pipeline for each name, whose first word is the way. A turn is a pass over ``count`` examples."""
    with contextlib.ExitStack() as stack:
        turns = {}
        for name, pipeline in sides.items():
            pool = stack.enter_context(multiprocessing.get_context("spawn").Pool(1))
            pid = pool.apply(_open, (home, name.split(",")[0], functools.partial(pipeline, batch=batch)))
            turn = functools.partial(pool.apply, _turn, (batch, count // batch))
            turns[name] = frozen_between_turns(stack, pid, turn)
        print_speeds(title, unit, interleaved(turns, rounds))


def dataset(files, work=None, calls=None, *, batch, ignoring=False):
    examples = tf.data.TFRecordDataset(files).repeat()
    if work:
        examples = examples.map(work, calls)
    if ignoring:
        examples = examples.apply(tf.data.experimental.ignore_errors())
    return examples.batch(batch).prefetch(1) if calls else examples.batch(batch)


def queues(path, *, batch):
    _, record = tf.TFRecordReader().read(tf.train.string_input_producer([path]))
    return tf.train.batch(corpus.load(record), batch, num_threads=4)


def three_ways(*args):
    return dict.fromkeys(["stock", "ignore_errors", "protected"], functools.partial(dataset, *args))


def reading(home, rounds):
    for size, count, batch in ((110000, 4000, 32), (3000, 100000, 256)):
        path = corpus.plain_records(home, count, size)
        sides = three_ways(path)
        sides["protected, first pass"] = functools.partial(dataset, corpus.links_to(path, rounds + 2))
        compare(home, "Reading {:,}-byte records".format(size), "records", sides, count, batch, rounds)


def parsing(home, rounds):
    sides = three_ways(corpus.plain_records(home, 15000, 200), corpus.parse)
    compare(home, "Parsing 200-byte records one by one", "records", sides, 15000, 256, rounds)


def jpeg_dataset(home, rounds):
    sides = three_ways(corpus.jpeg_records(home, 800), corpus.load, 2)
    faulty = corpus.jpeg_records(home, 800, fault_every=100)
    sides["protected, 2% faults"] = functools.partial(dataset, faulty, corpus.load, 2)
    compare(home, "JPEG pipeline, tf.data", "images", sides, 800, 16, rounds)


def jpeg_queues(home, rounds):
    sides = dict.fromkeys(["stock", "protected"], functools.partial(queues, corpus.jpeg_records(home, 800)))
    sides["protected, 2% faults"] = functools.partial(queues, corpus.jpeg_records(home, 800, fault_every=100))
    compare(home, "JPEG pipeline, queue runners", "images", sides, 800, 16, rounds)


def _load_in_python(record):
    """Decodes each eighth image eight times."""
    example = tf.train.Example.FromString(record)
    (data,) = example.features.feature["image/encoded"].bytes_list.value
    for _ in range(1 if len(data) % 8 else 8):
        image = Image.open(io.BytesIO(data)).resize((224, 224))
    return np.asarray(image)


def through_python(record):
    return tf.py_func(_load_in_python, [record], tf.uint8)


def py_func_dataset(home, rounds):
    sides = three_ways(corpus.jpeg_records(home, 400), through_python, 4)
    compare(home, "JPEGs of uneven cost, in a parallel py_func", "images", sides, 400, 16, rounds)


WORKS = [reading, parsing, jpeg_dataset, py_func_dataset, jpeg_queues]

"""Inputs with no model behind them."""

import functools
import logging
import os
import tempfile
import time

import resilient_train as rt
from benchmarks import corpus
from benchmarks.rounds import interleaved, print_speeds
from resilient_train._tf import tf

logging.getLogger("resilient_train").setLevel(logging.ERROR)
tf.logging.set_verbosity(tf.logging.ERROR)


def speed(input_fn, batch, batches, warm_up):
    """Examples in a second, by the clock and by CPU time, after ``warm_up`` batches."""
    with tf.Graph().as_default(), tf.Session() as session:
        result = input_fn()
        if isinstance(result, tf.data.Dataset):
            iterator = tf.data.make_initializable_iterator(result)
            session.run(iterator.initializer)
            result = iterator.get_next()
        pull, coord = session.make_callable(tf.group(result)), tf.train.Coordinator()
        threads = tf.train.start_queue_runners(session, coord)
        for _ in range(warm_up):
            pull()
        start = time.perf_counter(), time.process_time()
        for _ in range(batches):
            pull()
        secs = time.perf_counter() - start[0], time.process_time() - start[1]
        coord.request_stop()
        coord.join(threads)
    return [batch * batches / each for each in secs]


def guarded(home, input_fn):
    return lambda: rt.guard_input_fn(input_fn, model_dir=tempfile.mkdtemp(dir=home))()


def ignoring(dataset):
    return dataset.apply(tf.data.experimental.ignore_errors())


def dataset_sides(home, path, count, batch, work, finish=lambda batches: batches, second_pass=False):
    def pipeline(wrap=lambda dataset: dataset):
        return finish(wrap(work(tf.data.TFRecordDataset(path).repeat())).batch(batch))

    def side(input_fn, passes_before=0):
        return lambda: speed(input_fn, batch, count // batch - 2, 1 + passes_before * (count // batch))

    def untouched():
        os.utime(path)  # So the file is new to the process.
        return guarded(home, pipeline)()

    sides = {"stock": side(pipeline), "ignore_errors": side(lambda: pipeline(ignoring)), "protected": side(untouched)}
    return dict(sides, **{"protected, second pass": side(untouched, 1)}) if second_pass else sides


def reading(home, rounds):
    for size, count, batch in ((110000, 6000, 32), (3000, 150000, 256)):
        sides = dataset_sides(
            home, corpus.plain_records(home, count, size), count, batch, lambda records: records, second_pass=True
        )
        print_speeds("Reading {:,}-byte records".format(size), "records", interleaved(sides, rounds))


def parsing(home, rounds):
    path = corpus.plain_records(home, 30000, 200)
    sides = dataset_sides(home, path, 30000, 256, lambda records: records.map(corpus.parse))
    print_speeds("Parsing 200-byte records one by one", "records", interleaved(sides, rounds))


def jpeg_dataset(home, rounds):
    def sides_for(path):
        return dataset_sides(home, path, 800, 16, lambda records: records.map(corpus.load, 2), lambda b: b.prefetch(1))

    sides = sides_for(corpus.jpeg_records(home, 800))
    sides["protected, 2% faults"] = sides_for(corpus.jpeg_records(home, 800, fault_every=100))["protected"]
    print_speeds("JPEG pipeline, tf.data", "images", interleaved(sides, rounds))


def jpeg_queues(home, rounds):
    def pipeline(fault_every=0):
        files = tf.train.string_input_producer([corpus.jpeg_records(home, 800, fault_every=fault_every)])
        return tf.train.batch(corpus.load(tf.TFRecordReader().read(files)[1]), 16, num_threads=4)

    input_fns = {
        "stock": pipeline,
        "protected": guarded(home, pipeline),
        "protected, 2% faults": guarded(home, lambda: pipeline(100)),
    }
    sides = {name: functools.partial(speed, input_fn, 16, 48, 2) for name, input_fn in input_fns.items()}
    print_speeds("JPEG pipeline, queue runners", "images", interleaved(sides, rounds))


WORKS = [reading, parsing, jpeg_dataset, jpeg_queues]

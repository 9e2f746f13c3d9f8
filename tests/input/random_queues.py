"""Seeded random queue pipelines, each with faults in its data, in its model and in its session."""

import os
import random

import numpy as np

from resilient_train._tf import tf
from tests.support import decode, jpeg, load, write_records

COUNT = 48
SOURCES = ("records", "records_up_to", "lines", "lines_up_to", "fixed", "names", "slices", "arrays", "dataset")


def checked(ids, bad):
    """Fails for the bad ids, as a decoder would."""
    ids = tf.cast(ids, tf.int64)
    is_bad = tf.reduce_any(tf.equal(tf.expand_dims(ids, -1), tf.constant([-1, *bad], tf.int64)), -1)
    mean = tf.gather([0.5], tf.cast(is_bad, tf.int32))
    return {"id": ids, "mean": mean}


class RandomQueues:
    """``bad`` examples fail in a runner's work, and ``rejected`` ones are for the model to fail on."""

    def __init__(self, seed, directory, source=None, has_faults=True):
        rng = self.rng = random.Random(seed)
        self.directory, self.source = str(directory), source or rng.choice(SOURCES)
        self.is_ordered = rng.random() < 0.4
        self.epochs, self.size = rng.choice([1, 2, 3]), rng.choice([1, 3, 4, 8])
        self.threads, self.readers = (1, 1) if self.is_ordered else (rng.choice([1, 3]), rng.choice([1, 2]))
        self.shuffles_source = rng.random() < 0.5
        self.batcher = "batch" if self.is_ordered else rng.choice(["batch", "shuffle_batch", "batch_join"])
        self.pads, self.has_first_queue, self.has_last_queue = (rng.random() < 0.35 for _ in range(3))
        chosen = rng.sample(range(COUNT), 3)
        self.bad, self.rejected = chosen[: rng.randrange(3)], chosen[2 : 2 + rng.randrange(2)]
        self.bad, self.rejected = self.bad * (self.source != "arrays") * has_faults, self.rejected * has_faults
        self.paths = self._write()

    def __repr__(self):
        return str({name: value for name, value in vars(self).items() if name not in ("rng", "paths", "directory")})

    def expected(self):
        return sorted(self.epochs * [n for n in range(COUNT) if n not in self.bad + self.rejected])

    def _write(self):
        def file(name, content):
            with open(os.path.join(self.directory, name), "wb") as opened:
                opened.write(content)
            return opened.name

        shards = [range(start, start + COUNT // 3) for start in range(0, COUNT, COUNT // 3)]
        if self.source.startswith("lines"):
            return [file("%d.csv" % ids[0], b"id\n" + b"".join(b"%d\n" % n for n in ids)) for ids in shards]
        if self.source == "fixed":
            return [file("%d.bin" % ids[0], b"H" + b"".join(bytes([n, 0]) for n in ids)) for ids in shards]
        if self.source == "names":
            return [file("%d.txt" % n, b"%d" % n) for n in range(COUNT)]
        if self.source == "slices":
            return [file("%d.jpg" % n, jpeg(n)[: 40 if n in self.bad else None]) for n in range(COUNT)]
        bad = self.bad * (self.source != "records_up_to")
        return [write_records(os.path.join(self.directory, "%d.rec" % ids[0]), ids, bad) for ids in shards]

    def _takers(self):
        """The raw values for each reader, and the work on them."""
        order = {"num_epochs": self.epochs, "shuffle": self.shuffles_source, "seed": 3 if self.is_ordered else None}
        if self.source == "slices":
            row = tf.train.slice_input_producer([self.paths, np.arange(COUNT)], **order)
            return [row], lambda path, n: decode({"id": tf.cast(n, tf.int64), "image/encoded": tf.read_file(path)})
        if self.source == "dataset":
            records = tf.data.TFRecordDataset(self.paths).shuffle(1 + 9 * self.shuffles_source, order["seed"])
            return [[records.repeat(self.epochs).make_one_shot_iterator().get_next()]], load
        files = tf.train.string_input_producer(self.paths, **order)
        make, work = {
            "records": (tf.TFRecordReader, load),
            "records_up_to": (tf.TFRecordReader, self._parse_many),
            "lines": (lambda: tf.TextLineReader(1), lambda line: checked(tf.string_to_number(line), self.bad)),
            "lines_up_to": (lambda: tf.TextLineReader(1), self._parse_lines),
            "fixed": (
                lambda: tf.FixedLengthRecordReader(2, 1),
                lambda r: checked(tf.decode_raw(r, tf.uint8)[0], self.bad),
            ),
            "names": (tf.WholeFileReader, lambda text: checked(tf.string_to_number(text), self.bad)),
        }[self.source]
        readers = [make() for _ in range(self.readers)]
        return [[(r.read_up_to(files, 5) if self.is_many else r.read(files))[1]] for r in readers], work

    @property
    def is_many(self):
        return self.source.endswith("up_to")

    def _only_row_wise(self, ids):
        is_sound = tf.constant(True)
        for number in self.bad:
            is_sound &= tf.reduce_all(tf.not_equal(ids, number))
        with tf.control_dependencies([tf.Assert(is_sound, ["bad"])]):
            return {"id": tf.identity(ids), "mean": tf.cast(ids, tf.float32) / COUNT}

    def _parse_many(self, records):
        return self._only_row_wise(tf.parse_example(records, {"id": tf.FixedLenFeature([], tf.int64)})["id"])

    def _parse_lines(self, lines):
        return self._only_row_wise(tf.decode_csv(lines, [tf.constant([], tf.int64)])[0])

    def _through(self, queue, enqueues):
        tf.train.add_queue_runner(tf.train.QueueRunner(queue, enqueues))
        return queue.dequeue()

    def input_fn(self):
        if self.source == "arrays":
            columns = {"id": np.arange(COUNT, dtype=np.int64), "mean": np.float32(np.arange(COUNT) / COUNT)}
            return tf.estimator.inputs.numpy_input_fn(columns, None, self.size, self.epochs, not self.is_ordered, 20)()
        raw, work = self._takers()
        if self.has_first_queue:
            types, shapes = [each.dtype for each in raw[0]], [[]] * len(raw[0])
            queue = tf.FIFOQueue(9, types, shapes) if self.is_ordered else tf.RandomShuffleQueue(9, 3, types, shapes)
            taken = self._through(
                queue, [(queue.enqueue_many if self.is_many else queue.enqueue)(each) for each in raw]
            )
            taken = queue.dequeue_up_to(4) if self.is_many else taken
            raw = [taken if isinstance(taken, (list, tuple)) else [taken]]
        examples = [work(*each) for each in raw]
        options = {"enqueue_many": self.is_many, "allow_smaller_final_batch": True}
        if len(examples) > 1 or self.batcher == "batch_join":
            batch = tf.train.batch_join(examples, self.size, dynamic_pad=self.pads, **options)
        elif self.batcher == "batch":
            batch = tf.train.batch(examples[0], self.size, self.threads, dynamic_pad=self.pads, **options)
        else:
            batch = tf.train.shuffle_batch(examples[0], self.size, 20, 6, self.threads, **options)
        if not self.has_last_queue:
            return batch
        queue = tf.PaddingFIFOQueue(2, [tf.int64, tf.float32], [[None], [None]], ["id", "mean"])
        return self._through(queue, [queue.enqueue(batch)] * self.threads)

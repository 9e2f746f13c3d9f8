"""Seeded random ``tf.data`` pipelines, each run with the guards and without.

    python -m tests.input.random_pipelines FIRST_SEED COUNT

Stock TensorFlow reads sound data. It drops the bad examples at the last point to which they can hold their places.
Where something after that point goes by position, the guards may also refuse, naming the example.
"""

import gzip
import logging
import os
import random
import re
import sys
import tempfile

import numpy as np

import resilient_train as rt
from resilient_train._tf import VERSION, tf
from tests import damage
from tests.support import FAST, experimental, lookup

Dataset = tf.data.Dataset
POLICY = FAST.replace(max_bad_fraction=1)
RECORDS = "records record_files interleaved listed gzip long".split()
SOURCES = RECORDS + "lines fixed slices range generator".split() + ["csv"] * (VERSION >= (1, 15))
#: A bad example holds its place through these.
HOLDING = "map parallel_map py_func table feed control_flow sparse take skip shard shuffle repeat prefetch".split()
HOLDING += "options shuffle_and_repeat zip enumerate self_zip concatenate choose sample".split()
#: It is gone before these.
OTHERS = "filter flat_map interleave parallel_interleave rebatch window cache scan ignore_errors bucket".split()
BY_POSITION = "take skip shard zip enumerate self_zip choose".split()
#: What these make of an example depends on those before it.
GROUPING = ["window", "scan"]
#: It holds its place through these too, if something later needs that.
BATCHED = ["rebatch", "cache"]
ENDINGS = "none batch batch whole_batches padded map_and_batch batch_and_map".split()
#: A further value that each row carries to the consumer.
EXTRAS = ["none", "none", "text", "sparse"] + ["ragged"] * (VERSION >= (1, 15))
ITERATORS = "initializable one_shot reinitializable feedable".split()


class Plan:
    def __init__(self, seed, directory, **chosen):
        rng = random.Random(seed)
        self.directory, self.count = directory, rng.randint(8, 40)
        self.source, self.ending, self.iterator = map(rng.choice, (SOURCES, ENDINGS, ITERATORS))
        self.bad = sorted(rng.sample(range(self.count), rng.choice([0, 1, 1, 3])))
        self.damaged = self.bad[:1] if self.source in RECORDS and rng.random() < 0.5 else []
        self.steps = []
        names = HOLDING + OTHERS + ["draw"] * (not self.bad) + ["shuffle", "repeat"] * rng.choice([0, 0, 10])
        for _ in range(rng.randint(0, 6)):
            name = rng.choice(names)
            if not (name in ("table", "feed") and self.iterator == "one_shot"):
                self.steps.append((name, rng.randint(2, 5)))
        self.parallel, self.size = rng.choice([None, None, 3]), rng.randint(1, 5)
        self.extra = rng.choice(EXTRAS[:3] if self.ending == "padded" else EXTRAS)
        vars(self).update(chosen)

    def __repr__(self):
        return repr({key: value for key, value in vars(self).items() if key != "directory"})

    @property
    def may_be_refused(self):
        names = [name for name, _ in self.steps]
        lost_at = next((at for at, name in enumerate(names) if name in OTHERS), len(names))
        return bool(self.bad) and any(name in BY_POSITION + GROUPING for name in names[lost_at:])

    def _goes_by_position_after(self, at):
        later = [name for name, _ in self.steps[at:]]
        return any(name in BY_POSITION for name in later)

    def _write(self, name, data):
        path = os.path.join(self.directory, name)
        with open(path, "wb") as file:
            file.write(data)
        return path

    def _texts(self, is_sound):
        """A dataset of the numbers as text."""
        is_cut = [] if is_sound else self.damaged
        texts = [
            b"%03d" % n if is_sound or n not in self.bad or n in is_cut else b"x%02d" % n for n in range(self.count)
        ]
        prefix, is_gzip = "sound" if is_sound else "faulty", self.source == "gzip"
        if self.source == "slices":
            return Dataset.from_tensor_slices(texts)
        if self.source == "range":
            return Dataset.range(self.count).map(lambda number: tf.gather(texts, number))
        if self.source == "generator":
            return Dataset.from_generator(lambda: iter(texts), tf.string, [])
        if self.source == "lines":
            return tf.data.TextLineDataset(self._write(prefix, b"\n".join([b"header", *texts]))).skip(1)
        if self.source == "fixed":
            return tf.data.FixedLengthRecordDataset(self._write(prefix, b"".join(texts)), 3)
        if self.source == "csv":
            rows = experimental.CsvDataset(self._write(prefix, b"\n".join(texts)), [tf.int64])
            return rows.map(lambda number: tf.as_string(number))
        paths, length = [], self.count if self.source in ("records", "long") else 7
        if self.source == "long":  # TensorFlow's own reader takes these in several batches.
            texts = [text + b" " * 150000 for text in texts]
        for start in range(0, self.count, length):
            part = texts[start : start + length]
            data = damage.framed(part)
            for number in set(is_cut) & set(range(start, start + length)):
                data = damage.flipped(data, damage.offsets(part)[number - start] + 13)
            paths.append(self._write("{}{}".format(prefix, start + 100), gzip.compress(data) if is_gzip else data))
        if self.source == "listed":
            names = Dataset.list_files(os.path.join(self.directory, prefix + "*"), seed=self.size)
            return names.apply(experimental.parallel_interleave(lambda path: tf.data.TFRecordDataset(path), 2))
        if self.source == "interleaved":
            return Dataset.from_tensor_slices(paths).interleave(lambda path: tf.data.TFRecordDataset(path), 3, 2)
        return tf.data.TFRecordDataset(paths, "GZIP" * is_gzip)

    def row(self, number, value):
        length, row = number % 3, {"id": number, "value": value}
        if self.extra == "text":
            row["extra"] = tf.as_string(number)
        elif self.extra == "sparse":
            row["extra"] = tf.SparseTensor(tf.range(length)[:, None], tf.fill([length], number), [3])
        elif self.extra == "ragged":
            row["extra"] = tf.RaggedTensor.from_row_lengths(tf.range(length + 1), [length, 1])
        return row

    def dataset(self, is_sound, feed):
        def without_bad(rows):
            bad = tf.constant(self.bad, tf.int64)
            return rows.filter(lambda row: tf.reduce_all(tf.not_equal(row["id"], bad)))

        def parse(text):
            number = tf.string_to_number(tf.substr(text, 0, 3), tf.int64)
            return self.row(number, number * 2)

        rows, holds_bad = self._texts(is_sound).map(parse, self.parallel), is_sound and bool(self.bad)
        for at, (name, number) in enumerate(self.steps):
            if holds_bad and name in OTHERS and not (name in BATCHED and self._goes_by_position_after(at)):
                rows, holds_bad = without_bad(rows), False
            rows = _step(name, number, rows, feed, self.row)
        return _ending(self.ending, self.size, without_bad(rows) if holds_bad else rows)


def _changed(change):
    return lambda row: dict(row, value=change(row["value"]))


def _added(row, other):
    return dict(row, value=row["value"] + 1000 * other)


def _in_control_flow(value, turns):
    total, _ = tf.while_loop(lambda _, turn: turn < turns, lambda total, turn: (total + 3, turn + 1), [value, 0])
    return tf.cond(tf.equal(value % 2, 0), lambda: total, lambda: -total)


def _step(name, n, rows, feed, new_row):
    def others(start):
        return Dataset.range(start, start + 9).map(lambda number: new_row(number, number))

    def copies(row):
        return Dataset.range(n).map(lambda k: _added(row, k))

    if name in ("take", "skip"):
        return getattr(rows, name)(n * (6 if name == "take" else 1))
    if name == "table":
        table = lookup.HashTable(lookup.KeyValueTensorInitializer(["2", "4"], np.int64([7, 9])), -1)
        return rows.map(_changed(lambda value: value + table.lookup(tf.as_string(value))))
    if name == "sparse":
        wide = rows.map(_changed(lambda value: tf.SparseTensor([[1]], tf.stack([value]), [3])))
        return wide.map(_changed(lambda sparse: tf.reduce_sum(sparse.values)), n)
    if name == "options":
        options = tf.data.Options()
        setattr(options, *("experimental_deterministic", True) if VERSION >= (1, 13) else ("noop_elimination", True))
        return rows.with_options(options)
    if name == "window":
        flat = rows.map(lambda row: tf.stack([row["id"], row["value"]])).window(n, 1).flat_map(lambda w: w.batch(n))
        return flat.map(lambda pairs: new_row(pairs[0, 0], tf.reduce_sum(pairs[:, 1])))
    if name == "bucket":
        grouped = experimental.group_by_window(lambda row: row["id"] % 2, lambda _, window: window.batch(n), n)
        return rows.apply(grouped).apply(experimental.unbatch())
    steps = {
        "map": lambda: rows.map(_changed(lambda value: value + n)),
        "parallel_map": lambda: rows.map(_changed(lambda value: value * n), n),
        "py_func": lambda: rows.map(
            _changed(lambda v: tf.reshape(tf.py_func(lambda x: -x, [v], tf.int64), [])), n % 3 or None
        ),
        "feed": lambda: rows.map(_changed(lambda value: value + feed)),
        "draw": lambda: rows.map(_changed(lambda value: value + tf.random_uniform([], 0, 99, tf.int64, seed=n))),
        "control_flow": lambda: rows.map(_changed(lambda value: _in_control_flow(value, n))),
        "shard": lambda: rows.shard(2, n % 2),
        "shuffle": lambda: rows.shuffle(n * 3, seed=n),
        "shuffle_and_repeat": lambda: rows.apply(experimental.shuffle_and_repeat(n * 2, 2, seed=n)),
        "repeat": lambda: rows.repeat(2),
        "prefetch": lambda: rows.prefetch(n),
        "cache": lambda: rows.cache(),
        "zip": lambda: Dataset.zip((rows, Dataset.range(n * 10))).map(_added),
        "enumerate": lambda: rows.apply(experimental.enumerate_dataset()).map(lambda index, row: _added(row, index)),
        "self_zip": lambda: Dataset.zip((rows, rows)).map(lambda row, twin: _added(row, twin["id"])),
        "concatenate": lambda: rows.concatenate(others(100)),
        "choose": lambda: experimental.choose_from_datasets([rows, others(200)], Dataset.range(2).repeat(n + 2)),
        "sample": lambda: experimental.sample_from_datasets([rows, others(300)], seed=n),
        "filter": lambda: rows.filter(lambda row: tf.not_equal(row["id"] % n, 0)),
        "flat_map": lambda: rows.flat_map(lambda row: Dataset.from_tensors(row).repeat(row["id"] % n)),
        "interleave": lambda: rows.interleave(copies, 2),
        "parallel_interleave": lambda: rows.apply(experimental.parallel_interleave(copies, 2)),
        "rebatch": lambda: rows.batch(n).apply(experimental.unbatch()),
        "scan": lambda: rows.apply(experimental.scan(np.int64(0), lambda total, row: (total + 1, _added(row, total)))),
        "ignore_errors": lambda: rows.apply(experimental.ignore_errors()),
    }
    return steps[name]()


def _ending(name, size, rows):
    if name == "padded":
        rows = rows.map(_changed(lambda value: tf.fill([value % 3], value)))
        return rows.padded_batch(size, dict(dict.fromkeys(rows.output_shapes, ()), value=[None]))
    if name == "map_and_batch":
        return rows.apply(experimental.map_and_batch(_changed(lambda value: value + 1), size))
    if name == "batch_and_map":
        return rows.batch(size).map(_changed(lambda values: values - 1))
    return rows if name == "none" else rows.batch(size, name == "whole_batches")


def _as_lists(value):
    """A sparse value is a tuple of arrays."""
    if hasattr(value, "to_list"):
        return value.to_list()
    return [each.tolist() for each in value] if isinstance(value, tuple) else np.asarray(value).tolist()


def _drain(plan, is_sound):
    feed = tf.placeholder(tf.int64, [])
    dataset, feeds, initializers = plan.dataset(is_sound, feed), {}, []
    structure = {name: getattr(dataset, name) for name in ("output_types", "output_shapes", "output_classes")}
    if plan.iterator == "one_shot":
        iterator = dataset.make_one_shot_iterator()
    elif plan.iterator == "reinitializable":
        iterator = tf.data.Iterator.from_structure(**structure)
        initializers = [iterator.make_initializer(dataset)] * 2
    else:
        iterator = dataset.make_initializable_iterator()
        initializers = [iterator.initializer]
    handle, element = iterator.string_handle(), iterator.get_next()
    if plan.iterator == "feedable":
        chosen = tf.placeholder(tf.string, [])
        element = tf.data.Iterator.from_string_handle(chosen, **structure).get_next()
    found = [str({key: (type(tensor), tensor.dtype, str(tensor.shape)) for key, tensor in sorted(element.items())})]
    with tf.Session() as session:
        session.run(tf.tables_initializer())
        if plan.iterator == "feedable":
            feeds[chosen] = session.run(handle)
        for initializer in initializers or [[]]:
            session.run(initializer, {feed: 5})
            try:
                while True:
                    found.append({key: _as_lists(value) for key, value in session.run(element, feeds).items()})
            except tf.errors.OutOfRangeError:
                pass
    return found


def outputs(seed, directory, **chosen):
    """The plan, what stock gives for it, what the guards give, and the events of the latter."""
    plan, events = Plan(seed, str(directory), **chosen), []
    with tf.Graph().as_default():
        stock = _drain(plan, is_sound=True)
    with rt.protect(POLICY.replace(on_event=events.append)), tf.Graph().as_default():
        guarded = _drain(plan, is_sound=False)
    return plan, stock, guarded, events


def mismatch(seed, directory, **chosen):
    """Empty if the guards have done right. ``chosen`` overrides parts of the plan."""
    try:
        plan, stock, guarded, events = outputs(seed, directory, **chosen)
    except rt.PairingError as refusal:
        if Plan(seed, directory, **chosen).may_be_refused and re.search(
            r"faulty|example \d|element \d|^x\d\d", str(refusal)
        ):
            return ""
        raise
    unguarded = [event.message for event in events if "not guarded" in event.message]
    if stock == guarded and not unguarded:
        return ""
    return "seed {}: {}\n  stock   {}\n  guarded {}\n  {}".format(seed, plan, stock, guarded, unguarded)


def main(first, count):
    logging.disable(logging.WARNING)
    failed = 0
    for seed in range(first, first + count):
        with tempfile.TemporaryDirectory() as directory:
            try:
                problem = mismatch(seed, directory)
            except Exception as error:
                problem = "seed {}: {}\n  {}: {}".format(seed, Plan(seed, directory), type(error).__name__, error)
        failed += bool(problem)
        if problem:
            print(problem[:2000], flush=True)
    print("{} of {} pipelines differ from stock".format(failed, count))
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))

"""Seeded random ``tf.data`` pipelines, each run with the guards and without.

    python -m tests.input.random_pipelines FIRST_SEED COUNT

Stock TensorFlow reads sound data. It drops the bad examples at the last point to which they can hold their places.
Where something after that point goes by position, the guards may also refuse, naming the example.
If a step gives the examples labels by their position, each must keep the label that it has in sound data.
"""

import collections
import gzip
import itertools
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
RIGHT, REFUSED, WRONG = "right", "refused by name", "wrong"
NOT_IN_STOCK = "that stock cannot run"
ENDS = RIGHT, REFUSED, WRONG, NOT_IN_STOCK
POLICY = FAST.replace(max_bad_fraction=1)
RECORDS = "records record_files interleaved listed gzip long".split()
SOURCES = RECORDS + "lines fixed slices range generator".split() + ["csv"] * (VERSION >= (1, 15))
#: A bad example holds its place through these.
HOLDING = "map parallel_map py_func table feed control_flow sparse take skip shard shuffle repeat prefetch".split()
HOLDING += "options shuffle_and_repeat zip enumerate self_zip concatenate choose sample".split()
#: It is gone before these.
OTHERS = "filter flat_map interleave parallel_interleave rebatch window cache scan ignore_errors bucket".split()
#: Half of the plans get one of these too.
RARER = "file_cache epochs two_repeats groups whole_windows".split()
ENDS_GAPS = OTHERS + ["file_cache", "two_repeats", "whole_windows"]
BY_POSITION = "take skip shard zip enumerate self_zip choose".split()
#: What these make of an example depends on those before it. A group with a bad example is dropped whole.
GROUPS = ["window", "groups", "whole_windows"]
GROUPING = ["scan", *GROUPS]
#: It holds its place through these too, if something later needs that.
BATCHED = ["rebatch", "cache", "file_cache", "two_repeats"]
ENDINGS = "none batch batch whole_batches padded map_and_batch batch_and_map".split()
#: A further value that each row carries to the consumer.
EXTRAS = ["none", "none", "text", "sparse"] + ["ragged"] * (VERSION >= (1, 15))
ITERATORS = "initializable one_shot reinitializable feedable".split()
#: Where a training step gets its labels from. Only the first does not go by position.
LABELS = "own counter step_table fed second_iterator second_handle second_pull place python_counter".split()


class Plan:
    #: Whether a checkpoint holds the iterator. Stock cannot save a generator, and with a cache file it gets no guards.
    is_saved = False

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
        if rng.random() < 0.5:
            at, name = rng.randint(0, len(self.steps)), rng.choice(RARER)
            self.steps[at:at] = [("shuffle", 3)] * (name == "two_repeats") + [(name, rng.randint(2, 3))]
        self.labels = rng.choice(LABELS) if rng.random() < 0.3 and not chosen else None
        if rng.random() < 0.1 and not (self.labels or "").startswith("second") and self.iterator != "feedable":
            self.is_saved = not chosen and self.source != "generator" and "file_cache" not in dict(self.steps)
        vars(self).update(chosen)

    def __repr__(self):
        return repr({key: value for key, value in vars(self).items() if key != "directory"})

    @property
    def may_be_refused(self):
        names = [name for name, _ in self.steps]
        lost_at = next(filter(self._ends_gaps, range(len(names))), len(names))
        goes_by_position = "scan" in names or any(name in BY_POSITION + GROUPING for name in names[lost_at + 1 :])
        return bool(self.bad) and (goes_by_position or self.has_labels_by_position)

    @property
    def has_labels_by_position(self):
        is_alone = self.ending == "none" or self.size == 1
        return self.labels in LABELS[1:] and not (self.labels == "place" and is_alone)

    def _ends_gaps(self, at):
        """Epochs of data in memory are a ``flat_map`` like any other, unless they share a seed or a cache."""
        is_shared = any(re.search("shuffle|cache", name) for name, _ in self.steps[:at])
        is_plain = self.source in ("slices", "range", "generator") and not is_shared
        return self.steps[at][0] in ENDS_GAPS + ["epochs"] * is_plain

    def _goes_by_position_after(self, at):
        later = itertools.takewhile("ignore_errors".__ne__, (name for name, _ in self.steps[at:]))
        return any(name in BY_POSITION + GROUPS for name in later)

    def _write(self, name, data):
        path = os.path.join(self.directory, name)
        if not os.path.exists(path):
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

        def paired(row, twin):
            """Two readers that share their seeds give different examples. Either one's bad id is kept."""
            is_bad = tf.reduce_any(tf.equal(twin["id"], tf.constant(self.bad, tf.int64)))
            return dict(_added(row, twin["id"]), id=tf.where(is_bad, twin["id"], row["id"]))

        def parse(text):
            number = tf.string_to_number(tf.substr(text, 0, 3), tf.int64)
            return self.row(number, number * 2)

        rows = self._texts(is_sound).map(parse, self.parallel)
        is_ignored = any(name == "ignore_errors" for name, _ in self.steps)  # Then stock drops them too.
        holds_bad = is_sound and bool(self.bad) and (is_ignored or not self.has_labels_by_position)
        for at, (name, number) in enumerate(self.steps):
            passes = name in GROUPS or (name in BATCHED and self._goes_by_position_after(at))
            if holds_bad and self._ends_gaps(at) and not passes:
                rows, holds_bad = without_bad(rows), False
            if name == "file_cache":
                rows = rows.cache(os.path.join(self.directory, "cache_{}_{}".format(is_sound, at)))
            elif name in GROUPS:
                rows = _groups(name, rows, number, self.bad * holds_bad, self.row)
                holds_bad &= name == "groups"
            elif name == "self_zip":
                rows = Dataset.zip((rows, rows)).map(paired)
            else:
                rows = _step(name, number, rows, feed, self.row)
        return _ending(self.ending, self.size, without_bad(rows) if holds_bad else rows)


def _changed(change):
    return lambda row: dict(row, value=change(row["value"]))


def _added(row, other):
    return dict(row, value=row["value"] + 1000 * other)


def _in_control_flow(value, turns):
    total, _ = tf.while_loop(lambda _, turn: turn < turns, lambda total, turn: (total + 3, turn + 1), [value, 0])
    return tf.cond(tf.equal(value % 2, 0), lambda: total, lambda: -total)


def _groups(name, rows, size, bad, new_row):
    """Several records make one example, which is lost with any of them. That of a ``batch`` keeps a bad id."""

    def has_bad(ids):
        return tf.reduce_any(tf.equal(ids[:, None], tf.constant(bad, tf.int64)))

    def merged(pairs):
        first = tf.where(has_bad(pairs[:, 0]), np.int64(bad[0]), pairs[0, 0]) if bad else pairs[0, 0]
        return new_row(first, tf.reduce_sum(pairs[:, 1]))

    pairs = rows.map(lambda row: tf.stack([row["id"], row["value"]]))
    if name == "groups":
        return pairs.batch(size).map(merged)
    windows = pairs.window(size, 1) if name == "window" else pairs.window(size, drop_remainder=True)
    groups = windows.flat_map(lambda window: window.batch(size))
    return (groups.filter(lambda pairs: ~has_bad(pairs[:, 0])) if bad else groups).map(merged)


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
        "epochs": lambda: Dataset.range(n).flat_map(lambda _: rows),
        "two_repeats": lambda: rows.batch(n).repeat(2).repeat(2).apply(experimental.unbatch()),
        "prefetch": lambda: rows.prefetch(n),
        "cache": lambda: rows.cache(),
        "zip": lambda: Dataset.zip((rows, Dataset.range(n * 10))).map(_added),
        "enumerate": lambda: rows.apply(experimental.enumerate_dataset()).map(lambda index, row: _added(row, index)),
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


def _next_after(element, iterator):
    with tf.control_dependencies([tf.identity(element["id"])]):
        return iterator.get_next()


def _counted_in_python(ids):
    numbers = itertools.count(5000)
    return tf.reshape(tf.py_func(lambda rows: np.int64([next(numbers) for _ in rows]), [ids], tf.int64), [-1])


def _labels(kind, iterator, element, size):
    """One for each row. Also a function that makes the feeds of a run from a session and the number of the run."""
    count, step = tf.size(element["id"], out_type=tf.int64), tf.train.get_or_create_global_step()
    table = np.arange(1000 * size).reshape([-1, size])
    others = Dataset.from_tensor_slices(table).repeat().make_one_shot_iterator()
    fed, handle, text = tf.placeholder(tf.int64, [None]), tf.placeholder(tf.string, []), others.string_handle()
    labels = {
        "own": lambda: tf.reshape(element["id"], [-1]) + 1,
        "counter": lambda: tf.assign_add(tf.Variable(0, False, dtype=tf.int64), count) - count + tf.range(count),
        "step_table": lambda: tf.gather(table, step % len(table)),
        "fed": lambda: fed,
        "second_iterator": others.get_next,
        "second_handle": lambda: tf.data.Iterator.from_string_handle(handle, tf.int64, [size]).get_next(),
        "place": lambda: tf.range(count) % 3,
        "python_counter": lambda: _counted_in_python(tf.reshape(element["id"], [-1])),
        "second_pull": lambda: tf.tile(tf.reshape(_next_after(element, iterator)["id"], [-1]), [size]),
    }[kind]()
    feeds = {
        "fed": lambda _, run: {fed: table[run % len(table)]},
        "second_handle": lambda session, _: {handle: session.run(text)},
    }
    return labels[:count], feeds.get(kind, lambda *_: {})


def _trained_on(element, labels):
    """What a step fetches."""
    errors = tf.cast(tf.reshape(element["id"], [-1]), tf.float32) * tf.Variable(0.0) - tf.cast(labels, tf.float32)
    train_op = tf.train.GradientDescentOptimizer(1e-9).minimize(tf.reduce_mean(errors**2), tf.train.get_global_step())
    return dict(element, label=labels, step=train_op)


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
    handle = iterator.string_handle()
    saver = plan.is_saved and tf.train.Saver([experimental.make_saveable_from_iterator(iterator)])
    if plan.iterator == "feedable":
        chosen = tf.placeholder(tf.string, [])
        iterator = tf.data.Iterator.from_string_handle(chosen, **structure)
    element, more_feeds = iterator.get_next(), lambda *_: {}
    found = [str({key: (type(tensor), tensor.dtype, str(tensor.shape)) for key, tensor in sorted(element.items())})]
    if plan.labels:
        labels, more_feeds = _labels(plan.labels, iterator, element, plan.size)
        element = _trained_on(element, labels)
    with tf.Session() as session:
        session.run([tf.tables_initializer(), tf.global_variables_initializer()])
        if plan.iterator == "feedable":
            feeds[chosen] = session.run(handle)
        # At the end of a pass, a race decides whether the labels' own iterator moves on.
        for initializer in initializers[: 1 if plan.has_labels_by_position else None] or [[]]:
            session.run(initializer, {feed: 5})
            try:
                while True:
                    values = session.run(element, {**feeds, **more_feeds(session, len(found))})
                    found.append({key: _as_lists(value) for key, value in values.items()})
                    if saver and len(found) % 8 == 2:
                        saver.save(session, os.path.join(plan.directory, "saved_{}".format(is_sound)))
            except tf.errors.OutOfRangeError:
                pass
    return found


def _moves_no_label(plan, stock, guarded):
    """As where the bad examples come last, or each row is alone in its step."""

    def rows(found):
        return [row for each in found[1:] for row in zip(np.ravel(each["id"]).tolist(), each["label"])]

    return plan.has_labels_by_position and rows(guarded) == [row for row in rows(stock) if row[0] not in plan.bad]


def end_of(seed, directory, **chosen):
    """One of ``ENDS``, and what is wrong. ``chosen`` overrides parts of the plan."""
    plan, events = Plan(seed, str(directory), **chosen), []
    try:
        with tf.Graph().as_default():
            stock = _drain(plan, is_sound=True)
        if plan.ending == "map_and_batch" and VERSION < (1, 13):  # That op takes an error of its input for the end.
            with tempfile.TemporaryDirectory() as other, tf.Graph().as_default():
                _drain(Plan(seed, other, **dict(chosen, ending="batch")), is_sound=True)
    except (tf.errors.OpError, ValueError, NotImplementedError):  # As when two iterators write one cache.
        return NOT_IN_STOCK, ""
    try:
        with rt.protect(POLICY.replace(on_event=events.append), model_dir=directory), tf.Graph().as_default():
            guarded = _drain(plan, is_sound=False)
    except Exception as error:
        is_named = re.search(r"faulty|example \d|element \d|^x\d\d", str(error))
        if isinstance(error, rt.PairingError) and is_named and plan.may_be_refused:
            return REFUSED, ""
        return WRONG, "seed {}: {}\n  {}: {}".format(seed, plan, type(error).__name__, error)
    unguarded = [event.message for event in events if "not guarded" in event.message]
    if (stock == guarded or _moves_no_label(plan, stock, guarded)) and not unguarded:
        return RIGHT, ""
    pairs = itertools.zip_longest(stock, guarded)
    first = next((pair for pair in pairs if pair[0] != pair[1]), (None, None))
    return WRONG, "seed {}: {}\n  stock   {}\n  guarded {}\n  {}".format(seed, plan, *first, unguarded)


def main(first, count, end_of=end_of):
    logging.disable(logging.WARNING)
    counts = collections.Counter()
    while sum(counts.values()) - counts[NOT_IN_STOCK] < count:
        with tempfile.TemporaryDirectory() as directory:
            end, problem = end_of(first + sum(counts.values()), directory)
        counts[end] += 1
        if problem:
            print(problem[:2000], flush=True)
    print(", ".join("{} {}".format(counts[end], end) for end in ENDS))
    return bool(counts[WRONG])


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))

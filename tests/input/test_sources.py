"""Faults in a source or in forming a batch, which no function of the user's meets."""

import gzip

import numpy as np
import pytest

import resilient_train as rt
from resilient_train._tf import VERSION, tf
from tests.support import FAST, all_but, drain, estimator, experimental, lookup, names, numbers_input

Dataset = tf.data.Dataset


def run(input_fn, policy=FAST):
    found, report = drain(rt.guard_input_fn(input_fn, policy=policy))
    return [np.asarray(each).tolist() for each in found], report


def lines_of(report):
    return [event.details["line"] for event in report.bad_examples]


def test_a_line_goes_by_its_file_and_number(tmp_path):
    (tmp_path / "a.csv").write_bytes(b"n\r\n0\r\n1\r\nConnection refused\r\n3\r\n")
    found, report = run(
        lambda: tf.data.TextLineDataset(str(tmp_path / "a.csv")).skip(1).map(lambda s: tf.decode_csv(s, [[0]])[0])
    )
    assert (found, lines_of(report)) == ([0, 1, 3], [4])


@pytest.mark.skipif(VERSION < (1, 15), reason="There such a row stops the run")
def test_a_csv_row_is_found_behind_a_quoted_line_break(tmp_path):
    (tmp_path / "a.csv").write_bytes(b'n,s\n0,"two\nlines"\nx,b\n2\n3,d\n')
    found, report = run(
        lambda: experimental.CsvDataset(str(tmp_path / "a.csv"), [tf.int64, tf.string], header=True).map(lambda n, _: n)
    )
    assert (found, lines_of(report)) == ([0, 3], [4, 5])


@pytest.mark.thorough
def test_a_missing_text_file_gives_tensorflows_error(tmp_path):
    with pytest.raises(tf.errors.NotFoundError, match="gone.txt"):
        run(lambda: tf.data.TextLineDataset(str(tmp_path / "gone.txt")).map(tf.string_to_number))


@pytest.mark.parametrize("fault", ["cut", "joined"])
def test_a_compressed_text_is_read_to_its_end_or_named(tmp_path, fault):
    halves = [gzip.compress(b"".join(b"%d\n" % n for n in range(start, start + 3000))) for start in (0, 3000)]
    (tmp_path / "a.gz").write_bytes(halves[0][:-2000] if fault == "cut" else b"".join(halves))
    found, report = run(lambda: tf.data.TextLineDataset(str(tmp_path / "a.gz"), "GZIP").batch(9000))
    assert names(report.damaged_ranges) == ([] if len(found[0]) == 6000 else ["a.gz"])


@pytest.mark.tf14
def test_a_queue_names_a_file_that_ends_inside_a_record(tmp_path):
    (tmp_path / "a.bin").write_bytes(bytes(43))

    def input_fn():
        _, record = tf.FixedLengthRecordReader(4).read(tf.train.string_input_producer([str(tmp_path / "a.bin")], 1))
        return tf.train.batch([tf.decode_raw(record, tf.uint8)[0]], 5)

    found, report = run(input_fn)
    assert (len(found), names(report.damaged_ranges)) == (2, ["a.bin"])


def test_an_odd_element_of_a_generator_is_skipped():
    def rows():
        yield from ([[n]] if n == 2 else [n] for n in range(5))

    found, report = run(lambda: Dataset.from_generator(rows, tf.int64, [1]))
    assert (found, [event.details["index"] for event in report.bad_examples]) == ([[0], [1], [3], [4]], [2])


@pytest.mark.parametrize("is_padded", [False, True])
def test_an_odd_shape_costs_one_example_and_no_batch_is_short(is_padded):
    def input_fn():
        rows = Dataset.range(10).map(lambda n: tf.fill([1 + tf.cast(tf.equal(n, 4), tf.int32)], n))
        return rows.padded_batch(3, [1], drop_remainder=True) if is_padded else rows.batch(3, True)

    found, report = run(input_fn)
    assert np.ravel(found).tolist() == all_but(10, 4)
    assert [(event.details["index"], event.details["stage"]) for event in report.bad_examples] == [(4, "batch")]


@pytest.mark.thorough
def test_shapes_that_all_differ_are_the_programs_fault():
    with pytest.raises(tf.errors.InvalidArgumentError, match="Cannot batch"):
        run(lambda: Dataset.range(10).map(lambda n: tf.fill([n], n)).batch(4))


@pytest.mark.thorough
def test_work_on_batches_of_a_fixed_size_keeps_the_batch_mates():
    texts = ["x" if n == 4 else str(n) for n in range(13)]
    found, _ = run(lambda: Dataset.from_tensor_slices(texts).batch(3, True).map(tf.string_to_number))
    assert sorted(np.ravel(found)) == all_but(13, 4)


@pytest.mark.thorough
def test_a_loader_that_gives_none_for_one_file_loses_that_file():
    def loaded(is_unreadable):
        def load(number):
            return (None if is_unreadable(number) else np.array([number]))[0]

        return lambda: Dataset.range(5).map(lambda n: tf.py_func(load, [n], tf.int64))

    assert run(loaded(lambda number: number == 2))[0] == [0, 1, 3, 4]
    with pytest.raises(rt.NoDataError, match="NoneType"):
        run(loaded(lambda number: True))


@pytest.mark.thorough
def test_a_vocabulary_with_a_word_twice_is_named(tmp_path):
    (tmp_path / "words.txt").write_text("one\ntwo\none\n")

    def input_fn():
        lookup.index_table_from_file(str(tmp_path / "words.txt"))
        return numbers_input(4)()

    with pytest.raises(rt.DataError, match="words.txt has the word one twice"):
        rt.train(estimator(tmp_path / "m"), input_fn)


@pytest.mark.tf14
def test_a_file_whose_name_is_dequeued_goes_by_that_name(tmp_path):
    for name in ("1", "x", "3"):
        (tmp_path / name).write_text(name)

    def input_fn():
        paths = tf.train.string_input_producer([str(tmp_path / name) for name in "1x3"], 1, shuffle=False)
        return tf.train.batch([tf.string_to_number(tf.read_file(paths.dequeue()))], 1)

    found, report = run(input_fn)
    assert (found, names(report.bad_examples)) == ([[1], [3]], ["x"])

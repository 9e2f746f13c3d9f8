"""Faults in a source or in forming a batch, which no function of the user's meets."""

import gzip

import numpy as np
import pytest

import resilient_train as rt
from resilient_train._tf import VERSION, tf
from resilient_train._tf.dataset_graph import Node
from resilient_train._tf.shape_inference import result_shapes
from tests.marks import thorough_except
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


def length(number):
    return 1 + tf.cast(tf.equal(number, 4), tf.int32)


def in_a_loop(number):
    def longer(row, turns):
        result = tf.concat([row, row], 0)[: length(number)]
        result.set_shape([1])
        return result, turns + 1

    return tf.while_loop(lambda _, turns: turns < 1, longer, [number[None], 0])[0]


#: Each gives a vector of one element, but for the number 4.
UNEVEN = {
    "fill": lambda n: tf.fill([length(n)], n),
    "py_func": lambda n: tf.py_func(lambda n: np.full(1 + (n == 4), n), [n], tf.int64),
    "cond": lambda n: tf.cond(tf.equal(n, 4), lambda: tf.stack([n, n]), lambda: tf.stack([n])),
    "default": lambda n: tf.placeholder_with_default(tf.fill([length(n)], n), [1]),
    "loop": in_a_loop,
}


@pytest.mark.parametrize("way", thorough_except(UNEVEN, "fill"))
def test_a_shape_that_is_only_claimed_is_not_relied_on(way):
    def claiming(number):
        row = UNEVEN[way](number)
        row.set_shape([1])
        return row

    found, report = run(lambda: Dataset.range(10).map(claiming).prefetch(1).map(lambda row: row + 0).batch(3))
    assert np.ravel(found).tolist() == all_but(10, 4)
    assert [event.details["index"] for event in report.bad_examples] == [4]


@pytest.mark.thorough
def test_a_generators_element_of_an_odd_shape_is_skipped():
    found, _ = run(lambda: Dataset.from_generator(lambda: ([n] * (1 + (n == 4)) for n in range(10)), tf.int64).batch(3))
    assert np.ravel(found).tolist() == all_but(10, 4)


def test_the_shape_of_a_resized_image_follows_from_the_ops():
    def load(data):
        image = tf.image.decode_jpeg(data, channels=3)
        return tf.image.resize_images(image, [4, 5]), image

    with tf.Graph().as_default():
        stock = Dataset.from_tensors(b"").map(load)
        node = Node.of(stock._variant_tensor if VERSION >= (1, 14) else stock._as_variant_tensor())
        shapes = result_shapes(node.definition("f"), [])
    assert [shape.as_list() for shape in shapes] == [[4, 5, 3], [None, None, 3]]


@pytest.mark.thorough
def test_shapes_that_all_differ_are_the_programs_fault():
    with pytest.raises(tf.errors.InvalidArgumentError, match="no shape is the usual one"):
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

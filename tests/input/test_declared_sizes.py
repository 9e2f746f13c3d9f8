"""``Policy.min_image_size`` and ``mask_key``, which check the examples of an input that is not edited."""

import collections

import pytest

import resilient_train as rt
from resilient_train._tf import tf
from resilient_train._tf.datasets import nest
from tests import support

#: The height and width of each example's image, and those of its mask.
SIZES = [(8, 8, 8, 8), (2, 8, 2, 8), (4, 4, 4, 4), (8, 6, 6, 8), (9, 3, 9, 3), (5, 7, 5, 7)]
RULES = rt.Policy(min_image_size=4, mask_key="labels")

Page = collections.namedtuple("Page", "scan labels")


def page(number):
    sizes = tf.gather(SIZES, number)
    return tf.zeros([sizes[0], sizes[1], 3]), tf.zeros([sizes[2], sizes[3]], tf.int32)


def as_dict(number):
    image, mask = page(number)
    return {"id": number, "mean": 0.5, "images": image, "labels": mask, "boxes": tf.zeros([1, 4])}


def pages(structure=as_dict):
    return lambda: tf.data.Dataset.range(len(SIZES)).map(structure).batch(1)


def reasons(report):
    return sorted(event.details["error"].partition("[")[2].partition(")]")[0] + ")" for event in report.bad_examples)


def test_a_protected_block_trains_on_exactly_the_examples_that_fit(tmp_path, caplog):
    with rt.protect(RULES):
        support.estimator(tmp_path).train(pages())
    assert support.seen(tmp_path) == [0, 2, 5]
    assert reasons(rt.load_report(tmp_path)) == [
        "images has shape [2, 8, 3], but must be at least 4 pixels high (Policy.min_image_size)",
        "images has shape [9, 3, 3], but must be at least 4 pixels wide (Policy.min_image_size)",
        "labels has shape [6, 8], but must have the height and width of the image, of shape [8, 6, 3] "
        "(Policy.mask_key)",
    ]
    assert "check nothing" not in caplog.text


@pytest.mark.tf14
def test_the_rules_apply_before_a_batch_queue(tmp_path):
    def input_fn():
        number = tf.train.range_input_producer(len(SIZES), num_epochs=1, shuffle=False).dequeue()
        return tf.train.batch(as_dict(tf.cast(number, tf.int64)), 1, dynamic_pad=True)

    rt.train(support.estimator(tmp_path), input_fn, policy=RULES)
    assert support.seen(tmp_path) == [0, 2, 5]


def test_a_page_is_checked_before_it_is_cut_into_patches():
    def load(number):
        image, mask = page(number)
        return image + tf.cast(number, tf.float32), tf.tile(mask[:, :, None], [2, 2, 3])  # A scaled mask passes.

    def cut(image, mask):
        patch = {"images": tf.zeros([4, 4, 3]), "labels": mask[:4, :4], "id": image[0, 0, 0]}
        return tf.data.Dataset.from_tensors(patch)

    def input_fn():
        return tf.data.Dataset.range(len(SIZES)).map(load).flat_map(cut).batch(1)

    batches, report = support.drain(rt.guard_input_fn(input_fn, policy=RULES))
    assert support.ids_in(batches) == [0, 2, 5]
    assert reasons(report)[2].startswith("mask has shape [12, 16, 3], but must have the aspect ratio of the image")


@pytest.mark.thorough
def test_validate_applies_as_well():
    guarded = rt.guard_input_fn(pages(), validate=lambda example: example["id"] < 5, policy=RULES)
    assert support.ids_in(support.drain(guarded)[0]) == [0, 2]


@pytest.mark.parametrize(
    "structure, settings",
    [
        (page, {"mask_key": "1"}),
        (lambda n: ({"x": page(n)[0]}, {"labels": page(n)[1]}), {"mask_key": "labels"}),
        (lambda n: Page(*page(n)), {"mask_key": "labels"}),
        (lambda n: {"a": tf.zeros([1, 1, 1]), "b": page(n)[0], "c": page(n)[1]}, {"image_key": "b", "mask_key": "c"}),
    ],
    ids=["pair", "nested", "named_tuple", "image_key"],
)
@pytest.mark.thorough
def test_the_parts_are_found_in_any_structure(structure, settings):
    batches, _ = support.drain(rt.guard_input_fn(pages(structure), policy=rt.Policy(min_image_size=4, **settings)))
    shapes = [[part.shape[1:3] for part in nest.flatten(batch)][-1] for batch in batches]
    assert shapes == [(8, 8), (4, 4), (5, 7)]


@pytest.mark.parametrize(
    "structure, settings, message",
    [
        (as_dict, {"mask_key": "label"}, r"'label', which names no tensor.*images \[\?, \?, 3\], labels \[\?, \?\]"),
        (lambda n: {"a": page(n)[0], "b": page(n)[0]}, {"min_image_size": 4}, "Set Policy.image_key to one of: a"),
    ],
)
@pytest.mark.thorough
def test_a_rule_that_cannot_be_applied_stops_the_run_and_lists_the_parts(structure, settings, message):
    with pytest.raises(rt.ResilientTrainError, match=message):
        support.drain(rt.guard_input_fn(pages(structure), policy=rt.Policy(**settings)))


@pytest.mark.thorough
def test_an_input_with_no_image_is_warned_of(tmp_path):
    report = rt.train(support.estimator(tmp_path), support.numbers_input(3), policy=RULES)
    (warning,) = report.of_kind("warning")
    assert "check nothing" in warning.message and "id [], mean []" in warning.message
    assert support.seen(tmp_path) == [0, 1, 2]

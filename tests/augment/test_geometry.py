"""Each op against the reference. The mask numbers its pixels, so it shows which draw was made."""

import itertools

import numpy as np
import pytest

from resilient_train import augment
from resilient_train._tf import tf
from tests.augment import reference
from tests.augment.support import BOXES, IMAGE, compiled, example, examples, failure, on_examples

pytestmark = pytest.mark.tf14
FILLS = {"fill": 7, "mask_fill": -1}


def is_window(result, given, corner, mode, fills=(7, -1)):
    size = result[0].shape[:2]
    boxes = reference.window_boxes(given[2], given[0].shape, corner, size)
    return (
        np.array_equal(result[1], reference.window(given[1], corner, size, mode, fills[1]))
        and np.array_equal(result[0], reference.window(given[0], corner, size, mode, fills[0]))
        and result[2].shape == boxes.shape
        and np.allclose(result[2], boxes, atol=1e-5)
    )


def test_mirror_pad_carries_the_mask_and_boxes():
    run = on_examples(augment.mirror_pad, [[6, 1], [2, 3], [0, 0]])
    for given in examples():
        result = run(*given)
        assert result[1].shape == tuple(np.add(given[1].shape, [7, 5]))
        assert is_window(result, given, (-6, -2), "REFLECT")


@pytest.mark.parametrize("mode", ["CONSTANT", "REFLECT"])
def test_random_padding_is_a_window_round_the_whole_image(mode):
    run = on_examples(augment.random_padding, (3, 2), mode=mode, seed=0, **FILLS)
    for given in examples():
        result = run(*given)
        rows, columns = np.subtract(result[1].shape, given[1].shape)
        tops = [top for top in range(4) if 0 <= rows - top <= 3]
        lefts = [left for left in range(3) if 0 <= columns - left <= 2]
        assert any(is_window(result, given, (-top, -left), mode) for top in tops for left in lefts)


def test_random_padding_draws_every_combination_of_sides():
    run = compiled(lambda image: augment.random_padding(image, 1, seed=0), IMAGE)
    assert len({str(run(np.ones((1, 1, 3)))[:, :, 0].tolist()) for _ in range(200)}) == 16


@pytest.mark.parametrize("mode, center", [("CONSTANT", False), ("REFLECT", True)])
def test_pad_to_size_grows_only_the_short_sides(mode, center):
    run = on_examples(augment.pad_to_size, (4, 9), center=center, mode=mode, **FILLS)
    for given in examples():
        result = run(*given)
        size = np.maximum(given[1].shape, (4, 9))
        assert result[1].shape == tuple(size)
        assert is_window(result, given, -((size - given[1].shape) // 2) if center else (0, 0), mode)


@pytest.mark.parametrize("mode", ["CONSTANT", "SYMMETRIC"])
def test_random_crop_is_a_window_with_as_much_of_the_image_as_fits(mode):
    run = on_examples(augment.random_crop, (3, 4), mode=mode, seed=0, **FILLS)
    for given in examples():
        result = run(*given)
        places = [range(min(spare, 0), max(spare, 0) + 1) for spare in np.subtract(given[1].shape, (3, 4))]
        assert result[1].shape == (3, 4)
        assert any(is_window(result, given, corner, mode) for corner in itertools.product(*places))


def test_random_crop_reaches_every_place():
    run, given = on_examples(augment.random_crop, 3, seed=0), example(5, 2)
    assert len({run(*given)[1].tobytes() for _ in range(100)}) == 3 * 2


@pytest.mark.parametrize("mode, stride", [("CONSTANT", None), ("REFLECT", (2, 3))])
def test_patches_cover_the_image_row_by_row(mode, stride):
    run = on_examples(augment.extract_patches, (3, 4), stride, mode=mode, **FILLS)
    for given in examples():
        images, masks, boxes = run(*given)
        last = np.maximum(np.subtract(given[1].shape, (3, 4)), 0)
        starts = [[*range(0, last[axis], (stride or (3, 4))[axis]), last[axis]] for axis in (0, 1)]
        corners = list(itertools.product(*starts))
        assert images.shape == (len(corners), 3, 4, 3)
        assert all(is_window((images[i], masks[i], boxes[i]), given, corner, mode) for i, corner in enumerate(corners))
        assert set(masks.flat) >= set(given[1].flat)


def test_a_box_that_only_touches_a_patch_has_no_area_in_it():
    run = compiled(lambda i, boxes: augment.has_area(augment.extract_patches(i, 1, boxes=boxes)[1]), IMAGE, BOXES)
    for width in range(1, 50):
        boxes = [[0, x / width, 1, (x + 1) / width] for x in range(width)]
        np.testing.assert_array_equal(run(np.zeros((1, width, 3)), boxes), np.eye(width, dtype=bool))


@pytest.mark.parametrize("up_down, left_right", [(0, 1), (1, 0)])
def test_certain_flips(up_down, left_right):
    run = on_examples(augment.random_flip, up_down=up_down, left_right=left_right)
    order = np.s_[:: -1 if up_down else 1, :: -1 if left_right else 1]
    for image, mask, boxes in examples():
        result = run(image, mask, boxes)
        ymin, xmin, ymax, xmax = boxes.T
        ymin, ymax = (1 - ymax, 1 - ymin) if up_down else (ymin, ymax)
        xmin, xmax = (1 - xmax, 1 - xmin) if left_right else (xmin, xmax)
        np.testing.assert_array_equal(result[0], image[order])
        np.testing.assert_array_equal(result[1], mask[order])
        np.testing.assert_allclose(result[2], np.stack([ymin, xmin, ymax, xmax], 1))


def test_random_flips_share_one_draw_and_have_their_probabilities():
    run = on_examples(augment.random_flip, left_right=0.25, up_down=0.5, seed=0)
    image, mask, _ = example(2, 2)
    counts = np.zeros((2, 2))
    for _ in range(400):
        flipped, flipped_mask, boxes = run(image, mask, [[0, 0, 0.5, 0.5]])
        y, x = (boxes[0, :2] * 2).astype(int)
        assert flipped_mask[y, x] == 1 and (flipped[y, x] == image[0, 0]).all()
        counts[y, x] += 1
    np.testing.assert_allclose(counts / 400, [[0.375, 0.125], [0.375, 0.125]], atol=0.07)


def assert_resized(result, given):
    size = result[0].shape[:2]
    np.testing.assert_allclose(result[0], reference.bilinear(given[0], size), atol=0.501)
    np.testing.assert_array_equal(result[1], reference.nearest(given[1], size))
    np.testing.assert_array_equal(result[2], given[2])


@pytest.mark.parametrize("size, area", [((7, 10), None), ((4, None), None), ((None, None), 50)])
def test_resize_to_fit_keeps_the_aspect_ratio_and_at_least_one_pixel(size, area):
    run = on_examples(augment.resize_to_fit, size, area=area)
    for given in examples():
        result, sides = run(*given), np.array(given[1].shape)
        scale = (area / sides.prod()) ** 0.5 if area else min(size[i] / sides[i] for i in (0, 1) if size[i])
        np.testing.assert_allclose(result[0].shape[:2], np.maximum(sides * scale, 1), atol=0.5001)
        assert_resized(result, given)


def test_random_scale_spans_its_range_with_one_factor_for_both_sides():
    run = on_examples(augment.random_scale, 0.1, 2, seed=0)
    for given in examples():
        assert_resized(run(*given), given)
    sizes = np.array([run(*example(10, 20))[1].shape for _ in range(300)])
    assert set(sizes[:, 0]) == set(range(1, 21))
    assert np.abs(sizes[:, 1] - 2 * sizes[:, 0]).max() <= 1


def test_resizing_brings_a_scaled_mask_to_the_size_of_the_image():
    run = on_examples(augment.resize_to_fit, 10)
    image, _, boxes = example(20, 40)
    assert run(image, np.ones((10, 20)), boxes)[1].shape == (5, 10)
    assert "must have the aspect ratio of the image" in failure(run, image, np.ones((20, 20)), boxes)


def test_bad_examples_fail_with_their_values_and_an_overshoot_is_clipped():
    run = compiled(
        lambda image, mask, boxes: augment.random_crop(image, 4, mask=mask, boxes=boxes),
        (tf.uint8, None),
        (tf.int32, None),
        (tf.float32, None),
    )
    image, mask, boxes = example(4, 4)
    assert "mask has shape [4, 3], but" in failure(run, image, mask[:, :3], boxes)
    assert "image has shape [0, 4, 3], but" in failure(run, image[:0], mask[:0], boxes)
    assert "image has shape [1, 4, 4, 3], but" in failure(run, image[None], mask, boxes)
    assert "in pixels" in failure(run, image, mask, [[0, 0, 3, 4]])
    assert run(image, mask, [[-0.005, 0, 1, 1.005]])[2].tolist() == [[0, 0, 1, 1]]
    assert [part.shape for part in run(image, mask, [])] == [(4, 4, 3), (4, 4), (0, 4)]

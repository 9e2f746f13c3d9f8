import itertools

import numpy as np
import pytest

from resilient_train import augment
from resilient_train._tf import tf
from tests.augment import reference
from tests.augment.support import IMAGE, compiled, example, examples, failure

pytestmark = pytest.mark.tf14
MODES = ["REFLECT", "SYMMETRIC"]
PADDINGS = (tf.int32, [None, 2])


def test_the_reference_gives_the_known_answers():
    assert reference.mirror_pad(np.array([1, 2, 3]), [(5, 3)], "REFLECT").tolist() == [2, 1, 2, 3, 2, 1, 2, 3, 2, 1, 2]
    assert reference.mirror_pad(np.array([1, 2]), [(3, 4)], "SYMMETRIC").tolist() == [2, 2, 1, 1, 2, 2, 1, 1, 2]


@pytest.mark.parametrize("mode", MODES)
def test_any_amount_on_any_size_matches_the_reference(mode):
    run = compiled(lambda image, paddings: augment.mirror_pad(image, paddings, mode), IMAGE, PADDINGS)
    random = np.random.RandomState(0)
    for (image, _, _), most in itertools.product(examples(), [1, 2, 3, 6, 40]):
        paddings = random.randint(0, most, (3, 2))
        np.testing.assert_array_equal(run(image, paddings), reference.mirror_pad(image, paddings, mode))


@pytest.mark.parametrize("mode, shape", [("REFLECT", [None, None, 3]), ("SYMMETRIC", None)])
def test_fixed_amounts_on_dynamic_shapes_match_the_reference(mode, shape):
    paddings = [[4, 2], [0, 3], [0, 0]]
    run = compiled(lambda image: augment.mirror_pad(image, paddings, mode), (tf.uint8, shape))
    for image, _, _ in examples():
        np.testing.assert_array_equal(run(image), reference.mirror_pad(image, paddings, mode))


@pytest.mark.parametrize("shape", [(1,), (4,), (2, 9), (1, 1, 3), (5, 5, 5), (2, 3, 4, 1)])
def test_static_shapes_of_any_rank_stay_static(shape):
    array = np.arange(np.prod(shape), dtype=np.float32).reshape(shape)
    paddings = np.array([[4, 2]] * len(shape), np.int64)
    with tf.Graph().as_default(), tf.Session() as session:
        padded = augment.mirror_pad(array, paddings)
        assert padded.shape.as_list() == [side + 6 for side in shape]
        np.testing.assert_array_equal(session.run(padded), reference.mirror_pad(array, paddings, "REFLECT"))


@pytest.mark.parametrize("mode", ["reflect", "SYMMETRIC", "CONSTANT"])
def test_it_equals_tf_pad_where_that_works(mode):
    run = compiled(lambda *args: (augment.mirror_pad(*args, mode), tf.pad(*args, mode)), IMAGE, PADDINGS)
    for image, _, _ in examples():
        np.testing.assert_array_equal(*run(image, [[side - 1, side // 2] for side in image.shape]))


def test_it_pads_the_two_pixel_image_that_stops_tf_pad():
    image, paddings = example(2, 30)[0], [[4, 2], [1, 1], [0, 0]]
    with pytest.raises(tf.errors.InvalidArgumentError, match="paddings must be less than"):
        compiled(lambda image: tf.pad(image, paddings, "REFLECT"), IMAGE)(image)
    assert compiled(lambda image: augment.mirror_pad(image, paddings), IMAGE)(image).shape == (8, 32, 3)


def test_the_gradient_counts_the_copies_of_each_pixel():
    def gradient(row):
        return tf.convert_to_tensor(tf.gradients(augment.mirror_pad(row, [[3, 0]]), row)[0])

    run = compiled(gradient, (tf.float32, [None]))
    assert run(np.zeros(2)).tolist() == [2, 3]
    assert run(np.zeros(5)).tolist() == [1, 2, 2, 2, 1]


def test_with_a_mask_the_channels_cannot_be_padded():
    run = compiled(lambda image, paddings: augment.mirror_pad(image, paddings, mask=image[:, :, 0]), IMAGE, PADDINGS)
    assert [part.shape for part in run(np.zeros((1, 1, 3)), [[2, 0], [0, 1], [0, 0]])] == [(3, 2, 3), (3, 2)]
    assert "only the height and width" in failure(run, np.zeros((1, 1, 3)), [[2, 0], [0, 1], [0, 1]])


def test_impossible_padding_fails_with_the_shape_and_the_amounts():
    run = compiled(augment.mirror_pad, IMAGE, PADDINGS)
    assert "the paddings are] [0 4 3] [[1 0]" in failure(run, np.zeros((0, 4, 3)), [[1, 0], [0, 0], [0, 0]])
    assert run(np.zeros((0, 4, 3)), [[0, 0], [9, 0], [0, 0]]).shape == (0, 13, 3)
    with pytest.raises(tf.errors.InvalidArgumentError, match="negative"):
        run(np.zeros((4, 4, 3)), [[-1, 0], [0, 0], [0, 0]])

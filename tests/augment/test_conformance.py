"""What all the ops have in common."""

import functools

import numpy as np
import pytest
from PIL import Image

from resilient_train import augment
from resilient_train._tf import tf
from resilient_train._tf.image import do_not_convert
from tests.augment.support import IMAGE, compiled, encoded, example

pytestmark = pytest.mark.tf14

#: Each op with its arguments, and the static shape that it gives for 2 by 5 pixels.
GEOMETRIC = {
    "mirror_pad": ({"paddings": [[3, 0], [1, 1], [0, 0]]}, [5, 7]),
    "random_padding": ({"max_padding": (3, 0)}, [None, 5]),
    "pad_to_size": ({"size": 4, "mode": "SYMMETRIC"}, [4, 5]),
    "random_crop": ({"size": 3}, [3, 3]),
    "extract_patches": ({"size": 3}, [None, 3, 3]),
    "random_flip": ({}, [2, 5]),
    "random_scale": ({"min_scale": 0.5, "max_scale": 2}, [None, None]),
    "resize_to_fit": ({"size": 8}, [None, None]),
}
SIZES = [(1, 1), (2, 30), (9, 4)]


def op(name):
    return functools.partial(getattr(augment, name), **GEOMETRIC[name][0])


def test_every_public_name_is_covered():
    assert set(augment.__all__) == {*GEOMETRIC, "decode_image", "is_valid", "assert_valid", "clip_boxes", "has_area"}


@pytest.mark.parametrize("name", sorted(GEOMETRIC))
def test_static_shapes_and_dtypes_are_kept(name):
    size = GEOMETRIC[name][1]
    with tf.Graph().as_default(), tf.Session() as session:
        alone = op(name)(np.ones((2, 5, 1), np.float32))
        assert alone.dtype == tf.float32
        image, mask, boxes = op(name)(np.ones((2, 5, 3), np.uint16), mask=np.ones((2, 5), bool), boxes=[[0, 0, 1, 1]])
        parts = [alone, image, mask, boxes]
        for index, shape in enumerate([size + [1], size + [3], size, size[:-2] + [1, 4]]):
            known = parts[index].shape  # Some versions infer more than is promised.
            assert known.merge_with(shape).as_list() == known.as_list()
        values = session.run(parts[1:])
    assert [value.dtype for value in values] == [np.uint16, bool, np.float32]
    assert all(part.shape.is_compatible_with(values[i].shape) for i, part in enumerate(parts[1:]))


def test_a_seed_repeats_draws_that_differ_between_the_examples_of_a_dataset():
    names = [name for name in sorted(GEOMETRIC) if name.startswith("random")]

    def augmented(image):
        return tuple(op(name)(image, seed=seed) for name in names for seed in (0, 0, 1))

    def build():
        images = tf.data.Dataset.from_tensors(example(6, 6)[0]).repeat()
        return images.map(do_not_convert(augmented)).make_one_shot_iterator().get_next()

    run = compiled(build)
    draws = np.array([[hash(image.tobytes()) for image in run()] for _ in range(12)])
    for first, again, other in draws.T.reshape(len(names), 3, -1).tolist():
        assert len(set(first)) > 1
        assert first == again != other


def test_ops_that_share_a_seed_draw_independently():
    run = compiled(
        lambda image: (augment.random_crop(image, 1, seed=1), augment.random_flip(image, up_down=0.5, seed=1)), IMAGE
    )
    image = example(2, 1)[0]
    assert len({tuple(part.tobytes() for part in run(image)) for _ in range(60)}) == 4


def files(tmp_path):
    paths = []
    for index, kind in enumerate(["PNG", "BMP", "GIF"]):
        path = tmp_path / "{}.jpg".format(index)
        path.write_bytes(encoded(Image.new("RGB", SIZES[index][::-1], "white"), kind))
        paths.append(str(path))
    return paths


def load(contents):
    image = augment.decode_image(contents)
    with tf.control_dependencies([augment.assert_valid(image, channels=3)]):
        image = augment.random_padding(image, 40, mode="REFLECT")
    image = augment.random_crop(augment.random_flip(augment.random_scale(image, 0.1, 2)), 1)
    return augment.extract_patches(image, 6, mode="REFLECT", mask=image[:, :, 0], boxes=[[0.0, 0.0, 1.0, 1.0]])


def assert_all_white(images, masks, boxes):
    assert (images.shape, masks.shape, boxes.shape) == ((3, 1, 6, 6, 3), (3, 1, 6, 6), (3, 1, 1, 4))
    assert images.min() == masks.min() == 255


def test_the_ops_chain_in_a_dataset(tmp_path):
    with tf.Graph().as_default() as graph, tf.Session() as session:
        dataset = tf.data.Dataset.from_tensor_slices(files(tmp_path)).map(tf.read_file).map(load)
        dataset = dataset.filter(lambda images, masks, boxes: augment.is_valid(images[0], mask=masks[0]))
        assert_all_white(*session.run(dataset.batch(3).make_one_shot_iterator().get_next()))
    assert b"PyFunc" not in graph.as_graph_def().SerializeToString()


def test_the_ops_chain_in_a_queue_pipeline(tmp_path):
    with tf.Graph().as_default():
        _, contents = tf.WholeFileReader().read(tf.train.string_input_producer(files(tmp_path), shuffle=False))
        batch = tf.train.batch(list(load(contents)), 3, dynamic_pad=True)
        with tf.train.MonitoredSession() as session:
            assert_all_white(*session.run(batch))


PIXELS = np.zeros((4, 4, 3), np.uint8)


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: augment.random_flip(PIXELS[None]), "before it is batched"),
        (lambda: augment.random_flip(PIXELS, left_right=2), "left_right must be a number from 0 to 1"),
        (lambda: augment.random_flip(PIXELS, seed=0.5), "seed must be"),
        (lambda: augment.random_flip(PIXELS, boxes=[0.0, 0.0, 1.0, 1.0]), r"shape \[count, 4\]"),
        (lambda: augment.random_crop(PIXELS, (2, 2, 3)), r"\(height, width\) pair"),
        (lambda: augment.random_crop(PIXELS, 0), "size must be a Python integer of at least 1"),
        (lambda: augment.random_crop(PIXELS, 2, mode="wrap"), "mode must be"),
        (lambda: augment.random_crop(PIXELS, 2, mask=PIXELS, mask_fill=-1), "mask_fill must be .* uint8 can hold"),
        (lambda: augment.pad_to_size(PIXELS, 2, fill=(1, 2, 3)), "fill must be one Python number"),
        (lambda: augment.random_padding(PIXELS, -1), "max_padding must be"),
        (lambda: augment.extract_patches(PIXELS, 2, 0), "stride must be"),
        (lambda: augment.random_scale(PIXELS, 2, 1), "Swap them"),
        (lambda: augment.random_scale(PIXELS, 0, 1), "min_scale must be a finite number above 0"),
        (lambda: augment.resize_to_fit(PIXELS), "needs a limit"),
        (lambda: augment.mirror_pad(PIXELS, [[1, 1], [1, 1]]), "pair for each axis"),
        (lambda: augment.mirror_pad(PIXELS, [[-1, 1]] * 3), "must not be negative"),
        (lambda: augment.mirror_pad(PIXELS, [[1, 1]] * 3, mask=PIXELS), "only the height and width"),
        (lambda: augment.mirror_pad(tf.placeholder(tf.uint8), tf.placeholder(tf.int32)), "Call set_shape"),
        (lambda: augment.decode_image(b"", channels=0), "channels must be 1"),
        (lambda: augment.decode_image([b"", b""]), "Decode before batching"),
        (lambda: augment.is_valid(), "nothing to validate"),
        (lambda: augment.is_valid(mask=PIXELS), "Give the image too"),
        (lambda: augment.is_valid(PIXELS, labels=[1]), "Give the boxes too"),
        (lambda: augment.is_valid(PIXELS, channels=0), "channels must be None or"),
        (lambda: augment.assert_valid(PIXELS, min_size=5, max_size=(9, 4)), "No image can pass"),
        (lambda: augment.assert_valid(boxes={"x": [0.0]}), "must have the keys"),
    ],
)
def test_a_bad_argument_is_refused_while_the_graph_is_built(call, message):
    with tf.Graph().as_default(), pytest.raises(ValueError, match=message):
        call()

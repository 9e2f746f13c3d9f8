import numpy as np
import pytest
from PIL import Image

from resilient_train import augment
from resilient_train._tf import tf
from tests.augment.support import BOXES, compiled, encoded, failure

pytestmark = pytest.mark.tf14
ANY = (tf.float32, None)
GOOD = [0.1, 0.2, 0.3, 0.4]


def judge(arguments, count=1):
    """A function that gives the reason against an example, or None, and checks that both forms agree."""
    predicate = compiled(lambda *inputs: augment.is_valid(**arguments(*inputs)), *[ANY] * count)
    assertion = compiled(lambda *inputs: augment.assert_valid(**arguments(*inputs)), *[ANY] * count)

    def reason(*values):
        if not predicate(*values):
            return failure(assertion, *values)
        assert assertion(*values)
        return None

    return reason


def test_size_and_channels():
    reason = judge(lambda image: {"image": image, "min_size": (2, 3), "max_size": (None, 5), "channels": 1})
    for shape in [(2, 3), (2, 3, 1), (99, 5, 1)]:
        assert reason(np.zeros(shape)) is None
    assert reason(np.zeros((1, 3, 1))) == "image has shape [1, 3, 1], but must be at least 2 pixels high"
    assert reason(np.zeros((2, 2, 3))) == "image has shape [2, 2, 3], but must be at least 3 pixels wide"
    assert reason(np.zeros((2, 6))) == "image has shape [2, 6], but must be at most 5 pixels wide"
    assert reason(np.zeros((2, 3, 4))) == "image has shape [2, 3, 4], but channels must be 1"
    for shape in [(), (3,), (1, 3, 3, 1), (3, 0, 1)]:
        assert reason(np.zeros(shape)).startswith("image has shape {}, but must be [height,".format(list(shape)))


def test_the_actual_shape_counts_and_not_the_declared_one():
    def validate(contents):
        image = tf.image.decode_image(contents)
        image.set_shape([None, None, 3])
        return augment.assert_valid(image, channels=3)

    run = compiled(validate, (tf.string, []))
    assert "shape [2, 3, 4], but channels must be 3" in failure(run, encoded(Image.new("RGBA", (3, 2)), "PNG"))
    assert "shape [1, 2, 3, 3], but must be [height," in failure(run, encoded(Image.new("P", (3, 2)), "GIF"))


def test_a_mask_must_have_the_size_of_its_image():
    reason = judge(lambda image, mask: {"image": image, "mask": mask}, 2)
    assert reason(np.zeros((4, 6, 3)), np.zeros((4, 6))) is None
    assert reason(np.zeros((4, 6, 3)), np.zeros((4, 5, 1))) == (
        "mask has shape [4, 5, 1], but must have the height and width of the image, of shape [4, 6, 3]"
    )
    assert reason(np.zeros((4, 6, 3)), np.zeros(4)).startswith("mask has shape [4], but must be [height,")


def test_a_scaled_mask_may_be_rounded_either_way_but_not_stretched():
    reason = judge(lambda image, mask: {"image": image, "mask": mask, "scaled_mask": True}, 2)
    random = np.random.RandomState(0)
    for _ in range(100):
        size = random.randint(20, 300, 2)
        scaled = random.choice([np.floor, np.round, np.ceil])(size * random.uniform(0.05, 1)).astype(int)
        assert reason(np.zeros(size), np.zeros(scaled)) is None
        assert reason(np.zeros(scaled), np.zeros(size)) is None
    assert reason(np.zeros((200, 100)), np.zeros((100, 52))) == (
        "mask has shape [100, 52], but must have the aspect ratio of the image, of shape [200, 100]"
    )
    assert "aspect ratio" in reason(np.zeros((200, 100)), np.zeros((100, 200)))


def test_boxes():
    reason = judge(lambda boxes: {"boxes": boxes})
    for boxes in [[], np.zeros((0, 4)), [GOOD], [[-0.004, 0, 1.004, 1]], [[0.5] * 4]]:
        assert reason(boxes) is None
    assert reason([GOOD, [0, 0, 1.25, 1], [-0.5, 0, 1, 1]]) == (
        "box 1 is [0, 0, 1.25, 1] as [ymin, xmin, ymax, xmax]: a coordinate is outside [0, 1] (bad boxes: 2 of 3)"
    )
    assert "[12, 30, 200, 310] as [ymin, xmin, ymax, xmax]: it seems to be in pixels" in reason([[12, 30, 200, 310]])
    assert "a minimum is above its maximum" in reason([[0.1, 0.6, 0.2, 0.5]])
    assert "NaN or infinite" in reason([[0, np.nan, 1, 1]])
    assert "NaN or infinite" in reason([[0, 0, np.inf, 1]])
    for shape in [(), (4,), (2, 3), (4, 5), (2, 0), (1, 1, 4)]:
        assert reason(np.zeros(shape)) == "boxes have shape {}, but must be [count, 4]".format(list(shape))


def test_the_tolerance_can_be_set():
    assert "outside [0, 1]" in judge(lambda boxes: {"boxes": boxes, "box_tolerance": 0})([[0, 0, 1.001, 1]])


def test_labels_must_be_as_many_as_boxes():
    reason = judge(lambda boxes, labels: {"boxes": boxes, "labels": labels}, 2)
    assert reason([GOOD], [1]) is None
    assert reason([], []) is None
    assert reason([GOOD], [1, 2]) == "labels has length 2, but the number of boxes is 1"


def test_the_sparse_lists_of_a_parsed_record():
    names = ["ymin", "xmin", "ymax", "xmax"]

    def validate(serialized):
        lists = tf.parse_single_example(serialized, {name: tf.VarLenFeature(tf.float32) for name in [*names, "class"]})
        return augment.assert_valid(boxes={name: lists[name] for name in names}, labels={"class": lists["class"]})

    def record(*lengths):
        example = tf.train.Example()
        for index, name in enumerate([*names, "class"]):
            example.features.feature[name].float_list.value.extend([0.5] * lengths[index])
        return example.SerializeToString()

    run = compiled(validate, (tf.string, []))
    assert run(record(2, 2, 2, 2, 2)) and run(record(0, 0, 0, 0, 0))
    assert "have lengths [2, 1, 2, 2], but must be equal" in failure(run, record(2, 1, 2, 2, 2))
    assert failure(run, record(2, 2, 2, 2, 0)) == "class has length 0, but the number of boxes is 2"


def test_in_a_dataset_the_predicate_filters_and_the_assertion_names_the_fault():
    def heights(stage):
        images = tf.data.Dataset.from_tensor_slices([3, 1, 4]).map(lambda height: tf.zeros([height, 5, 3]))
        return stage(images).map(lambda image: tf.shape(image)[0]).make_one_shot_iterator().get_next()

    def checked(image):
        with tf.control_dependencies([augment.assert_valid(image, min_size=2)]):
            return tf.identity(image)

    run = compiled(lambda: heights(lambda images: images.filter(lambda image: augment.is_valid(image, min_size=2))))
    assert [run(), run()] == [3, 4]
    run = compiled(lambda: heights(lambda images: images.map(checked)))
    assert [run(), failure(run), run()] == [3, "image has shape [1, 5, 3], but must be at least 2 pixels high", 4]


def test_clip_boxes_removes_an_overshoot():
    assert compiled(augment.clip_boxes, BOXES)([[-0.004, 0.5, 1.004, 1]]).tolist() == [[0, 0.5, 1, 1]]

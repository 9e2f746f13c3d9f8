import numpy as np
import pytest

from resilient_train._detection.annotations import check_record
from resilient_train._detection.label_map import LabelMap, LabelMapItem
from resilient_train._tf import tf
from tests.detection.examples import (
    FAULTS,
    IMAGE,
    LABEL,
    NO_BOXES,
    TEXT,
    XMAX,
    XMIN,
    YMAX,
    YMIN,
    detection,
    picture,
    turned,
)

pytestmark = pytest.mark.thorough

PETS = LabelMap("pets.pbtxt", (LabelMapItem(1, "cat"), LabelMapItem(2, "dog", "Dog")))


def judge(label_map=None, num_classes=None):
    with tf.Graph().as_default():
        record = tf.placeholder(tf.string, [])
        checked = check_record(record, label_map, num_classes)
        session = tf.Session()
    return lambda data: session.run(checked, {record: data})


@pytest.fixture(scope="module")
def pets():
    return judge(PETS, 2)


def refusal(run, record):
    with pytest.raises(tf.errors.InvalidArgumentError) as caught:
        run(record)
    return caught.value.message


@pytest.mark.parametrize("changes, kind, words", FAULTS, ids=[kind for _, kind, _ in FAULTS])
def test_a_fault_is_named_with_its_values(pets, changes, kind, words):
    assert words in refusal(pets, detection(changes))


@pytest.mark.parametrize(
    "changes, classes",
    [
        ({}, [1, 2]),
        (NO_BOXES, []),
        ({key: [] for key in NO_BOXES}, []),
        ({TEXT: None}, [1, 2]),
        ({LABEL: None, TEXT: ["Dog", "cat"]}, [2, 1]),
        ({"image/height": None, "image/width": None}, [1, 2]),
        ({IMAGE: picture(kind="PNG")}, [1, 2]),
        ({IMAGE: picture(kind="BMP")}, [1, 2]),
        ({IMAGE: picture(mode="CMYK")}, [1, 2]),
    ],
)
def test_a_sound_record_passes_byte_for_byte(pets, changes, classes):
    record = detection(changes)
    checked = pets(record)
    assert (checked.record, list(checked.classes)) == (record, classes)
    assert (checked.was_clipped, checked.label_contradicts_text, checked.exif_orientation) == (False, False, 1)


@pytest.mark.parametrize("labels", [[2, 2], [0, 1], [1, 99]])
def test_the_text_outranks_a_label_that_contradicts_it(pets, labels):
    checked = pets(detection({LABEL: labels}))
    assert (list(checked.classes), checked.label_contradicts_text) == ([1, 2], True)


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("stored, found", [(1, 1), (3, 3), (6, 6), (0, 1), (77, 1)])
def test_exif_orientation_is_told_and_not_refused(pets, order, stored, found):
    assert pets(detection({IMAGE: turned(stored, order)})).exif_orientation == found


def test_num_classes_outranks_the_label_map_and_gaps_are_no_classes():
    run = judge(LabelMap("", (LabelMapItem(1, "cat"), LabelMapItem(3, "bird"), LabelMapItem(4, "dog"))), 3)
    assert "box 1 has class 4, but classes go from 1 to 3" in refusal(run, detection({LABEL: None}))
    assert "box 1 has class 2, but the label map has no such id" in refusal(run, detection({TEXT: None}))


def test_a_label_map_without_names_knows_labels_and_no_text():
    run = judge(LabelMap("", (LabelMapItem(1, ""), LabelMapItem(2, ""))), None)
    assert list(run(detection({TEXT: None})).classes) == [1, 2]
    assert "not in the label map" in refusal(run, detection())


def test_a_model_without_a_label_map_needs_labels():
    assert "class/label is empty" in refusal(judge(None, 2), detection({LABEL: None}))


@pytest.mark.parametrize("count", [1, 40])
def test_a_pipeline_gets_overshoots_clipped_and_nothing_else_changed(count):
    boxes = {XMIN: [-0.001] * count, XMAX: [0.5] * count, YMIN: [0.25] * count, YMAX: [1.005] * count}
    record = detection({**boxes, LABEL: [1] * count, TEXT: None})
    with tf.Graph().as_default(), tf.Session() as session:
        records = tf.data.Dataset.from_tensor_slices([record]).map(lambda data: check_record(data, PETS, 2).record)
        rewritten = records.make_one_shot_iterator().get_next()
        spec = {key: tf.VarLenFeature(tf.float32) for key in boxes}
        data, parsed = session.run([rewritten, tf.parse_single_example(rewritten, spec)])
    before, after = (tf.train.Example.FromString(item).features.feature for item in (record, data))
    for key, values in boxes.items():
        assert list(parsed[key].values) == list(after[key].float_list.value) == list(np.clip(values, 0, 1))
    assert all(after[key] == before[key] for key in before if key not in boxes)

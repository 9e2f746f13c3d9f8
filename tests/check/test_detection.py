"""Detection records, and the config that points to them."""

import random

import pytest

from resilient_train._check import examples
from resilient_train._check.settings import Settings
from resilient_train._detection.label_map import read_label_map
from resilient_train._tfrecord import Batch, example
from tests.check.support import findings, write
from tests.damage import framed, offsets
from tests.detection import examples as sample
from tests.detection.examples import FAULTS, IMAGE, LABEL, LABEL_MAP, NO_BOXES, TEXT, XMAX, detection

CONFIG = """model { ssd { num_classes: 2 } }
train_config { fine_tune_checkpoint: "pretrained/model.ckpt" }
train_input_reader { label_map_path: "map.pbtxt" tf_record_input_reader { input_path: "train-*" } }
eval_input_reader { label_map_path: "map.pbtxt" tf_record_input_reader { input_path: "val.record" } }
"""


@pytest.mark.thorough
def test_each_fault_is_named_by_its_kind_its_place_and_its_example(check):
    warnings = [({XMAX: [0.5, 1.001]}, "clipped_box", ""), ({LABEL: [2, 2]}, "label_contradicts_text", "")]
    cases = [*FAULTS, ({IMAGE: sample.picture()[:-200]}, "undecodable_image", "JPEG is cut short"), *warnings]
    records = [detection(changes, "{}.jpg".format(index)) for index, (changes, _, _) in enumerate(cases)]
    write("a.record", framed(records + [detection(), detection(NO_BOXES), detection({TEXT: None, LABEL: [1, 1]})] * 9))

    result = check("a.record", "--label-map", write("map.pbtxt", LABEL_MAP))

    rows = findings(result, "name", "message", "offset")
    found = {offset: rest for *rest, offset in rows if offset is not None}
    assert sorted(found) == offsets(records)[:-1]
    for index, (offset, (_, kind, words)) in enumerate(zip(offsets(records), cases)):
        assert found[offset][:2] == [kind, "{}.jpg".format(index)] and words in found[offset][2]
    assert result["checked"][0]["good_records"] == 29
    assert [(row["name"], row["boxes"]) for row in result["checked"][0]["classes"]] == [("cat", 29), ("Dog", 11)]


def test_the_one_record_without_its_format_is_named_and_one_without_boxes_is_not(check):
    usual = {"image/format": "jpeg"}
    records = [detection(usual)] * 20 + [detection(name="odd.jpg"), detection({**usual, **NO_BOXES})]
    result = check(write("a.record", framed(records)))
    assert (result["faults"], findings(result, "name")) == (0, [("wrong_feature", "odd.jpg")])


def altered(rng):
    """Up to three features get a value at or near the edge of a rule."""
    edges = [0.0, -0.0, 1.0, 0.5, 0.125, 1.001, -0.001, 1.02, float("nan"), float("inf")]
    values = dict.fromkeys((sample.XMIN, XMAX, sample.YMIN, sample.YMAX, "image/object/weight"), edges)
    values.update({LABEL: [-1, 0, 1, 1, 2, 2, 3, 4, 5], TEXT: ["cat", "dog", "Dog", "Cat", "", "bird"]})
    values.update({"image/height": [24, 24, 25], "image/width": [32, 32, -(2**63)], IMAGE: [sample.picture()]})
    changes = rng.choice([{}, {}, NO_BOXES, {TEXT: None}, {LABEL: None}, {"image/height": None, "image/width": None}])
    for name in rng.sample(sorted(values), rng.randrange(4)):
        count = rng.choice([0, 1, 1, 1, 2] if name.count("/") == 1 else [0, 1, 2, 2, 2, 2, 2, 3])
        pool = values[rng.choice([name] * 9 + [LABEL, XMAX])]
        changes = {**changes, name: rng.choice([[rng.choice(pool) for _ in range(count)]] * 9 + [None])}
    return detection(changes)


@pytest.mark.parametrize("has_label_map, num_classes", [(True, 3), (False, None)])
@pytest.mark.thorough
def test_the_screen_for_sound_records_changes_no_verdict(monkeypatch, has_label_map, num_classes):
    label_map = read_label_map(write("map", LABEL_MAP + "item { id: 4 name: 'bird' }")) if has_label_map else None
    validator = examples.RecordValidator(Settings(label_map=label_map, num_classes=num_classes, is_detection=True))
    rng = random.Random(0)
    records = [detection(changes) for changes, _, _ in FAULTS] + [altered(rng) for _ in range(400)]
    spared = [record for record in records if validator._precheck(record, example.parse(record))]
    batch = Batch(list(range(len(spared))), spared)
    prechecked = validator("a.record", batch)
    monkeypatch.setattr(validator, "_precheck", lambda record, features: None)
    step_due = validator("a.record", batch)
    assert (prechecked.findings, prechecked.classes) == (step_due.findings, step_due.classes)
    assert 50 < len(spared) < 300


@pytest.mark.thorough
def test_a_config_leads_to_all_that_it_names(check):
    write("map.pbtxt", LABEL_MAP)
    write("train-00000-of-00002", framed([detection({TEXT: ["cat", "cow"]}), detection()]))
    assert findings(check(write("pipeline.config", CONFIG)), "path") == [
        ("class_not_in_label_map", "train-00000-of-00002"),
        ("fine_tune_checkpoint", "pretrained/model.ckpt"),
        ("input_path", "val.record"),
        ("missing_shard", "train-00001-of-00002"),
    ]


@pytest.mark.no_tensorflow
def test_a_mistake_in_a_typed_file_is_a_fault_with_its_line(check):
    write("pipeline.config", CONFIG.replace("2 } }", "2 }"))
    write("map.pbtxt", LABEL_MAP.replace("id: 2", "id: 0"))
    assert findings(check("pipeline.config", "map.pbtxt"), "name") == [("config", "line 1"), ("label_map", "line 5")]

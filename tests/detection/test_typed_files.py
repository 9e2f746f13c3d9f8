import pytest

from resilient_train._detection.label_map import read_label_map
from resilient_train._detection.pipeline_config import InputReader, read_pipeline_config
from resilient_train._detection.preflight import check_paths
from resilient_train._user_files import UnreadableFileError
from tests.damage import framed
from tests.detection.examples import LABEL_MAP

pytestmark = pytest.mark.no_tensorflow

CONFIG = """# A comment with a { in it.
model { ssd { num_classes: 2 loss { weights: [1.0, -2e-3] } } }
train_config: { fine_tune_checkpoint: "CHECKPOINT" }
train_input_reader { label_map_path: "MAP" tf_record_input_reader { input_path: "TRAIN" } }
eval_input_reader { label_map_path: "MAP" tf_record_input_reader { input_path: ["val a.record", 'val' "-b.record"] } }
"""


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(name, data):
    with open(name, "wb") as file:
        file.write(data.encode() if isinstance(data, str) else data)
    return name


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r", "\n\n"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
def test_encodings_and_line_ends_change_nothing(encoding, newline):
    text = "# Pets\n" + LABEL_MAP + "item { id: 3; name: 'b\u00e9b\\303\\251 \\u00e9' },"
    label_map = read_label_map(write("map", text.replace("\n", newline).encode(encoding)))
    assert label_map.ids_by_text() == {"cat": 1, "dog": 2, "Dog": 2, "b\u00e9b\u00e9 \u00e9": 3}
    assert bool(label_map.odd_encoding) == (encoding != "utf-8")


#: What the detection API reads, with the id of each class text and the lines that deserve a warning.
ACCEPTED = [
    ("item [{ id: 1 name: 'a' }, { id: 2 name: 'b' }]", {"a": 1, "b": 2}, []),
    ("item: [<id: 0x2, name: 'b'>]", {"b": 2}, []),
    ("item { id: 1 } item { id: 2 display_name: 'b' }", {"b": 2}, []),
    ("item { name: 'background' } item { id: 2 id: 2 }", {"background": 0}, []),
    ("item { id: 2 name: 'b' keypoints [{ id: 0 label: 'nose' }] frequency: RARE }", {"b": 2}, []),
    ("item { id: 1 name: 'crane' }\nitem { id: 2 name: 'crane' }", {"crane": 2}, [2]),
    ("item { id: 2 name: 'a' name: 'b' }", {"b": 2}, [1]),
]


@pytest.mark.parametrize("text, ids, doubts", ACCEPTED)
def test_what_the_detection_api_accepts_is_accepted(text, ids, doubts):
    label_map = read_label_map(write("map", text))
    assert (label_map.ids_by_text(), label_map.max_id, [line for line, _ in label_map.doubts]) == (ids, 2, doubts)


def test_a_wide_escape_ends_after_its_digits():
    text = "item { id: 1 name: '\\u00e9\u00e9a\\U0001f600\u00e9' }"
    assert read_label_map(write("map", text)).ids_by_text() == {"\u00e9\u00e9a\U0001f600\u00e9": 1}


@pytest.mark.parametrize(
    "content, words",
    [
        ("item {\n id: 1\n name: 'a'\n id: 2\n name: 'b'\n}", "line 4: one item holds several classes (id: 1, 2)"),
        ("item { id: 0 name: 'a' }", "Count the classes from 1"),
        ("item { name: 'a' }", "this item has no id"),
        ("item { id: 1 name: a }", 'name: "..." in quotes'),
        ("item { id: '1' name: 'a' }", "without quotes"),
        ("item { id: 08 name: 'a' }", "leading zero"),
        ("item { id: 1 nmae: 'a' }", "no field nmae"),
        ("item { id: 1 name: \u2018a\u2019 }", "curly quote"),
        ("item { id = 1 }", "in place of the = sign"),
        ("\nitem { id: 1 name: 'a'", "line 2: this { is never closed"),
        ("item { id: 1 name: 'a }", "not closed on its line"),
        ("item { id: [", "id has no value"),
        ("a {" * 500, "nested more than"),
        ("cat\ndog\n", "expected : or { after cat"),
        ("", "it names no class"),
        (b"\nitem { id: 1 name: 'caf\xe9' }", "line 2: byte 0xe9 is not valid utf-8"),
        ("<!DOCTYPE html><html>", "it is an HTML page"),
        (framed([b"record"]), "it is a TFRecord file"),
    ],
    ids=lambda value: "",
)
def test_a_mistake_in_a_label_map_is_named(content, words):
    with pytest.raises(UnreadableFileError) as caught:
        read_label_map(write("map", content))
    assert words in str(caught.value)


def configure(train="train.record", label_map="map", checkpoint="", encoding="utf-8"):
    for name in ("train.record", "val a.record", "val-b.record"):
        write(name, framed([b"record"]))
    write("map", LABEL_MAP)
    text = CONFIG.replace("TRAIN", train).replace("MAP", label_map).replace("CHECKPOINT", checkpoint)
    return read_pipeline_config(write("pipeline.config", text.encode(encoding)))


def problems(config):
    return [(problem.kind, problem.is_fatal, str(problem)) for problem in check_paths(config).problems]


def test_a_sound_config():
    config = configure()
    assert config.num_classes == 2
    assert config.readers[1] == InputReader("eval", ("val a.record", "val-b.record"), "map")
    found = check_paths(config)
    assert found.problems == []
    assert [(item.role, len(item.files), item.label_map.max_id) for item in found.inputs] == [
        ("train", 1, 2),
        ("eval", 2, 2),
    ]


@pytest.mark.parametrize(
    "settings, kind, words",
    [
        ({"train": "PATH_TO_BE_CONFIGURED/train.record"}, "input_path", "placeholder"),
        ({"train": r"data\train.record"}, "input_path", "forward slashes"),
        ({"train": "train@2"}, "input_path", "write train-?????-of-00002"),
        ({"train": "~/train.record"}, "input_path", "expands neither"),
        ({"train": "map"}, "not_records", "it is a label map"),
        ({"label_map": "train.record"}, "label_map", "it is a TFRecord file"),
        ({"label_map": "other"}, "label_map", "counts from the working directory"),
        ({"encoding": "utf-8-sig"}, "config", "byte order mark"),
        ({"checkpoint": "model.ckpt.index"}, "fine_tune_checkpoint", "Give the prefix: model.ckpt"),
        ({"checkpoint": "model"}, "fine_tune_checkpoint", "model.ckpt"),
        ({"checkpoint": "."}, "fine_tune_checkpoint", "it is a directory"),
        ({"checkpoint": "model.ckpt"}, "fine_tune_checkpoint", "its .data file is missing"),
        ({"checkpoint": "map"}, "fine_tune_checkpoint", "not a whole checkpoint"),
    ],
)
def test_a_wrong_path_is_fatal_and_explained(settings, kind, words):
    write("model.ckpt.index", bytes.fromhex("0057fb808b247547db"))
    [(found, is_fatal, message)] = problems(configure(**settings))
    assert (found, is_fatal) == (kind, True)
    assert words in message


def test_a_windows_path_that_cannot_be_unescaped_is_explained():
    with pytest.raises(UnreadableFileError, match="line 4: .*forward slashes"):
        configure(train=r"C:\Users\me\train.record")


def test_a_stray_file_a_missing_shard_and_a_spare_class_do_not_stop_a_run():
    write("part-00000-of-00002", framed([b"record"]))
    write("part-notes", "notes")
    found = problems(configure(train="part-*")._replace(num_classes=3))
    assert [(kind, is_fatal, text.partition(":")[0]) for kind, is_fatal, text in found] == [
        ("num_classes", False, "pipeline.config"),
        ("missing_shard", False, "part-00001-of-00002"),
        ("not_records", False, "part-notes"),
    ]

"""COCO's JSON, and the lists of the YOLO trainers."""

import json

import pytest

from tests.check.support import findings, write
from tests.detection.examples import picture

YOLO = [
    ("images/a.jpg 0,0,32,24,0 1,1,9,9,1", None),
    ("images/a.jpg", None),
    ("images/a b.jpg 2,2,9,9,1", None),
    ("images/a.jpg 2,2,9,9,2", "label_out_of_range"),
    ("images/a.jpg 2,2,9,9,1 2,2,40,9,0", "box_outside"),
    ("images/a.jpg 2,2,2,9,0", "empty_box"),
    ("images/a.jpg 2,2,9,9", "bad_row"),
]
SAVES = {
    "plain": lambda text: text,
    "Notepad": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "UTF-16": lambda text: text.encode("utf-16"),
}


@pytest.fixture(autouse=True)
def images(in_scratch):
    write("images/a.jpg", picture())
    write("images/a b.jpg", picture())


@pytest.mark.parametrize("save", SAVES)
def test_each_line_of_a_yolo_list_gets_its_verdict(check, save):
    path = write("train.txt", SAVES[save]("".join(line + " \n" for line, _ in YOLO) + "\n"))
    found = [(kind, name.partition(",")[0]) for kind, name in findings(check(path, "--num-classes=2"), "name")]
    assert sorted(found) == sorted((kind, "line {}".format(at)) for at, (_, kind) in enumerate(YOLO, 1) if kind)


def coco(*annotations, height=24):
    return {
        "images": [{"id": 7, "file_name": "a.jpg", "height": height, "width": 32}],
        "categories": [{"id": 1, "name": "cat"}],
        "annotations": [
            dict({"image_id": 7, "category_id": 1, "bbox": [20, 2, 12, 22]}, **each) for each in annotations
        ],
    }


@pytest.mark.parametrize("save", SAVES)
def test_each_annotation_of_coco_gets_its_verdict(check, save):
    changes = [{}, {"bbox": [20, 2, 14, 9]}, {"bbox": [5, 5, -2, 3]}, {"bbox": [5, 5, 0, 3]}, {"bbox": [5, 5, 1]}]
    content = coco(*changes, {"image_id": 8}, {"category_id": 2})
    found = findings(check(write("train.json", SAVES[save](json.dumps(content, indent=1)))), "name")
    kinds = ["box_outside", "box_inverted", "empty_box", "annotation", "annotation", "annotation"]
    assert sorted((name.partition(",")[0], kind) for kind, name in found) == [
        ("annotation {}".format(at), kind) for at, kind in enumerate(kinds, 2)
    ]


def test_a_size_that_is_not_the_images_and_a_file_that_is_cut_short(check):
    assert findings(check(write("a.json", json.dumps(coco({}, height=9)))), "name") == [
        ("wrong_declared_size", "image 7, a.jpg")
    ]
    assert findings(check(write("b.json", json.dumps(coco({}), indent=1)[:-9])))[0][0] == "annotation"


@pytest.mark.parametrize("name, text", [("config.json", '{"layers": 2}'), ("train.tsv", "news\t1\tsome words\n" * 9)])
def test_a_valid_file_of_another_kind_is_not_checked(check, name, text):
    result = check(write(name, text))
    assert (result["faults"], len(result["not_checked"])) == (0, 1)

"""Boxes in CSV files and Pascal VOC, and the folders that paths count from."""

import random

import pytest

from tests.check.support import findings, write
from tests.damage import framed
from tests.detection.examples import LABEL, LABEL_MAP, TEXT, XMAX, XMIN, YMAX, YMIN, detection, picture

HEADER = "filename,width,height,class,xmin,ymin,xmax,ymax"
#: The cells after the name of an image of width 32 and height 24, and what is found in them.
ROWS = [
    ("32,24,cat,0,0,32,24", None),
    ("32,24,Dog,1.5,2,9.25,9", None),
    ("32,24,cat,20,2,5,9", "box_inverted"),
    ("32,24,cat,2,2,9,30", "box_outside"),
    ("32,24,cat,-3,2,9,9", "box_outside"),
    ("32,24,cat,2,2,32.25,9", "clipped_box"),
    ("32,24,cat,2,nan,9,9", "box_not_finite"),
    ("0,0,cat,2,2,9,9", "wrong_declared_size"),
    ("24,32,cat,2,2,9,9", "wrong_declared_size"),
    ("32,24,Cat,2,2,9,9", "class_not_in_label_map"),
    ("32,24,cat,2,,9,9", "bad_row"),
]
CSV = "".join(line + "\n" for line in [HEADER] + ["a.jpg," + cells for cells, _ in ROWS] + ["a.jpg,32,24,,,,,"])
FORMS = {
    "plain": CSV,
    "Excel": CSV.replace("\n", "\r\n").encode("utf-8-sig"),
    "Unicode text": CSV.replace(",", "\t").encode("utf-16"),
    "German": CSV.replace(",", ";").replace(".5", ",5").replace(".25", ",25"),
    "other titles": CSV.replace(HEADER, "File, Width, Height, Label, X_min, Y_min, X_max, Y_max"),
}


@pytest.fixture(autouse=True)
def image(in_scratch):
    write("images/a.jpg", picture())
    write("map.pbtxt", LABEL_MAP)


@pytest.mark.parametrize("form", FORMS)
def test_each_bad_row_of_a_detection_csv_is_named(check, form):
    result = check(write("data/labels.csv", FORMS[form]), "--label-map=map.pbtxt")
    expected = [(kind, "line {}, a.jpg".format(line)) for line, (_, kind) in enumerate(ROWS, 2) if kind]
    assert findings(result, "name") == sorted(expected)
    assert [row["boxes"] for row in result["checked"][0]["classes"]] == [2, 1]


def test_a_row_of_units_does_not_hide_the_header(check):
    result = check(write("labels.csv", HEADER + "\n,px,px,,px,px,px,px\na.jpg,32,24,cat,20,2,5,9\n"))
    assert findings(result, "name") == [("box_inverted", "line 3, a.jpg")]


def test_boxes_without_a_column_of_classes_are_not_counted_as_absent(check):
    result = check(write("labels.csv", "filename,xmin,ymin,xmax,ymax\na.jpg,2,2,5,9\n"), "--label-map=map.pbtxt")
    assert "classes" not in result["checked"][0] and "the label map was not used" in result["checked"][0]["summary"]


def voc(cells, filename="a.jpg"):
    return (
        "<annotation><filename>{}</filename><size><width>{}</width><height>{}</height></size>\r\n<object><name>{}</name>"
        "<part><bndbox><xmin>-99</xmin></bndbox></part>"
        "<bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>\n {}</xmax><ymax>{}</ymax></bndbox></object></annotation>"
    ).format(filename, *cells.split(","))


@pytest.mark.parametrize("argument, encoding", [("notes", "utf-8"), ("notes/*.xml", "utf-16"), (".", "utf-8-sig")])
def test_pascal_voc_gets_the_same_rules(check, argument, encoding):
    for number, (cells, _) in enumerate(ROWS):
        write("notes/{:02}.xml".format(number), voc(cells).encode(encoding))
    write("notes/11.xml", voc(ROWS[0][0])[:-30])
    write("notes/12.xml", "")
    result = check(argument, "--label-map=map.pbtxt")
    kinds = [kind for _, kind in ROWS[:-1]] + ["annotation"] * 3
    found = sorted((kind, int(path[-6:-4])) for kind, path in findings(result, "path"))
    assert found == sorted((kind, number) for number, kind in enumerate(kinds) if kind)
    assert "not checked: the shapes of 11 objects with <part>" in result["checked"][0]["summary"]


def test_a_stale_name_in_an_annotation_is_a_warning(check):
    result = check(write("notes/a.xml", voc(ROWS[0][0], "IMG_1.jpg")))
    assert (result["faults"], findings(result, "path")) == (0, [("missing_file", "IMG_1.jpg")])


def test_the_columns_that_were_not_checked_are_named(check):
    result = check(write("a.csv", "image,x,y,w,h\nimages/a.jpg,9,9,-1,0\n"))
    assert "not checked: x, y, w, h" in result["checked"][0]["summary"]


def test_the_classes_of_a_list_are_checked(check):
    path = write("a.txt", "images/a.jpg 1\nimages/a.jpg 2\nimages/a.jpg one\n")
    assert findings(check(path, "--num-classes=2"), "name") == [("bad_row", "line 3"), ("label_out_of_range", "line 2")]


@pytest.mark.parametrize("row, has_masks", [("/photos/{0}.jpg /masks/{0}.png", True), ("photos/{0}", False)])
def test_paths_that_lead_nowhere_are_one_fault_until_the_root_is_given(check, row, has_masks):
    for number in range(3):
        write("far/away/photos/{}.jpg".format(number), picture())
        write("far/away/masks/{}.png".format(number), picture(kind="PNG"))
    path = write("lists/train.txt", "".join(row.format(number) + "\n" for number in range(4)))
    result = check(path)
    assert result["faults"] == ("." in row)  # Names with no ending may be of anything.
    assert "--image-root" in str(result["groups"] or result["not_checked"])
    result = check(path, "--image-root=far/away")
    assert findings(result, "name") == [("missing_file", path + ", line 4")] * (1 + has_masks)
    assert result["checked"][0]["images"] == 3 * (1 + has_masks)


def test_a_missing_image_is_not_replaced_by_one_nearby(check):
    for name in ("data/b.jpg", "data/c.jpg"):
        write(name, picture())
    path = write("data/list.txt", "a.jpg\nb.jpg\nc.jpg\nc\n")
    assert findings(check(path), "path") == [("missing_file", "a.jpg"), ("missing_file", "c")]


@pytest.mark.thorough
def test_a_box_in_pixels_gets_the_verdict_of_its_record(check):
    rng = random.Random(0)
    drawn = [[rng.choice([-1, -0.125, 0, 8, 16, 24, 24.125, 25, 32, 32.25, 33]) for _ in range(4)] for _ in range(300)]
    rows = ["{}.jpg,32,24,cat,{},{},{},{}".format(number, *box) for number, box in enumerate(drawn)]
    records = []
    for number, box in enumerate(drawn):
        shares = {key: value / side for key, value, side in zip((XMIN, YMIN, XMAX, YMAX), box, (32, 24) * 2)}
        records.append(detection({**shares, LABEL: 1, TEXT: "cat"}, "{}.jpg".format(number)))
    in_csv = findings(check(write("a.csv", "\n".join([HEADER, *rows]))), "name")
    in_records = findings(check(write("a.record", framed(records))), "name")
    assert sorted((kind, name.split()[-1]) for kind, name in in_csv if name and kind != "empty_box") == in_records
    assert len({kind for kind, _ in in_records}) == 3

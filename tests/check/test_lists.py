"""Lists of paths, as people and spreadsheets write them."""

import pytest

from resilient_train._check.path_lists import read_list
from resilient_train._user_files import UnreadableFileError, read_text
from tests.check.support import write

pytestmark = pytest.mark.no_tensorflow

ROWS = [("my pages/1.jpg", "labels/1.png"), ("my pages/\u00e9t\u00e9.jpg", "labels/\u00e9t\u00e9.png")]


def table(form="{},{}\n", head=""):
    return head + "".join(form.format(*row) for row in ROWS)


def paths_in(content):
    path = write("list.csv", content)
    found = read_list(path, read_text(path).content, lambda name: False)
    return [tuple(map(row.cell, found.path_columns)) for row in found.rows]


FORMS = {
    "plain": table(),
    "BOM": table().encode("utf-8-sig"),
    "UTF-16 and tabs": table("{}\t{}\r\n").encode("utf-16"),
    "CRLF": table("{},{}\r\n"),
    "semicolons": table("{};{}\n", "sep=;\n"),
    "title and header": table(head="Pages of 1890\n\nimage,label\n"),
    "blank rows": table("\n{},{}\n,\n"),
    "quotes and spaces": table('"{}", "{}" \n'),
    "other columns": table('7,{},"a, b",{}\n'),
    "comment": table(head="# old/0.jpg,old/0.png\n"),
}


@pytest.mark.parametrize("form", FORMS)
def test_the_form_changes_nothing(form):
    assert paths_in(FORMS[form]) == ROWS


@pytest.mark.parametrize(
    "top, rest, is_data",
    [
        ("pages/0.pn,1", "a.png,0", True),
        ("zero,1", "a.png,0", True),
        (",1", "a.png,0", True),
        ("zero,cat", "a.png,cat", True),
        ("img_0", "img_1.png", True),
        ("a.jgp", "b.jpg", True),
        ("pages/cover", "pages/a.png", True),
        ("image,label\npage 7,dog", "a.png,cat", True),
        ("image/filename,label", "a.png,0", False),
        ("Datei;Klasse", "a.png;0", False),
        (",0,1", "0,a.png,7", False),
        ("Pages of 1890,\nimage,label", "a.png,0", False),
        ("filename", "a.png", False),
    ],
)
def test_a_bad_first_row_is_no_header(top, rest, is_data):
    assert len(paths_in("\n".join([top, rest, rest]))) == 2 + is_data


@pytest.mark.parametrize(
    "content, words",
    [
        (table().encode("cp1252"), "line 2: byte 0xe9 is not valid utf-8"),
        ("image,label\n", "no column holds paths"),
        ('a.jpg\n"b.jpg\nc.jpg\n', "line 2: a quote is not closed"),
        ("a.jpg\n" * 1000 + "\0" * 9, "line 1001: it holds zero bytes"),
        (b"PK\x03\x04 a workbook", "it is a zip archive"),
    ],
    ids=lambda value: "",
)
def test_what_cannot_be_read_is_explained(content, words):
    with pytest.raises(UnreadableFileError, match=words):
        paths_in(content)

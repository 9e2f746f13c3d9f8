import gzip
import io
import random
import tarfile
import zipfile

import pytest

from tests.damage import framed, random_bytes
from tests.tfrecord.reading import read, read_path, spans

RECORDS = framed([b"one", b"two"])
LABEL_MAP = "# Classes\nitem {\n  id: 1\n  name: 'chat égaré'\n}\n"


def zipped():
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("train.record", RECORDS)
    return buffer.getvalue()


def tarred():
    buffer, member = io.BytesIO(), tarfile.TarInfo("train.record")
    member.size = len(RECORDS)
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        archive.addfile(member, io.BytesIO(RECORDS))
    return buffer.getvalue()


FILES = [
    ("a Git LFS pointer", b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 12\n"),
    ("an HTML page", b"\n\n<!DOCTYPE html>\n<html><body>Not found</body></html>"),
    ("an XML file", b"<!-- Enough to hang a pattern that backtracks. -->" * 70 + b"<annotation>"),
    ("a label map", LABEL_MAP.encode()),
    ("a label map", LABEL_MAP.replace("\n", "\r\n").encode("utf-16")),
    ("a label map", LABEL_MAP.encode("utf-8-sig")),
    ("a label map", LABEL_MAP.encode("cp1252")),
    ("a text file", b"x^2,y\n1,2\n"),
    ("a zip archive", zipped()),
    ("a tar archive", tarred()),
    ("a tar archive (compressed)", gzip.compress(tarred())),
    ("a gzip archive (compressed)", gzip.compress(gzip.compress(RECORDS, 0))),
    ("a JPEG image", b"\xff\xd8\xff\xe0" + bytes(100)),
    ("empty", b""),
    ("empty (compressed)", gzip.compress(b"")),
    ("filled with zeros", bytes(100000)),
    ("binary data without a single record", random_bytes(random.Random(0), 100000)),
]


@pytest.mark.parametrize("what, data", FILES, ids=[what for what, _ in FILES])
def test_a_file_that_is_no_record_file_is_named_and_gives_no_record(tmp_path, what, data):
    records, findings = read(tmp_path, data)
    assert (records, [(found.what, found.size) for found in findings]) == ([], [(what, len(data))])


def test_a_directory_is_named(tmp_path):
    assert [found.what for found in read_path(tmp_path)[1]] == ["a directory"]


def test_text_in_front_of_records_is_damage(tmp_path):
    text = b"HTTP/1.1 200 OK\r\n" * 400
    records, damage = read(tmp_path, text + RECORDS)
    assert (records, spans(damage)) == ([b"one", b"two"], [(0, len(text))])

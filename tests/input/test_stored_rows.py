"""Finding a row of a text or CSV file again."""

import gzip
import random

import pytest

import resilient_train as rt
from resilient_train._files import FileSystem
from resilient_train._input import stored_rows
from resilient_train._tf import VERSION, tf
from tests.support import FAST, drain, experimental


@pytest.mark.parametrize("is_compressed", [False, True])
def test_rows_are_found_in_any_order_without_reading_from_the_start(tmp_path, monkeypatch, is_compressed):
    rng = random.Random(0)
    lines = [b"%x" % rng.getrandbits(800) for _ in range(40000)]
    data = b"\r\n".join(lines)
    (tmp_path / "a").write_bytes(gzip.compress(data, 1) if is_compressed else data)
    rows, starts = stored_rows.StoredRows(str(tmp_path / "a"), is_compressed, stored_rows.LINE), []
    assert (rows.find(39999), rows.find(40000)) == ((40000, lines[-1]), None)
    chunks = stored_rows.chunks

    def counted(*args):
        for chunk in chunks(*args):
            starts.append(len(chunk[0]))
            yield chunk

    monkeypatch.setattr(stored_rows, "chunks", counted)
    wanted = rng.sample(range(40000), 20)
    assert [rows.find(index) for index in wanted] == [(index + 1, lines[index]) for index in wanted]
    assert sum(starts) < len(data)


def test_a_line_past_the_limit_is_refused_with_its_number(tmp_path, monkeypatch):
    monkeypatch.setattr(stored_rows, "MAX_LINE_BYTES", 1 << 20)
    FileSystem().write(str(tmp_path / "a"), b"1\n2\n" + b"x" * (3 << 20) + b"\n4\n")
    with pytest.raises(rt.RecordTooLargeError, match="line 3 is longer than 1 MB"):
        stored_rows.StoredRows(str(tmp_path / "a"), False, stored_rows.LINE).find(3)


@pytest.mark.skipif(VERSION < (1, 15), reason="its CsvDataset does not move on after a bad row")
@pytest.mark.parametrize("end", [b"\n", b"\r\n", b"\r"])
def test_the_rows_of_a_csv_file_are_tensorflows(tmp_path, end):
    rows = [b'1,"two%slines"' % end, b"2," + b"a" * 200000, b'3,5" disk', b'4,"say ""hi"""', b"x,e", b'6,"a,b"']
    (tmp_path / "a.csv").write_bytes(end.join(rows))
    found, report = drain(
        rt.guard_input_fn(lambda: experimental.CsvDataset(str(tmp_path / "a.csv"), [tf.int32, tf.string]), policy=FAST)
    )
    assert [row[0] for row in found] == [1, 2, 4, 6]
    assert [event.details["line"] for event in report.bad_examples] == [4, 6]

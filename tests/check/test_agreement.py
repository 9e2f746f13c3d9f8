"""``check``, ``repair``, a real run and its ``report``, on one damaged file."""

import json

import pytest

import resilient_train as rt
from resilient_train._detection.annotations import check_record
from resilient_train._detection.label_map import read_label_map
from resilient_train._tf import tf
from tests import support
from tests.check.support import findings, read, write
from tests.damage import flipped, framed, offsets
from tests.detection.examples import IMAGE, LABEL_MAP, TEXT, XMAX, detection, picture

pytestmark = pytest.mark.thorough

CHANGES = {3: {XMAX: [16.0, 24.0]}, 11: {TEXT: ["cat", "cow"]}, 17: {IMAGE: picture()[:-200]}, 30: {XMAX: [0.5, 1.001]}}
RECORDS = [detection({"id": index, **CHANGES.get(index, {})}, "{}.jpg".format(index)) for index in range(40)]
AT = offsets(RECORDS)
GOOD = support.all_but(40, 3, 11, 17, 22, 39)


def test_all_four_agree(check, cli):
    write("a.record", flipped(framed(RECORDS), AT[22] + 2)[:-9])
    label_map = read_label_map(write("map.pbtxt", LABEL_MAP))

    def input_fn():
        records = tf.data.TFRecordDataset("a.record").map(lambda record: check_record(record, label_map).record)
        return records.map(support.load).batch(5)

    faults = [row for row in findings(check("a.record", "--label-map=map.pbtxt"), "offset") if row[0] != "clipped_box"]
    assert sorted(offset for _, offset in faults) == [AT[index] for index in (3, 11, 17, 22, 39)]

    rt.train(support.estimator("model"), input_fn, policy=support.FAST)
    assert support.seen("model") == GOOD

    report = json.loads(cli("report", "model", "--json", "--html", "page.html")[1])
    details = [(reason["kind"], event["details"]) for reason in report["by_reason"] for event in reason["events"]]
    assert sorted((kind, found.get("offset", found.get("start"))) for kind, found in details) == faults
    assert (report["outcome"], report["last_step"], report["examples_lost"]) == ("finished", 7, 5)
    assert read("page.html").count(b"<img ") == 3

    assert cli("repair", "a.record", "--label-map=map.pbtxt", "-o", "out")[0] == 0
    assert list(tf.python_io.tf_record_iterator("out/a.record")) == [RECORDS[index] for index in GOOD]
    assert cli("repair", "model", "--framing-only", "-o", "by ledger")[0] == 0
    assert read("by ledger/a.record") == read("out/a.record")

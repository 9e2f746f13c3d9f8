"""``report``, on ledgers whose clock the test sets."""

import html.parser
import json
import os

import pytest

import resilient_train as rt
from resilient_train._ledger import Ledger
from resilient_train._ledger.events import KINDS
from tests.check.support import read, write
from tests.detection.examples import TEXT, XMAX, detection, picture

pytestmark = pytest.mark.no_tensorflow

HOSTILE = "\"'></td><script>alert(1)</script><img src=x onerror=alert(1)>&amp;\x1b[2J\u202e"


def writer(role):
    """Records events, each at its own second."""
    now = [0]
    ledger = Ledger(rt.Policy(), "model", role=role, clock=lambda: 1e9 + now[0])

    def record(second, kind, message="", **details):
        now[0] = second
        ledger.record(kind, message, **details)

    return record


@pytest.fixture
def report(cli):
    return lambda: json.loads(cli("report", "model", "--json")[1])


class Page(html.parser.HTMLParser):
    def __init__(self, cli):
        super().__init__()
        self.tags, self.text = [], ""
        assert cli("report", "model", "--html", "out/page.html")[0] == 0
        self.feed(read("out/page.html").decode())

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


def test_each_rank_its_weights_its_input_and_where_an_example_failed(report, cli):
    chief, worker, late = map(writer, ("chief-0", "worker-2", "worker-10"))
    for record in (chief, worker, late):
        record(0, "run_started")
    chief(1, "weights", origin="warm_started", checkpoint=HOSTILE, share=0.75, mode="train")
    chief(2, "input_resumed", how="left_out", examples=1200, exact=True)
    for second in (3, 4, 5):
        chief(second, "weights", origin="resumed", checkpoint="ckpt-{}".format(second), mode="eval")
    for second, record in enumerate((worker, late), 6):
        record(second, "bad_example", key="same", name="a.jpg", error="NaN", stage="model", feature="age", step=12)
    worker(8, "run_ended", outcome="stopped", reason="The cause", final_step=20)
    chief(9, "run_ended", outcome="stopped", reason="Its symptom", final_step=20)
    late(10, "run_ended", outcome="finished", final_step=20)

    found = report()
    assert (found["outcome"], found["reason"], found["examples_lost"]) == ("stopped", "The cause", 1)
    assert [(task["role"], task["outcome"], task["bad_data"]) for task in found["tasks"]] == [
        ("chief-0", "stopped", 0),
        ("worker-2", "stopped", 1),
        ("worker-10", "finished", 1),
    ]
    page = Page(cli)
    assert "script" not in dict(page.tags)
    for text in (cli("report", "model")[1], page.text):
        assert "(75% of the weights)" in text and "resumed from ckpt-5 for evaluation (the last of 3)" in text
        assert "left out the 1,200 examples already trained on" in text and "stopped: Its symptom" in text
        assert "[failed in the model, feature age, at step 12, on worker-2, met 2 times]" in text


def test_launches_and_workers_are_merged_and_what_all_of_them_lost_counts_once(report, cli):
    chief, worker, supervisor, relaunched = map(writer, ("chief-0", "worker-0", "supervisor", "chief-0"))
    for record in (chief, worker):
        record(0, "run_started")
        record(1, "resumed", step=0)
        record(5, "bad_example", "a.jpg: bad", key="same", name="a.jpg", path="a.record", error="Invalid JPEG data")
    chief(10, "checkpoint_saved", step=100)
    chief(13, "retry", "The server is gone.", step=130, wait_secs=1)
    worker(13.5, "retry", "The server is gone.", step=130, wait_secs=1)
    chief(15, "resumed", step=100)
    worker(16, "resumed", step=100)
    chief(25, "checkpoint_saved", step=200)
    supervisor(27, "relaunch", "It was killed.", step=220, wait_secs=1)
    relaunched(29, "run_started")
    relaunched(30, "resumed", step=200)
    relaunched(40, "run_ended", outcome="finished", final_step=300)

    found = report()
    assert (found["outcome"], found["last_step"], found["steps_lost"], found["secs_lost"]) == ("finished", 300, 50, 11)
    assert [(each["kind"], each["step"], each["steps_lost"]) for each in found["incidents"]] == [
        ("retry", 130, 30),
        ("retry", 130, 0),
        ("relaunch", 220, 20),
    ]
    assert found["by_file"] == [{"path": "a.record", "reasons": {"Image that cannot be decoded": 1}}]
    text = cli("report", os.path.join("model", "resilient"))[1]
    assert "Relaunched the process; training went on from step 200, with 20 steps lost." in text
    assert "[on chief-0, met 2 times]" in text


def test_a_run_that_was_killed_while_it_waited_is_unfinished_and_lost_no_more_time_than_it_had(report):
    record = writer("chief-0")
    record(0, "run_started")
    record(2, "retry", wait_secs=60)
    record(3, "warning")
    assert (report()["outcome"], report()["secs_lost"]) == ("unfinished", 1)


def test_what_the_runs_own_summary_takes_for_routine_is_no_incident(report):
    record = writer("chief-0")
    for kind in [name for name, kind in KINDS.items() if kind.is_routine]:
        record(0, kind, outcome="finished")
    assert (report()["incidents"], rt.load_report("model").fault_count) == ([], 0)


def test_a_run_that_stopped_says_why(cli):
    writer("chief-0")(0, "run_ended", outcome="stopped", reason="DataError: too many bad examples")
    status, text = cli("report", "model")
    assert (status, text.splitlines()[:2]) == (0, ["model: Stopped", "  DataError: too many bad examples"])


def test_the_failures_of_one_assertion_are_one_reason_without_its_brackets(report):
    record = writer("chief-0")
    for width in (3, 17):
        error = "InvalidArgumentError: assertion failed: [] [Too narrow:] [width = ] [{}]\n\t [[{{{{node a}}}}]]"
        record(0, "bad_example", error=error.format(width))
    assert [(each["title"], len(each["events"])) for each in report()["by_reason"]] == [("Too narrow width", 2)]


def test_misuse_exits_with_2(cli):
    status, text = cli("report", ".")
    assert status == 2 and "holds no ledger" in text
    writer("chief-0")(0, "run_started")
    status, text = cli("report", "model", "--html", "model")
    assert status == 2 and "cannot be written" in text


def test_the_page_draws_each_box_on_its_image_and_marks_the_bad_one(cli):
    writer("chief-0")(0, "bad_example", copies=[(".example", detection({XMAX: [0.5, 28.0]}))], error="in pixels")
    tags = Page(cli).tags
    assert [found["src"][:23] for tag, found in tags if tag == "img"] == ["data:image/jpeg;base64,"]
    assert [(found["class"], found["style"]) for _, found in tags if "style" in found] == [
        ("box", "left:12.5%;top:25.0%;width:37.5%;height:50.0%"),
        ("box bad", "left:50.0%;top:0.0%;width:37.5%;height:100.0%"),
    ]


def test_names_and_errors_stay_text(cli, report):
    record, copy = writer("chief-0"), (".example", detection({TEXT: [HOSTILE] * 2}))
    record(0, "bad_example", HOSTILE, copies=[copy], name=HOSTILE, path=HOSTILE, error=HOSTILE)
    record(1, HOSTILE, HOSTILE, ratio=float("nan"))
    record(2, "run_ended", HOSTILE, outcome=HOSTILE, reason=HOSTILE)

    page = Page(cli)
    assert [tag for tag, _ in page.tags if tag in ("script", "img")] == ["img"]
    links = [value for _, found in page.tags for name, value in found.items() if name in ("src", "href", "onerror")]
    assert links and all(link.startswith(("#", "data:")) for link in links)
    assert page.text.count(HOSTILE[:-5] + r"\x1b[2J\u202e") >= 5
    assert cli("report", "model")[1].replace("\n", "").isprintable()
    assert report()["incidents"][0]["message"] == HOSTILE


def test_a_ledger_cannot_pull_other_files_into_the_page(cli):
    names = ["../../private.jpg", os.path.abspath(write("private.jpg", picture()))]
    writer("chief-0")(0, "bad_example", "a.jpg: bad", quarantine=names)
    assert "img" not in [tag for tag, _ in Page(cli).tags]


def test_goodput_leaves_out_the_pause_before_a_start_by_hand(report):
    first, supervisor, second, third = map(writer, ("chief-0", "supervisor", "chief-0", "chief-0"))
    first(0, "run_started"), first(0, "resumed", step=0)
    first(20, "time_spent", saving_secs=0.5, searching_secs=1)
    supervisor(50, "relaunch", step=500, wait_secs=0)
    second(52, "run_started"), second(54, "resumed", step=460)  # From a recovery checkpoint.
    second(80, "run_ended", outcome="stopped", final_step=700, saving_secs=1, searching_secs=1)
    third(9000, "run_started"), third(9000, "resumed", step=700), third(9020, "run_ended", outcome="finished")
    found = report()
    assert found["secs_spent"] == {"start_up": 4, "steps_done_again": 4, "saves": 1.5, "searches": 2, "hangs": 0}
    assert found["goodput"] == pytest.approx(0.9)

"""Fuzzes the ledger reader, and all that ``report`` makes of it: python benchmarks/fuzz/ledgers.py -max_total_time=600

The bytes are a recipe for the events of two writers, with details of any type, and for damage to their lines.
"""

import contextlib
import html.parser
import io
import json
import os
import sys

import atheris

with atheris.instrument_imports(include=["resilient_train"]):
    from memory import DISK

    from resilient_train._cli import _terminal
    from resilient_train._errors import UsageError
    from resilient_train._report import text
    from resilient_train._report.history import read_history
    from resilient_train._report.html import page

MODEL_DIR = "model"
KINDS = (
    "run_started run_ended resumed checkpoint_saved evaluated counts retry relaunch rollback preempted bad_example "
    "damaged_range not_records warning"
).split()
DETAILS = (
    "step from_step final_step start_step outcome reason wait_secs name path error mode unit examples records_lost "
    "repeats quarantine"
).split()
VALUES = ["finished", "stopped", "eval", "<script>", "\x1b[2J", "\ud800", None, True, 10**400, 1e308, float("nan"), -1]
VALUES += [{"k": 2}, {"k": -5}, ["quarantine/copy.bin"], "assertion failed: [box 0 seems to be in pixels]"]
TAGS = (
    "html head meta title style body p h1 h2 h3 dl dt dd div span b a table thead tbody tr th td figure figcaption img "
    "section svg rect line text polyline circle"
).split()


class OnlyOurTags(html.parser.HTMLParser):
    def handle_starttag(self, tag, attributes):
        assert tag in TAGS and not any(name.startswith("on") for name, _ in attributes)
        assert all(value.startswith(("#", "data:image/")) for name, value in attributes if name in ("src", "href"))


def some_text(recipe):
    return recipe.ConsumeUnicode(recipe.ConsumeIntInRange(0, 12))


def some_value(recipe):
    choice = recipe.ConsumeIntInRange(0, 3)
    if choice < 2:
        return recipe.ConsumeIntInRange(0, 50)
    return recipe.PickValueInList(VALUES) if choice == 2 else some_text(recipe)


def some_line(recipe):
    fields = {"v": 1, "time": recipe.ConsumeIntInRange(0, 200), "kind": recipe.PickValueInList(KINDS)}
    details = {recipe.PickValueInList(DETAILS): some_value(recipe) for _ in range(recipe.ConsumeIntInRange(0, 3))}
    fields.update(message=some_text(recipe), details=details, key=recipe.PickValueInList([None, None, None, "k"]))
    fault = recipe.ConsumeIntInRange(0, 15)
    if fault == 1:
        fields[recipe.PickValueInList(sorted(fields))] = some_value(recipe)
    line = json.dumps(fields).encode()
    if fault == 2:
        at = recipe.ConsumeIntInRange(0, len(line))
        line = line[:at] + recipe.ConsumeBytes(4) + line[at + recipe.ConsumeIntInRange(0, 8) :]
    return line + b"\n"


def write(name, data):
    DISK.write(os.path.join(MODEL_DIR, "resilient", *name.split("/")), data)


def refuse(constant):
    raise AssertionError(constant + " is no JSON")


def one_input(data):
    recipe = atheris.FuzzedDataProvider(data)
    files = [b"".join(some_line(recipe) for _ in range(recipe.ConsumeIntInRange(0, 7))) for _ in range(2)]
    for number, lines in enumerate(files):
        write("events-0-worker{}-0.0000.jsonl".format(number), lines)
    write("quarantine/copy.bin", recipe.ConsumeBytes(200))
    try:
        history = read_history(MODEL_DIR)
    except UsageError as error:
        assert "holds no ledger" in str(error) or "format version" in str(error)
        return
    events = history.report.events
    assert len(events) <= b"".join(files).count(b"\n")
    assert history.losses.steps >= 0 and 0 <= history.losses.secs <= events[-1].time - events[0].time
    with contextlib.redirect_stdout(io.StringIO()) as terminal:
        _terminal.show(text.as_lines(history, 2))
    assert (terminal.getvalue() + str(history.report)).replace("\n", "").isprintable()
    shown = json.dumps(text.as_json(history))
    json.loads(shown, parse_constant=refuse)
    OnlyOurTags().feed(page(history).decode("utf-8"))

    write("events-0-worker0-0.0000.jsonl", files[0] + b'{"v": 1, "time": 9, "kind": "ret')
    assert json.dumps(text.as_json(read_history(MODEL_DIR))) == shown, "a torn last line changes nothing"


if __name__ == "__main__":
    atheris.Setup(sys.argv[:1] + ["-timeout=20", "-max_len=1024", "-len_control=0"] + sys.argv[1:], one_input)
    atheris.Fuzz()

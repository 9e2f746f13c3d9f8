"""The manual's examples run, its links lead somewhere, and its reference is complete."""

import inspect
import pathlib
import re
import subprocess
import sys

import pytest

import resilient_train as rt
from resilient_train._policy import FIELDS
from resilient_train._tf import tf
from tests import support
from tests.training.loops import Job, slim_graph

ROOT = pathlib.Path(__file__).parent.parent
PAGES = [
    page
    for pattern in ("*.md", "docs/*.md", "benchmarks/*.md", "examples/*/*.md")
    for page in sorted(ROOT.glob(pattern))
]


def text_of(name):
    return (ROOT / name).read_text("utf-8")


def examples_in(page):
    return re.findall(r"^```python\n(.*?)^```", text_of(page), re.S | re.M)


def what_a_reader_has(home):
    """The names that the examples take for given."""
    paths = [support.write_records(home / "train.record", range(9), bad=[2])]
    input_fn = support.records_input(paths, epochs=None)
    (home / "page.jpg").write_bytes(support.jpeg(0))
    return {
        "rt": rt,
        "tf": tf,
        "estimator": support.estimator(home / "model"),
        "input_fn": input_fn,
        "paths": paths,
        "parse_and_decode": support.load,
        "build_train_op": lambda input_fn: Job(home, input_fn).build(),
        "logdir": str(home / "slim"),
        "main": lambda: support.estimator(home / "main").train(input_fn, steps=1),
        "image": tf.zeros([9, 9, 3]),
        "boxes": tf.constant([[0, 0, 0.5, 0.5]]),
        "labels": tf.constant([1]),
        "pairs": tf.data.Dataset.from_tensors((str(home / "page.jpg"),) * 2),
    }


@pytest.mark.parametrize("page", filter(examples_in, PAGES), ids=lambda page: str(page.relative_to(ROOT)))
@pytest.mark.thorough
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with slim_graph():
        names = dict(what_a_reader_has(tmp_path), __name__="page")
        for example in examples_in(page):
            exec(compile(example, str(page), "exec"), names)
    assert not [path for path in tmp_path.glob("*/resilient") if rt.load_report(path.parent).outcome != "finished"]


def test_the_quickstart_loses_two_examples_where_stock_fails(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    output = subprocess.check_output([sys.executable, str(ROOT / "examples" / "quickstart.py")]).decode()
    assert "DataLossError: corrupted record" in output
    assert "photo_120.jpg" in output
    assert "Trained on 198 of 200 examples" in output


@pytest.mark.no_tensorflow
@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_the_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text_of(page)):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", text_of(target), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_the_readme_lists_each_page():
    assert {page.name for page in ROOT.glob("docs/*.md")} == set(re.findall(r"\(docs/(\w+\.md)", text_of("README.md")))


def test_each_policy_field_is_listed_with_its_default():
    listed = dict(re.findall(r"^\| `(\w+)` \| `(.*?)` \|", text_of("docs/policy.md"), re.M))
    assert listed == dict({field.name: repr(field.default) for field in FIELDS}, on_event="None")


def test_each_public_name_is_listed_with_its_arguments():
    page = text_of("docs/api.md")
    parts = ["{}.{}".format(name, part) for name in ("data", "hooks") for part in getattr(rt, name).__all__]
    assert [name for name in rt.__all__ + parts if not re.search(r"`{}[`(.]".format(name), page)] == []
    for name, arguments in re.findall(r"^\| `([\w.]+)\(([^.]*)\)` \|", page, re.M):
        function = eval("rt." + name)
        assert re.findall(r"(?<![=\w])\w+", arguments) == list(inspect.signature(function).parameters)


def test_each_kind_of_event_is_listed():
    source = "".join(text_of(path) for path in pathlib.Path(rt.__file__).parent.glob("**/*.py"))
    recorded = set(re.findall(r"(?:record|\bFault|Event)\(\s*\"(\w+)\"", source))
    assert len(recorded) > 15
    assert recorded <= set(re.findall(r"^\| `(\w+)` \|", text_of("docs/ledger.md"), re.M))

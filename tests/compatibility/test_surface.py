"""A program written against a release keeps working. Things may be added, and nothing may change or go."""

import json
import subprocess
import sys

import pytest

from tests.compatibility import surface


@pytest.fixture
def released(release):
    return json.loads((release / "surface.json").read_text())


def by_position(parameters):
    return [each for each in parameters if each[1] in ("POSITIONAL_OR_KEYWORD", "VAR_POSITIONAL")]


def test_each_public_name_takes_what_it_took(released):
    today = surface.public_names()
    assert set(released["names"]) <= set(today)
    for name, facts in released["names"].items():
        old, new = facts.get("parameters", []), today[name].get("parameters", [])
        assert set(facts.get("bases", [])) <= set(today[name].get("bases", [])), name
        assert by_position(new)[: len(by_position(old))] == by_position(old), name
        assert [each for each in old if each not in new] == [], name
        assert [each for each in new if each not in old and each[2] is None and "VAR" not in each[1]] == [], name


@pytest.mark.parametrize(
    "part, describe", [("policy", surface.policy_defaults), ("options", surface.options), ("flags", surface.absl_flags)]
)
def test_each_setting_is_as_it_was(released, part, describe):
    today = describe()
    assert {name: today.get(name) for name in released[part]} == released[part]


def test_the_json_of_check_has_its_keys(released):
    assert set(released["check_keys"]) <= set(surface.check_keys())


@pytest.mark.no_tensorflow
@pytest.mark.parametrize(
    "words, code",
    [
        ("", 2),
        ("check --framing-only train.record", 1),
        ("check --framing-only fixed/train.record", 0),
        ("check --framing-only missing.record", 2),
        ("repair --framing-only train.record", 2),
        ("repair --framing-only page.record -o other", 1),
        ("report model", 0),
        ("report fixed", 2),
        ("run missing.py", 2),
        ("run exits.py 0", 0),
        ("run exits.py 7", 7),
        ("run exits.py why", 1),
        ("run --max-attempts=1 signals.py SIGABRT", 134),
        ("run --max-attempts=1 signals.py SIGKILL", 137),
        ("run signals.py SIGTERM", 143),
    ],
)
def test_the_exit_codes(release, words, code):
    def run(words):
        return subprocess.call([sys.executable, "-m", "resilient_train", *words.split()])

    (release / "exits.py").write_text("import sys; word = sys.argv[1]; sys.exit(int(word) if word.isdigit() else word)")
    (release / "signals.py").write_text("import os, signal, sys; os.kill(os.getpid(), getattr(signal, sys.argv[1]))")
    (release / "page.record").write_text("<html></html>")
    if "fixed" in words:
        assert run("repair --framing-only train.record -o fixed") == 0
    assert run(words) == code

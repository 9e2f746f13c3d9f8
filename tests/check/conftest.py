import json

import pytest

from resilient_train._cli import main


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def cli(capfd):
    """Runs the command in this process. Gives its exit status, and its output or else its complaint."""

    def run(*arguments):
        capfd.readouterr()
        status = main(arguments)
        out, err = capfd.readouterr()
        return status, out or err

    return run


@pytest.fixture
def check(cli):
    """What ``check --json`` prints. Its exit status must tell the same."""

    def run(*arguments):
        status, text = cli("check", "--json", *arguments)
        result = json.loads(text)
        assert status == bool(result["faults"])
        return result

    return run

"""What ``check`` prints, and how it exits."""

import os
import pathlib
import re
import shlex

import pytest

from resilient_train._cli import main
from resilient_train._diagnosis.kinds import KINDS
from tests.check.support import PLAIN, in_process, read, write
from tests.damage import flipped, framed, offsets
from tests.detection.examples import example, picture

pytestmark = pytest.mark.no_tensorflow
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs a POSIX terminal, shell or locale")

DOCS = pathlib.Path(__file__).resolve().parents[2] / "docs"


@pytest.mark.parametrize(
    "arguments, words",
    [
        (["none.record"], "none.record matches no file"),
        (["none@2"], "none-?????-of-00002"),
        (["notes"], "holds no record files, images or checkpoints"),
        (["a.record", "--label-map", "notes/a.txt"], "line 1: expected : or {"),
        (["a.record", "--framing-only", "--num-classes", "2"], "cannot check classes"),
        (["a.jpg", "--framing-only"], "is for record files"),
    ],
)
def test_misuse_exits_with_2(cli, arguments, words):
    for name, data in (("a.record", framed(PLAIN)), ("notes/a.txt", "cat dog"), ("a.jpg", picture())):
        write(name, data)
    status, text = cli("check", *arguments)
    assert status == 2 and words in text


@pytest.mark.parametrize("command, page", [("check", "check.md"), ("repair", "check.md"), ("report", "check.md")])
def test_the_manual_has_each_option(capfd, command, page):
    with pytest.raises(SystemExit):
        main([command, "--help"])
    options = set(re.findall(r"--[a-z-]+[a-z]\b(?!-)", capfd.readouterr().out)) - {"--help", "--output"}
    assert options and options <= set(re.findall(r"`(--[a-z-]+)", (DOCS / page).read_text("utf-8")))


def test_the_manual_has_each_kind_of_finding():
    assert set(KINDS) <= set(re.findall(r"`(\w+)`", (DOCS / "check.md").read_text("utf-8")))


def test_what_the_framing_pass_leaves_out_is_named(cli):
    status, text = cli("check", write("a.record", framed(PLAIN)), write("a.jpg", picture()), "--framing-only")
    assert status == 0 and "a.jpg: not checked" in text


def test_a_folder_named_checkpoint_hides_nothing(check):
    write("checkpoint/notes.txt", "none yet")
    write("data/a.record", framed(PLAIN))
    assert [(each["type"], each["records"]) for each in check(".")["checked"]] == [("records", 40)]


def test_like_faults_are_counted_together_with_one_remedy(cli):
    status, text = cli("check", write("a.record", framed([b"\xff"] * 25)), "--max-listed", "3")
    assert (status, text.count("a.record at byte"), text.count("Remedy: ")) == (1, 3, 1)
    assert "No Example or SequenceExample (25)" in text and "and 22 more" in text


@posix_only
def test_the_repair_command_that_it_suggests_works(cli):
    records = [*PLAIN, example({"id": 1, "filename": "odd"})]
    write("it's a.record", flipped(framed(records), offsets(records)[1]))
    _, text = cli("check", "it's a.record", "--varying", "x", "--strict")
    assert cli(*shlex.split(text.partition("resilient-train ")[2]))[0] == 0
    assert read("fixed/it's a.record") == framed(records[:1] + records[2:])


def test_names_from_the_data_cannot_steer_the_terminal(cli, check):
    name = "\x1b[2J\x07\r\nNo faults.\u202e\x9b"
    write("a.record", framed([*PLAIN, example({"id": "1", "filename": name, name: 1})]))
    _, text = cli("check", "a.record")
    assert text.replace("\n", "").isprintable() and r"\x1b[2J\x07\r\nNo faults.\u202e\x9b" in text
    assert check("a.record")["groups"][0]["findings"][0]["name"] == name


@posix_only
def test_a_terminal_gets_a_progress_bar_and_a_pipe_none():
    import pty

    write("a.record", framed(PLAIN))
    reader, terminal = pty.openpty()
    size = "import fcntl, termios; fcntl.ioctl(2, termios.TIOCSWINSZ, bytes([24, 0, 80, 0, 0, 0, 0, 0]))"
    assert in_process("check", "a.record", before=size, stderr=terminal).returncode == 0
    os.write(terminal, b"\n")
    assert b"a.record:   0%" in os.read(reader, 4096)
    os.close(reader)
    os.close(terminal)
    assert in_process("check", "a.record").stderr == ""


@posix_only
def test_an_accent_in_a_typed_path_works_in_an_ascii_locale():
    write(os.fsdecode("caf\u00e9.record".encode()), framed(PLAIN))
    write(
        "p.config", "model { ssd {} } train_input_reader { tf_record_input_reader { input_path: 'caf\u00e9.record' } }"
    )
    ascii_only = dict(os.environ, LC_ALL="C", PYTHONCOERCECLOCALE="0", PYTHONUTF8="0")
    done = in_process("check", "p.config", "--framing-only", env=ascii_only)
    assert done.returncode == 0 and "40 intact records" in done.stdout

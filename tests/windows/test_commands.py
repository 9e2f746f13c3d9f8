import os
import subprocess
import sys

from tests.check.support import PLAIN, in_process, read, write
from tests.damage import flipped, framed, offsets


def test_the_repair_command_that_check_suggests_works_in_cmd(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    name = write(r"my data\it's a&b.record", flipped(framed(PLAIN), offsets(PLAIN)[1]))
    hint = in_process("check", name).stdout.partition("resilient-train ")[2].strip()
    assert subprocess.call("{} -m resilient_train {}".format(sys.executable, hint), shell=True) == 0
    assert read(r"fixed\it's a&b.record") == framed(PLAIN[:1] + PLAIN[2:])


def test_check_is_quiet_when_its_output_is_closed(tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    done = in_process("check", write(str(tmp_path / "a.record"), framed(PLAIN)), stdout=writer)
    os.close(writer)
    assert (done.returncode, done.stderr) == (0, "")

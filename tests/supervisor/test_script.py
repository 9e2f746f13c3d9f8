"""The script cannot tell that it is supervised."""

import os
import subprocess
import sys

import pytest

from resilient_train import _cli
from resilient_train._policy import FIELDS
from tests.supervisor.support import ABORTED

pytestmark = pytest.mark.no_tensorflow

MIRROR = """
    import atexit, pickle, sys
    class Mine: pass
    print(sys.argv, sys.path, __name__, __file__, __package__, __spec__ and __spec__.name, sorted(globals()))
    print(sys.flags.optimize, sys.stdin.read(), "tensorflow" in sys.modules)
    atexit.register(lambda: print(len(pickle.dumps(Mine()))))
    sys.exit(7)
"""


@pytest.mark.parametrize("target", [["tool/main.py"], ["-m", "tool.main"], ["tool"]], ids=" ".join)
def test_it_sees_what_python_would_show_it(bench, target):
    for name in ("main", "__main__"):
        bench.write(MIRROR, "tool/{}.py".format(name), puppet=False)
    words = [*target, "--max-attempts", "-m", "--", "-h", "two words", ""]
    plain = bench.finish(bench.spawn([sys.executable, "-O", *words]), b"typed")
    command = [sys.executable, "-O", "-m", "resilient_train", "run"]
    supervised = bench.finish(bench.start(script=words, command=command), b"typed")
    assert plain.code == 7 and "typed" in plain.out
    assert supervised[:2] == plain[:2]
    assert list(bench.temp.iterdir()) == []


@pytest.mark.posix
def test_output_is_live_and_the_supervisor_has_no_tensorflow(bench):
    bench.write("print('out'); sys.stderr.write('a bar\\r'); wait_for('go')")
    process = bench.start()
    assert process.stdout.readline() == b"out\n"
    seen = b""
    while b"a bar\r" not in seen:
        seen += os.read(process.stderr.fileno(), 1000)
    with open("/proc/{}/maps".format(process.pid)) as maps:
        assert "libtensorflow" not in maps.read()
    bench.touch("go")
    assert bench.finish(process).code == 0


def test_the_last_words_after_a_flood_arrive(bench):
    result = bench.run("os.write(2, b'\\xff' * 3000000); die(signal.SIGABRT, 'last words\\n')", "--max-attempts=1")
    assert result.code == ABORTED
    assert "\ufffd" * 3000000 + "last words" in result.err


def test_a_closed_stderr_does_not_hold_up_the_script(bench):
    reader, writer = os.pipe()
    os.close(reader)
    result = bench.run("os.write(2, b'x' * 1000000); print('done')", stderr=writer)
    os.close(writer)
    assert result[:2] == (0, "done\n")


@pytest.mark.posix
def test_its_own_children_are_not_supervised(bench):
    source = """
        import subprocess
        if os.fork() == 0:
            note(current().supervised)
            os._exit(0)
        os.wait()
        subprocess.call([sys.executable, "-c", "from puppet import *; note(link.supervised)"])
        note(link.supervised)
    """
    assert bench.run(source, stdin=subprocess.DEVNULL).code == 0
    assert bench.notes == ["False", "False", "True"]


@pytest.mark.parametrize(
    "words, complaint",
    [
        ([], "give a script"),
        (["python", "train.py"], "Give the script alone"),
        (["--max-attempts=0", __file__], "must be a whole number from 1 up"),
        (["--grace-secs=soon", __file__], "must be a number"),
        (["--relaunch-args='", __file__], "No closing quotation"),
    ],
)
def test_a_wrong_command_line_is_refused(capsys, words, complaint):
    with pytest.raises(SystemExit) as caught:
        _cli.main(["run", *words])
    assert caught.value.code == 2
    assert complaint in capsys.readouterr().err


def test_every_field_of_the_policy_is_an_option(capsys):
    with pytest.raises(SystemExit):
        _cli.main(["run", "--help"])
    text = capsys.readouterr().out
    assert [field.name for field in FIELDS if field.name.replace("_", "-") not in text] == []

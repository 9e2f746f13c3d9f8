"""Runs scripts under real supervisors, each test in a directory of its own."""

import os
import shutil
import signal
import subprocess
import sys
import textwrap
import time
from typing import NamedTuple

from resilient_train._files import LOCAL
from resilient_train._ledger import read_report

RUN = [sys.executable, "-m", "resilient_train", "run"]
#: The same command, with a supervisor whose clock gains two seconds each time it is read.
RUN_HURRIED = [
    sys.executable,
    "-c",
    "import functools, itertools, sys; from resilient_train._cli import main, run; "
    "run.Supervisor = functools.partial(run.Supervisor, clock=itertools.count(0, 2).__next__); sys.exit(main())",
    "run",
]
PATIENCE_SECS = 120
IS_WINDOWS = os.name == "nt"
#: The exit codes of a supervisor whose script has died so.
KILLED, ABORTED, CRASHED = (1, 3, 0xC0000005) if IS_WINDOWS else (137, 134, 139)


class Result(NamedTuple):
    code: int
    out: str
    err: str


def script(name):
    """The path of one of the stock TensorFlow scripts."""
    return os.path.join(os.path.dirname(os.path.abspath(__file__)), "scripts", name + ".py")


def until(condition):
    deadline = time.monotonic() + PATIENCE_SECS
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def is_alive(pid):
    try:
        with open("/proc/{}/stat".format(pid)) as file:
            return file.read().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def _prepare():
    import resource

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    for number in (signal.SIGINT, signal.SIGHUP):  # A background job inherits them as ignored.
        signal.signal(number, signal.SIG_DFL)


class Bench:
    patience_secs = PATIENCE_SECS

    def __init__(self, path):
        self.path = path
        self.temp = path / "temp"
        self.temp.mkdir()
        self.env = dict(os.environ, TMPDIR=str(self.temp), PWD=str(path))
        self._processes = []
        shutil.copy(os.path.join(os.path.dirname(__file__), "puppet.py"), str(path))

    def write(self, source, name="script.py", puppet=True):
        (self.path / name).parent.mkdir(exist_ok=True)
        (self.path / name).write_text("from puppet import *\n" * puppet + textwrap.dedent(source))

    def spawn(self, command, **options):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        session = {} if IS_WINDOWS else {"preexec_fn": _prepare, "start_new_session": True}
        options = {"cwd": str(self.path), "env": self.env, **session, **pipes, **options}
        self._processes.append(subprocess.Popen(command, **options))
        return self._processes[-1]

    def start(self, *options, script=("script.py",), command=RUN, **popen):
        return self.spawn([*command, "--backoff-secs=0", *options, *script], **popen)

    def finish(self, process, stdin=None):
        out, err = process.communicate(stdin, timeout=self.patience_secs)
        texts = ((text or b"").decode("utf-8", "replace").replace(os.linesep, "\n") for text in (out, err))
        return Result(process.returncode, *texts)

    def run(self, source, *options, **keywords):
        self.write(source)
        return self.finish(self.start(*options, **keywords))

    @property
    def notes(self):
        path = self.path / "notes"
        return path.read_text().splitlines() if path.exists() else []

    def touch(self, name):
        (self.path / name).touch()

    def report(self, directory="model"):
        return read_report(LOCAL, str(self.path / directory))

    def details(self, kind, name, directory="model"):
        return [event.details.get(name) for event in self.report(directory).of_kind(kind)]

    def close(self):
        for process in self._processes:
            if process.poll() is None:
                process.kill() if IS_WINDOWS else os.killpg(process.pid, signal.SIGKILL)
                process.wait()

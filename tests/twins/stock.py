"""A server that imports TensorFlow once, and forks to run a script on stock or to read a best model."""

import json
import os
import runpy
import signal
import subprocess
import sys
import traceback
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
TIMEOUT_SECS = 90


def environment():
    """This process's environment, for children that work in other folders."""
    env = dict(os.environ, CUDA_VISIBLE_DEVICES="-1", TF_CPP_MIN_LOG_LEVEL="2", PYTHONUNBUFFERED="1")
    env.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
    env.pop("PYTHONDONTWRITEBYTECODE", None)  # Or every launch compiles the library again.
    if env.get("PYTHONPATH"):
        env["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, env["PYTHONPATH"].split(os.pathsep)))
    return env


class Stock:
    """The client. Takes one request at a time."""

    def __init__(self):
        self._server = subprocess.Popen(
            [sys.executable, "-m", __name__],
            cwd=str(ROOT),
            env=environment(),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            universal_newlines=True,
        )

    def run(self, folder):
        """Runs the folder's train.py, and returns its output."""
        return self._ask("script", folder, "output.txt")

    def best_step(self, folder):
        """The step of the model in the folder's best/, or None if there is none that can be read."""
        answer = self._ask("best", folder, "best_step.txt").splitlines()
        return int(answer[-1]) if answer and answer[-1].isdigit() else None

    def close(self):
        self._server.communicate()

    def _ask(self, job, folder, file):
        print(json.dumps([job, str(folder), file]), file=self._server.stdin, flush=True)
        if not self._server.stdout.readline():
            raise RuntimeError("The server has ended. To see why: python -m " + __name__)
        return (folder / file).read_text(errors="replace")


def _run_script():
    sys.path.insert(0, os.getcwd())
    sys.argv = ["train.py"]
    runpy.run_path("train.py", run_name="__main__")


def _print_best_step():
    import h5py
    import tensorflow.compat.v1 as tf

    if os.path.exists("best/model.h5"):
        with h5py.File("best/model.h5", "r") as file:
            print(int(file[file.visit(lambda name: name if "global_step" in name else None)][()]))
    else:
        print(int(tf.train.load_variable(tf.train.latest_checkpoint("best") or "best/model", "global_step")))


def _serve():
    # No session is made here, since TensorFlow's thread pools do not survive a fork.
    import tensorflow.compat.v1 as tf
    import tf_slim

    assert tf.estimator.Estimator and tf.keras.Model and tf_slim.learning  # Loads the lazy modules.
    for line in sys.stdin:
        job, folder, file = json.loads(line)
        child = os.fork()
        if not child:
            try:
                signal.alarm(TIMEOUT_SECS)
                os.chdir(folder)
                output = os.open(file, os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
                os.dup2(output, 1)
                os.dup2(output, 2)
                {"script": _run_script, "best": _print_best_step}[job]()
            except BaseException:
                traceback.print_exc()
            finally:
                os._exit(0)
        os.waitpid(child, 0)
        print("done", flush=True)


if __name__ == "__main__":
    _serve()

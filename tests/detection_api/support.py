"""A working directory for the real trainers, with data that has every fault."""

import gzip
import multiprocessing
import os
import pathlib
import runpy
import shutil
import subprocess
import sys

import numpy as np
import object_detection

import resilient_train as rt
from resilient_train._tf import tf
from tests import damage
from tests.detection.examples import FAULTS, IMAGE, LABEL_MAP, NO_BOXES, XMAX, detection, picture, turned

EXAMPLE = pathlib.Path(__file__).parents[2] / "examples" / "object_detection"
API = pathlib.Path(list(object_detection.__path__)[0])
LEGACY, MODEL_MAIN = str(API / "legacy" / "train.py"), str(API / "model_main.py")
FIRST_LAYER = "FeatureExtractor/MobilenetV1/Conv2d_0/weights"

#: The changes that spoil a record, by its name, with a part of the reason that it must be given.
BAD = {"bad-{:02}.jpg".format(number): (changes, words) for number, (changes, _, words) in enumerate(FAULTS)}
del BAD["bad-13.jpg"]  # Its class is unlike any in the label map, so training only drops the box.
BAD["cut-short.jpg"] = ({IMAGE: picture()[:-200]}, "Invalid JPEG data")
ODD = {"no-boxes.jpg": NO_BOXES, "overshoot.jpg": {XMAX: [0.5, 1.001]}, "turned.jpg": {IMAGE: turned()}}
GOOD = sorted([*ODD, "after-flip.jpg", "before-cut.jpg", "zipped.jpg"])


def records(*names, changes=None):
    return [detection((changes or {}).get(name, ()), name) for name in names]


class Project:
    """A copy of the example, whose config the tests edit."""

    def __init__(self, path):
        self.path = path
        shutil.copytree(str(EXAMPLE), str(path), ignore=shutil.ignore_patterns("data", "runs"))
        (path / "data").mkdir()
        self.write("data/label_map.pbtxt", LABEL_MAP.encode())
        for name in ("train-0", "eval"):
            self.write("data/{}.record".format(name), damage.framed(records("one.jpg", "two.jpg")))

    def write(self, name, data):
        (self.path / name).write_bytes(data)

    def edit(self, old, new):
        config = self.path / "ssd.config"
        assert old in config.read_text()
        config.write_text(config.read_text().replace(old, new, 1))

    def spoil_data(self):
        """Returns the damaged ranges, as (file, first byte)."""
        changes = {**ODD, **{name: change for name, (change, _) in BAD.items()}}
        self.write("data/train-0.record", damage.framed(records(*BAD, *ODD, changes=changes)))
        self.write("data/train-1.record", damage.flipped(damage.framed(records("flipped.jpg", "after-flip.jpg")), 99))
        cut = records("before-cut.jpg", "cut.jpg")
        self.write("data/train-2.record", damage.framed(cut)[:-99])
        self.write("data/train-3.record", gzip.compress(damage.framed(records("zipped.jpg"))))
        self.write("data/train-4.record", b"")
        return [("data/train-1.record", 0), ("data/train-2.record", damage.offsets(cut)[1])]

    def save(self, prefix, shapes):
        with tf.Graph().as_default(), tf.Session() as session:
            saver = tf.train.Saver({name: tf.Variable(np.full(shape, 0.25, "f")) for name, shape in shapes.items()})
            session.run(tf.global_variables_initializer())
            (self.path / prefix).parent.mkdir(parents=True, exist_ok=True)
            saver.save(session, str(self.path / prefix))

    def fine_tune_from(self, prefix):
        self.edit("train_config {", 'train_config {{ fine_tune_checkpoint: "{}"'.format(prefix))
        self.edit("train_config {", 'train_config { fine_tune_checkpoint_type: "detection"')

    def shell(self, command):
        """Returns the output of a command that succeeds."""
        env = dict(os.environ, PATH=os.path.dirname(sys.executable) + os.pathsep + os.environ["PATH"])
        done = subprocess.run(
            command, shell=True, cwd=str(self.path), env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        )
        output = done.stdout.decode("utf-8", "replace")
        assert done.returncode == 0, output[-8000:]
        return output

    def refusal(self, script, *arguments):
        """The error that stops a trainer before it makes a session. Forking saves importing the API each time."""

        def child():
            os.chdir(str(self.path))
            sys.argv = [script, "--pipeline_config_path=ssd.config", *arguments]
            tf.Session.__init__ = lambda *args, **kwargs: sender.send("a session was made") or os._exit(1)
            try:
                with rt.protect():
                    runpy.run_path(script, run_name="__main__")
            except BaseException as error:
                sender.send("{}: {}".format(type(error).__name__, error))

        receiver, sender = multiprocessing.Pipe(duplex=False)
        process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
        process.start()
        sender.close()
        try:
            return receiver.recv()
        finally:
            process.kill()
            process.join()

    def report(self, directory):
        return rt.load_report(self.path / directory)


def assert_every_fault_is_named(report, ranges):
    in_training = [event for event in report.bad_examples if event.details["mode"] == "train"]
    assert sorted(event.details["example_name"] for event in in_training) == sorted(BAD)
    for event in in_training:
        assert BAD[event.details["example_name"]][1] in event.message
        assert event.details["path"] == "data/train-0.record"
    assert sorted((event.details["path"], event.details["start"]) for event in report.damaged_ranges) == ranges
    assert [event.details["name"] for event in report.unreadable_files] == ["data/train-4.record"]


def warnings(report):
    return {event.details.get("name"): event.message for event in report.of_kind("warning")}

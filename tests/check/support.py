import os
import pathlib
import subprocess
import sys

from tests.detection.examples import example

#: Records with no image, which are checked without TensorFlow.
PLAIN = [example({"id": index, "filename": "row{}".format(index), "x": [0.5, 1.5]}) for index in range(40)]


def write(path, data):
    os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
    pathlib.Path(path).write_bytes(data.encode() if isinstance(data, str) else data)
    return path


def read(path):
    return pathlib.Path(path).read_bytes()


def tree(root="."):
    return {str(path): path.read_bytes() for path in pathlib.Path(root).rglob("*") if path.is_file()}


def findings(result, *fields):
    """The kind of each finding of a check, with these fields."""
    return sorted(
        (group["kind"], *(found[field] for field in fields))
        for group in result["groups"]
        for found in group["findings"]
    )


def in_process(*arguments, before="", **options):
    """Runs the command in a process of its own, after the Python code ``before``."""
    code = "import os, sys\n{}\nfrom resilient_train._cli import main\nsys.exit(main())".format(before)
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "universal_newlines": True, **options}
    return subprocess.run([sys.executable, "-c", code, *arguments], timeout=120, **options)

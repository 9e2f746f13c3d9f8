"""The page segmentation example, with the commands of its README."""

import os
import pathlib
import re
import shutil
import subprocess
import sys

import pytest
from PIL import Image

import resilient_train as rt
from tests import readmes

EXAMPLE = pathlib.Path(__file__).parents[1] / "examples" / "dhsegment"
PROGRAMS = {"python": [sys.executable], "resilient-train": [sys.executable, "-m", "resilient_train"]}


@pytest.mark.thorough
def test_the_example_learns_and_names_its_bad_pages(tmp_path):
    directory = tmp_path / "example"
    shutil.copytree(str(EXAMPLE), str(directory), ignore=shutil.ignore_patterns("data", "runs"))
    output = ""
    for command in readmes.commands(EXAMPLE / "README.md", "Train"):
        program, *arguments = command.split()
        output += subprocess.check_output(PROGRAMS[program] + arguments, cwd=str(directory)).decode("utf-8", "replace")

    assert float(re.search(r"Mean IoU on the validation pages: ([\d.]+)", output).group(1)) > 0.85
    report = rt.load_report(directory / "runs" / "pages")
    reasons = {os.path.basename(event.details["path"]): event.message for event in report.bad_examples}
    assert sorted(reasons) == ["page-03.jpg", "page-11.jpg", "page-19.jpg", "page-27.jpg"]
    assert "0 bytes" in reasons["page-03.jpg"] and "[2, 88, 3]" in reasons["page-11.jpg"]
    assert "height and width of the image" in reasons["page-19.jpg"] and "JPEG" in reasons["page-27.jpg"]
    width, height = Image.open(str(directory / "data" / "val" / "images" / "page-00.jpg")).size
    assert Image.open(str(directory / "runs" / "pages" / "prediction.png")).size == (6 * (width + 4), 2 * (height + 4))

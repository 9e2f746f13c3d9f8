"""These tests need the Object Detection API, which has an environment of its own: ``tox -e detection``."""

import os

collect_ignore = []
if os.environ.get("RT_DETECTION") != "1":
    collect_ignore += [name for name in os.listdir(os.path.dirname(__file__)) if name.startswith("test_")]

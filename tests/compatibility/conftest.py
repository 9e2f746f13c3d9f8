import pathlib
import shutil

import pytest

RELEASES = sorted(pathlib.Path(__file__).parent.glob("releases/*"))


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
def release(request, tmp_path, monkeypatch):
    """A copy of what was recorded of a release, as the working directory."""
    shutil.copytree(str(request.param), str(tmp_path / "release"))
    monkeypatch.chdir(tmp_path / "release")
    return tmp_path / "release"

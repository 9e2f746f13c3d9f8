import os
import re

import pytest

from tests.gpu.driver.build import build
from tests.supervisor.support import Bench


class Machine(Bench):
    """Has two simulated GPUs. ``driver/README.md`` lists the switches."""

    def __init__(self, path, driver):
        super().__init__(path)
        self._driver = driver
        self.switch()

    def switch(self, **switches):
        """Also forgets what the driver has seen."""
        files = {name: self.path / name.lower() for name in ("LOG", "COUNTER")}
        for file in files.values():
            file.write_text("")
        self.env = {name: value for name, value in self.env.items() if not name.startswith(("CUDA_", "SIM_GPU_"))}
        self.env.update(("SIM_GPU_" + name, str(value)) for name, value in dict(files, **switches).items())
        self.env.update(LD_LIBRARY_PATH=os.fspath(self._driver), TF_CPP_MIN_LOG_LEVEL="1")

    def logged(self, pattern):
        return re.findall(pattern, (self.path / "log").read_text())

    @property
    def opened(self):
        return sorted(set(map(int, self.logged(r"context opened on GPU (\d+)"))))


@pytest.fixture(scope="session")
def driver(tmp_path_factory):
    directory = tmp_path_factory.mktemp("driver")
    build(directory)
    return directory


@pytest.fixture
def machine(tmp_path, driver):
    machine = Machine(tmp_path, driver)
    yield machine
    machine.close()

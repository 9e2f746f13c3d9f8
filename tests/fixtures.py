"""Fixtures that the ``conftest.py`` of several folders take in."""

import pytest


@pytest.fixture(autouse=True)
def binary_graph_file(monkeypatch):
    """Printing ``graph.pbtxt`` as text would take a quarter of these tests' time, and none of them reads it."""
    from resilient_train._tf.core import internal

    for module in map(internal, ["training.training_util", "framework.graph_io"]):
        stock = module.write_graph
        monkeypatch.setattr(module, "write_graph", lambda *args, stock=stock, **_: stock(*args[:3], as_text=False))

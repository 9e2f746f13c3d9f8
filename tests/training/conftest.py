import pytest

from resilient_train._tf.core import internal

#: Each shares its engine with a way in, or a loop, that runs on every runtime.
VARIANTS = {"train_and_evaluate", "protect Estimator", "protect Slim", "app", "monitored"}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        given = item.callspec.params if hasattr(item, "callspec") and "training" in item.nodeid else {}
        is_variant = any(given.get(name) in VARIANTS for name in ("way", "failures", "loop"))
        if is_variant and "faults_in_a_queue-" not in item.name:
            item.add_marker("thorough")


@pytest.fixture(autouse=True)
def binary_graph_file(monkeypatch):
    """Printing ``graph.pbtxt`` as text would take a quarter of these tests' time, and none of them reads it."""
    for module in map(internal, ["training.training_util", "framework.graph_io"]):
        stock = module.write_graph
        monkeypatch.setattr(module, "write_graph", lambda *args, stock=stock, **_: stock(*args[:3], as_text=False))

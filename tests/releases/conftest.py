from tests.fixtures import binary_graph_file  # noqa: F401

from tests.check.conftest import cli, in_scratch  # noqa: F401

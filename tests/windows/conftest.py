"""What only Windows does. ``tox -e windows`` runs these under Wine."""

from tests.supervisor.conftest import bench  # noqa: F401

import pytest

from tests.cluster.network import private_network
from tests.cluster.support import Cluster
from tests.supervisor.support import Bench


@pytest.fixture
def cluster(tmp_path):
    bench = Bench(tmp_path)
    with private_network() as prefix:
        yield Cluster(bench, prefix)
        bench.close()

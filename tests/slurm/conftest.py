import pytest

from tests.slurm.cluster import running_cluster


@pytest.fixture(scope="package")
def shared_cluster():
    with running_cluster() as cluster:
        yield cluster


@pytest.fixture
def cluster(shared_cluster):
    """Whatever a test did, no node may be drained or down after it."""
    yield shared_cluster
    assert not shared_cluster.check("sinfo", "--noheader", "--list-reasons").stdout

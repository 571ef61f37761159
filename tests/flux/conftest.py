import pytest

from tests.flux.site import running_site


@pytest.fixture(scope="package")
def shared_site():
    with running_site() as site:
        yield site


@pytest.fixture
def site(shared_site):
    """Whatever a test did, every job must end after it, and no node may be drained."""
    yield shared_site
    flux = shared_site.flux
    flux.check("cancel", "--all", "--user=all", "--quiet")
    flux.check("queue", "idle", "--quiet", "--timeout=60")
    assert not flux.check("resource", "drain", "--no-header")

import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("quick", max_examples=20, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def real_data():
    """The folder of public climate files, which the repository does not hold."""
    folder = os.environ.get("ENSKETCH_TEST_DATA")
    if not folder:
        pytest.skip("ENSKETCH_TEST_DATA is not set")
    return Path(folder)


@pytest.fixture(scope="session")
def cluster():
    from distributed import LocalCluster

    with LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        worker_dashboard_address="127.0.0.1:0",
    ) as workers:
        yield workers


@pytest.fixture
def client(cluster):
    """A client of two worker processes, the default scheduler for one test."""
    from distributed import Client

    with Client(cluster) as connected:
        yield connected

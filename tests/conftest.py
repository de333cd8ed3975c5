import os
from pathlib import Path
from tempfile import mkdtemp

import numpy as np
import pytest
from hypothesis import settings

settings.register_profile("quick", max_examples=20, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def _warm_disk():
    """Else the machine's cache would decide whether threads read ahead, and keep files open."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("ensketch_storage.ahead.disk_is_busy", lambda: False)
        yield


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


@pytest.fixture
def scratch_folders(monkeypatch):
    """The scratch folders that were made for work too large for memory."""
    from ensketch.engine import budget

    made, real = [], budget.TemporaryDirectory
    monkeypatch.setattr(budget, "TemporaryDirectory", lambda **how: made.append(how) or real(**how))
    return made


class OutOfCore:
    """Keeps rows out of memory, and lists the passes that ran over blocks of them."""

    def __init__(self, monkeypatch, folder):
        self.monkeypatch, self.folder, self.passes = monkeypatch, folder, []

    def sketch(self, data, chunk_rows, **options):
        """A sketch in a real store with chunks of at most so many rows; exact without a `k`."""
        import ensketch as es

        store = Path(mkdtemp(dir=self.folder)) / "sketch.zarr"
        options = options if "k" in options else options | {"kind": "exact"}
        with self.monkeypatch.context() as patch:
            patch.setattr(es.Plan, "chunk_rows", chunk_rows)
            sketch = es.project(data, store=store, audit=False, **options)
        assert sketch.matrix.numblocks[0] > 1
        return sketch

    def ran(self, *names):
        """Whether each of these passes ran block by block, as tasks."""
        return set(names) <= set(self.passes)


@pytest.fixture
def out_of_core(monkeypatch, tmp_path):
    """No sketch counts as small enough for memory. The test fails unless some pass took blocks."""
    from ensketch.analyses.dimension import panels as pair_counts
    from ensketch.engine import memory, rows

    route = OutOfCore(monkeypatch, tmp_path)
    shares = memory.STREAMED_ROWS, memory.HELD_ROWS, memory.KEPT_ROWS, memory.DERIVED_ROWS
    holds = memory.Share.holds

    def holds_no_rows(share, size):
        return not any(share is each for each in shares) and holds(share, size)

    def listing(run):
        return lambda name, *rest: route.passes.append(name) or run(name, *rest)

    monkeypatch.setattr(memory.Share, "holds", holds_no_rows)
    for runner in ("map_tasks", "reduce_tasks"):  # rows in memory need neither
        monkeypatch.setattr(rows, runner, listing(getattr(rows, runner)))

    def in_panels(lazy, *rest, real=pair_counts._panels):
        route.passes += [] if isinstance(lazy, np.ndarray) else ["pair-distances"]
        return real(lazy, *rest)

    monkeypatch.setattr(pair_counts, "_panels", in_panels)
    yield route
    assert route.passes, "everything ran in memory"

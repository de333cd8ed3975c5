import importlib
import uuid
from pathlib import Path

import pytest


@pytest.fixture
def s3(monkeypatch):
    """moto on loopback with an empty bucket at `s3.bucket`; see benchmarks/flaky_s3.py."""
    s3fs = pytest.importorskip("s3fs")
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    with importlib.import_module("flaky_s3").serve() as gate:
        s3fs.S3FileSystem.clear_instance_cache()  # an earlier test's endpoint is gone
        gate.name = uuid.uuid4().hex
        gate.bucket, gate.fs = f"s3://{gate.name}", s3fs.S3FileSystem(use_listings_cache=False)
        gate.fs.mkdir(gate.name)
        yield gate
        s3fs.S3FileSystem.clear_instance_cache()

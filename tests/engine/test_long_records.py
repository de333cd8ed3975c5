"""What grows with the number of samples stays small, and within what the plan counts."""

import subprocess
import sys
from hashlib import sha256
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import ensketch as es
from ensketch.ensemble.model import fingerprint


def record(members, days):
    time = xr.Variable("time", np.arange(days), {"units": "days since 1001-01-01"})
    time.attrs["calendar"] = "noleap"
    values = np.random.default_rng(0).random((members, days, 4), "f4")
    return xr.Dataset({"v": (("member", "time", "cell"), values)}, {"time": time})


MEASURED = r"""
import re, ensketch as es

ensemble = es.open_ensemble("long.nc", anomaly=["trend", "ensemble-mean"])
try:
    es.plan(ensemble, memory="1MB")
except es.TooLargeError as refusal:
    budget = re.search('memory="(.+?) MB"', str(refusal))[1]
es.project(ensemble, store="long.zarr", memory=f"{budget}MB")
print(budget, int(re.search(r"VmHWM:\s*(\d+)", open("/proc/self/status").read())[1]) // 976)
"""


@pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="needs Linux to see the peak")
def test_half_a_million_samples_keep_to_the_named_budget(tmp_path):
    record(10, 50_000).to_netcdf(tmp_path / "long.nc")
    printed = subprocess.check_output([sys.executable, "-c", MEASURED], cwd=tmp_path)
    budget, peak = map(int, printed.split())
    assert peak < budget < 550


@pytest.mark.parametrize(
    ("steps", "by", "entries"),
    [
        (["trend", "ensemble-mean"], None, 3),
        (["harmonics", "month", "ensemble-mean"], None, 9),
        (["ensemble-mean", "trend"], None, 3),
        (["month", "trend", "ensemble-mean"], "member", 4),
    ],
)
def test_the_audit_s_sums_are_sparse_and_give_the_anomalies(steps, by, entries):
    data = record(3, 400)
    anomaly = es.open_ensemble(data, anomaly=steps, anomaly_by=by).anomaly
    left = x = data["v"].values.reshape(-1, 4).astype(float)
    for step in anomaly.steps:
        design = step.design.toarray()
        left = left - design @ np.linalg.lstsq(design, left, rcond=None)[0]
    rows = np.add.outer([0, 400, 800], np.arange(3, 380, 16)).ravel()
    mixing, sums = anomaly.for_rows(rows)
    np.testing.assert_allclose(x[rows] - mixing @ (sums.T @ x), left[rows], atol=1e-10)
    assert sums.nnz <= entries * len(x)  # and not one for each of the 24 days


@pytest.mark.parametrize(
    "array",
    [
        np.arange(12, dtype=">i2").reshape(3, 4).T,
        np.arange(9.0)[::2],
        np.array(True),
        np.empty((0, 3)),
        np.array(["a", "bcd"], object),
        np.array(["a", "bcd"], ">U5")[::-1],
        np.array([], str),
        np.array(["2001-02"], "M8[M]"),
    ],
)
def test_a_fingerprint_is_the_one_that_stores_hold(array):
    plain = array.astype(float if array.dtype.kind in "biuf" else str)
    expected = sha256(str(array.shape).encode() + plain.tobytes()).hexdigest()[:16]
    assert fingerprint([array]) == expected

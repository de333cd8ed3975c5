"""Input and output on S3, with errors, and credentials that must show nowhere."""

import functools
import itertools
import os
import threading
import traceback
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
import xarray as xr

import ensketch as es
from ensketch_storage.location import Location, redact

X = np.random.default_rng(0).standard_normal((12, 6, 8), np.float32)
DATA = xr.Dataset({"tas": (("time", "y", "x"), X)})


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("s3://key:se/cr+et@bucket/a.nc", "s3://bucket/a.nc"),
        ("at https://me:p@ss@host:80/a.nc?token=se/cret&b=2 now", "at https://host:80/a.nc now"),
        ("https://token@host/a.nc", "https://host/a.nc"),
        ("https://host:8080/me@work/a.nc", "https://host:8080/me@work/a.nc"),
        ("s3://bucket/tas_r?/year=2000/*.nc", "s3://bucket/tas_r?/year=2000/*.nc"),
    ],
)
def test_redaction(text, shown):
    assert redact(text) == shown


def test_appending_on_s3(s3):
    dated = DATA.assign_coords(time=xr.date_range("2000", periods=12, freq="MS"))
    early = es.open_ensemble(dated.isel(time=slice(7)), anomaly="mean")
    es.append(es.project(early, k=8, store=f"{s3.bucket}/s.zarr"), dated.isel(time=slice(7, None)))
    longer = es.open_sketch(f"{s3.bucket}/s.zarr")
    expected = (X - X.mean(0)).reshape(12, -1) @ longer.operator.matrix().compute()
    np.testing.assert_allclose(longer.projection, expected, atol=1e-5)
    assert (longer.results, longer.outdated) == (["audit"], [])
    assert not s3.fs.find(f"{s3.bucket}/s.zarr/.ensketch/work")


def test_s3_in_and_out_with_passing_errors_and_no_credential_kept(s3, tmp_path, monkeypatch):
    DATA.to_netcdf(tmp_path / "tas.nc")
    s3.fs.put(str(tmp_path / "tas.nc"), f"{s3.bucket}/tas.nc")
    key, secret = (os.environ[f"AWS_{name}"] for name in ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY"))
    errors = {("GET", "/tas.nc"): "cut", ("PUT", "/c/0/0"): "InternalError"}
    errors[("HEAD", "/tas.nc")] = "SlowDown"
    s3.fault = lambda method, path: next(
        (errors.pop(k) for k in list(errors) if k[0] == method and path.endswith(k[1])), None
    )
    options = {"key": key, "secret": secret, "endpoint_url": s3.url}
    source, out = f"s3://{key}:{secret}@{s3.name}/tas.nc", f"{s3.bucket}/out.zarr"
    sketch = es.project(source, k=8, store=out, storage_options=options)
    assert not errors
    local = es.project(tmp_path / "tas.nc", k=8)
    np.testing.assert_array_equal(xr.open_zarr(out)["projection"], local.projection)
    kept = (
        b"".join(s3.fs.cat(out, recursive=True, on_error="omit").values()) + repr(sketch).encode()
    )
    assert b"/tas.nc" in kept
    assert not any(word.encode() in kept for word in (key, secret))


def test_a_store_named_like_a_pattern_removes_only_itself(s3):
    for name in ("run[1]", "run1"):
        Location.of(f"{s3.bucket}/{name}/file").write(b"x")
    Location.of(f"{s3.bucket}/run[1]").remove()
    assert s3.fs.find(s3.name) == [f"{s3.name}/run1/file"]


def test_a_failed_upload_leaves_the_earlier_object(s3):
    file = Location.of(f"{s3.bucket}/file")
    file.write(b"whole")
    with pytest.raises(ZeroDivisionError), file.writing() as stream:
        stream.write(b"half")
        raise ZeroDivisionError
    assert (file.read(), file.read(1, 3), file.read(9, 12)) == (b"whole", b"ho", b"")


@pytest.mark.parametrize("name", ["x.npy", "x.nc"])
def test_a_signed_url_shows_in_neither_store_nor_error(tmp_path, name):
    np.save(tmp_path / "x.npy", X.reshape(12, -1))
    xr.concat([DATA] * 200, "time").to_netcdf(tmp_path / "x.nc")
    requests, allowed = itertools.count(), [np.inf]

    class Handler(SimpleHTTPRequestHandler):
        def do_GET(self):
            if next(requests) >= allowed[0]:
                return self.send_error(403)
            data, (first, last) = (tmp_path / name).read_bytes(), ("", "")
            if "Range" in self.headers:
                first, last = self.headers["Range"].removeprefix("bytes=").split("-")
            body = data[int(first or 0) : int(last or len(data)) + 1]
            self.send_response(206 if first else 200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(
        ("127.0.0.1", 0), functools.partial(Handler, directory=tmp_path)
    ) as web:
        threading.Thread(target=web.serve_forever, args=[0.02], daemon=True).start()
        url = f"http://me:hidden@127.0.0.1:{web.server_port}/{name}?signature=hidden"
        ensemble = es.open_ensemble(url)
        es.project(ensemble, k=4, store=tmp_path / "out.zarr")
        allowed[0] = 0
        with pytest.raises(OSError, match="403") as caught:
            es.project(ensemble, k=4)
        web.shutdown()
    files = [path for path in (tmp_path / "out.zarr").rglob("*") if path.is_file()]
    assert not any(b"hidden" in path.read_bytes() for path in files)
    assert "hidden" not in "".join(traceback.format_exception(caught.value))

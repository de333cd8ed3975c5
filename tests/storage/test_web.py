"""Every format over HTTP, from servers that ignore ranges or list nothing."""

import re
import subprocess
import sys
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
import zarr
from fsspec.implementations.memory import MemoryFileSystem

import ensketch as es
from climate import exactly, temperatures
from ensketch_storage import web
from ensketch_storage.location import Location

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
RUN = temperatures(1, 6, (4, 6)).isel(member=0, drop=True)


@pytest.fixture
def server(tmp_path):
    """Serves `tmp_path`. `hidden` is its answer for a folder or an absent file, if it has one."""

    class Handler(SimpleHTTPRequestHandler):
        def __init__(self, *args):
            super().__init__(*args, directory=tmp_path)

        def send_head(self):
            path = tmp_path / self.path.lstrip("/")
            if site.hidden and not path.is_file():
                return self.send_error(404 if "/c/" in self.path else site.hidden)
            span = re.fullmatch(r"bytes=(\d*)-(\d*)", self.headers.get("Range", ""))
            site.asked += bool(span)
            if not (span and site.ranges and path.is_file()):
                return super().send_head()
            data, (first, last) = path.read_bytes(), span.groups()
            data = data[int(first) : int(last or len(data)) + 1] if first else data[-int(last) :]
            self.send_response(206)
            self.send_header("Content-Length", str(len(data)))
            self.end_headers()
            self.wfile.write(data)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as site:
        site.handle_error = lambda *_: None  # a reader may hang up on a file that it has
        site.ranges, site.hidden, site.asked = False, None, 0
        site.url = f"http://127.0.0.1:{site.server_port}"
        threading.Thread(target=site.serve_forever, args=[0.01], daemon=True).start()
        yield site
        site.shutdown()


def assert_reads(url):
    found = exactly(url, weights=None).projection.values
    np.testing.assert_array_equal(found, RUN.values.reshape(6, -1))


WRITERS = {
    "a.npy": lambda path: np.save(path, RUN.values.reshape(6, -1)),
    "classic.nc": lambda path: RUN.to_netcdf(path, format="NETCDF3_CLASSIC"),
    "plain.nc": RUN.to_netcdf,
    "zipped.nc": lambda path: RUN.to_netcdf(path, encoding={"tas": {"zlib": True}}),
    "shards.zarr": lambda path: RUN.to_zarr(
        path, encoding={"tas": {"chunks": (2, 4, 3), "shards": (4, 4, 6)}}
    ),
}


@pytest.mark.parametrize("ranges", [False, True])
@pytest.mark.parametrize("name", WRITERS)
def test_ranges_served_or_ignored(server, tmp_path, name, ranges):
    WRITERS[name](tmp_path / name)
    server.ranges = ranges
    assert_reads(f"{server.url}/{name}")
    assert server.asked


def test_a_large_file_is_downloaded_once_until_it_changes(server, tmp_path, monkeypatch):
    downloads, download = [], web._download
    monkeypatch.setattr(web, "_download", lambda reply: downloads.append(1) or download(reply))
    for count, rows in enumerate([30, 31], 1):
        values = np.random.default_rng(rows).random((rows, 20_000), "f4")
        np.save(tmp_path / "a.npy", values)
        np.testing.assert_array_equal(exactly(f"{server.url}/a.npy").projection, values)
        assert len(downloads) == count


def test_any_file_system_may_ignore_a_range():
    class Deaf(MemoryFileSystem):
        def cat_file(self, path, start=None, end=None):
            return b"0123456789"

    file = Location(Deaf(), "/a")
    assert [file.read(2, 5), file.read(-3), file.read(None, 2)] == [b"234", b"789", b"01"]


@pytest.mark.parametrize(("version", "hidden"), [(2, 403), (2, 404), (3, 403), (3, 404)])
def test_zarr_without_listings(server, tmp_path, version, hidden):
    server.hidden = hidden
    RUN.to_zarr(tmp_path / "a", zarr_format=version, consolidated=False)
    with pytest.raises(es.InputError, match="no consolidated metadata"):
        es.open_ensemble(f"{server.url}/a")
    zarr.consolidate_metadata(tmp_path / "a")
    assert_reads(f"{server.url}/a")


def test_a_script_that_reads_zarr_ends_without_a_word(server, tmp_path):
    RUN.to_zarr(tmp_path / "a")
    script = f"import ensketch as es; print(es.open_ensemble('{server.url}/a').shape)"
    ended = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (ended.stdout, ended.stderr) == ("(6, 24)\n", "")


def test_a_sketch_finds_its_source_on_the_web_again(server, tmp_path):
    server.hidden = 404
    RUN.to_zarr(tmp_path / "a.zarr")
    es.project(f"{server.url}/a.zarr", k=8, store=tmp_path / "out.zarr")
    assert es.open_sketch(tmp_path / "out.zarr").ensemble().n_samples == 6
    (RUN + 1).to_zarr(tmp_path / "a.zarr", mode="w")
    with pytest.raises(es.InputError, match="changed"):
        es.project(f"{server.url}/a.zarr", k=8, store=tmp_path / "out.zarr")


def test_folders_and_patterns_where_there_are_listings(server, tmp_path):
    (tmp_path / "run").mkdir()
    RUN[:3].to_netcdf(tmp_path / "run/tas_a.nc")
    RUN[3:].to_netcdf(tmp_path / "run/tas_b.nc")
    RUN.to_zarr(tmp_path / "a.zarr", consolidated=False)
    for name in ("run", "run/tas_*.nc", "a.zarr"):
        assert_reads(f"{server.url}/{name}")

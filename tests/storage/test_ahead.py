"""Chunks are fetched before they are needed, in few requests, and within the memory allowed."""

import os
import sys
import threading
from dataclasses import replace

import h5py
import numpy as np
import pytest
import xarray as xr
import zarr
from fsspec.implementations.memory import MemoryFileSystem

import ensketch as es
from ensketch.engine.budget import Budget
from ensketch.engine.cuts import Demand
from ensketch.engine.layout import choose_tiling
from ensketch.engine.operator import Operator
from ensketch.engine.projection import Projection
from ensketch.engine.sweep import read_whole, tiles_of
from ensketch_storage import ahead
from ensketch_storage.checkpoints import Checkpoints
from ensketch_storage.discovery import open_sources
from ensketch_storage.errors import DamagedError
from ensketch_storage.location import Location
from ensketch_storage.reading import Reading
from ensketch_storage.spans import ByteRange, joined

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
VALUES = np.random.default_rng(0).random((150, 20, 30), "f4")
DATA = xr.Dataset({"tas": (("time", "y", "x"), VALUES)})
WRITERS = {
    "chunks.zarr": lambda path: DATA.to_zarr(path, encoding={"tas": {"chunks": (5, 20, 30)}}),
    "shards.zarr": lambda path: DATA.to_zarr(
        path, encoding={"tas": {"chunks": (1, 20, 30), "shards": (50, 20, 30)}}
    ),
    "zipped.nc": lambda path: DATA.to_netcdf(
        path, encoding={"tas": {"zlib": True, "chunksizes": (1, 20, 16)}}
    ),
    "classic.nc": lambda path: DATA.to_netcdf(path, format="NETCDF3_CLASSIC"),
}


class Far(MemoryFileSystem):
    """Notes its requests. With a `meeting`, the first few must all be in flight at once."""

    cachable, meeting = False, None

    def __init__(self):
        super().__init__()
        self.asked = []

    def cat_file(self, path, start=None, end=None, **options):
        self.asked.append((path, start, end))
        if meeting := self.meeting:
            meeting.wait(60)
        return super().cat_file(path, start, end)

    def expect_together(self, count):
        self.meeting = threading.Barrier(count, lambda: setattr(self, "meeting", None))


@pytest.fixture
def far(tmp_path):
    """Gives a copy of a local file or store, on a file system that is not local."""
    system = Far()

    def copy(path):
        for file in filter(type(path).is_file, [path, *path.rglob("*")]):
            system.pipe_file(str(file), file.read_bytes())
        return Location(system, str(path))

    yield copy
    system.rm(str(tmp_path), recursive=True)


def written(folder, name):
    WRITERS[name](folder / name)
    return folder / name


def at_once(call):
    """For `Call.start`: every answer is there as soon as it is asked for."""
    call.result()
    return True


def array_at(place):
    return open_sources(place)[0].variables["tas"].open()


@pytest.mark.parametrize(
    ("name", "most"), [("chunks.zarr", 30), ("shards.zarr", 6), ("zipped.nc", 6), ("classic.nc", 1)]
)
def test_a_pass_joins_neighbours_and_gives_the_bits_of_a_local_one(tmp_path, far, name, most):
    place = far(path := written(tmp_path, name))
    ensemble = es.open_ensemble(place)
    place.fs.asked.clear()
    np.testing.assert_array_equal(read_whole(ensemble.matrix), VALUES.reshape(150, -1))
    assert 0 < len(place.fs.asked) <= most
    remote, local = (es.project(each, k=16).projection.values for each in (ensemble, path))
    np.testing.assert_array_equal(remote, local)


def test_files_are_opened_and_read_side_by_side(tmp_path, far):
    for number in range(6):
        np.save(tmp_path / f"r{number}.npy", VALUES[number])
    places = [far(path) for path in sorted(tmp_path.iterdir())]
    places[0].fs.expect_together(6)
    ensemble = es.open_ensemble(places)
    places[0].fs.expect_together(6)
    np.testing.assert_array_equal(read_whole(ensemble.matrix), VALUES[:6].reshape(-1, 30))
    assert places[0].fs.meeting is None


@pytest.mark.parametrize("room", [0, 1, 4])
def test_no_more_is_fetched_than_there_is_room_for(tmp_path, far, room, monkeypatch):
    monkeypatch.setattr(ahead.Call, "start", at_once)
    array = array_at(place := far(written(tmp_path, "chunks.zarr")))
    reads = [(array, [range(top, top + 5), range(20), range(30)]) for top in range(0, 150, 5)]
    place.fs.asked.clear()
    reading, out = Reading(room * array.decoding_bytes), np.empty((5, 20, 30), "f4")
    reading.ahead.expect(lambda: reads, remote=True)
    for done, (_, index) in enumerate(reads):
        array.read(index, out, reading)
        np.testing.assert_array_equal(out, VALUES[index[0]])
        assert len(place.fs.asked) == min(30, done + max(1, room))


def test_other_variables_between_the_records_count_against_the_room(tmp_path, far, monkeypatch):
    monkeypatch.setattr(ahead.Call, "start", at_once)
    mixed = DATA.assign(wide=(("time", "z"), np.zeros((150, 20_000), "f4")))
    mixed.to_netcdf(path := tmp_path / "x.nc", format="NETCDF3_CLASSIC", unlimited_dims=["time"])
    array, index = array_at(place := far(path)), list(map(range, VALUES.shape))
    place.fs.asked.clear()
    (reading := Reading(3_000_000)).ahead.expect(lambda: [(array, index)], remote=True)
    assert 0 < sum(end - start for _, start, end in place.fs.asked) <= 3_000_000
    array.read(index, out := np.empty_like(VALUES), reading)
    np.testing.assert_array_equal(out, VALUES)


def test_nothing_is_fetched_for_tiles_that_an_earlier_run_finished(tmp_path, far, monkeypatch):
    monkeypatch.setattr(ahead.Call, "start", at_once)
    monkeypatch.setattr("ensketch.engine.cuts._TILE_BYTES", (1000, 60_000))
    matrix = es.open_ensemble(place := far(written(tmp_path, "chunks.zarr"))).matrix
    (folder := tmp_path / "work").mkdir()
    operator = Operator.random("fourier", 16, 0, 600)
    projection = Projection(operator, 150, Checkpoints(Location.of(folder)))
    tiling = projection.tiling(matrix, ())
    first = projection.run(matrix, tiling).rows(np.arange(150)).collect()
    (folder / "1").unlink()
    place.fs.asked.clear()
    again = projection.run(matrix, tiling).rows(np.arange(150)).collect()
    np.testing.assert_array_equal(again, first)
    assert 5 * len(place.fs.asked) == len(list(tiles_of(matrix, tiling))[1].rows) < 150


def test_places_that_would_share_a_name_are_not_taken_for_one(tmp_path, far):
    for member in (1, 2):
        np.save(tmp_path / f"get?member={member}.npy", VALUES[member])
    one, other = map(far, sorted(tmp_path.iterdir()))
    assert len(open_sources([one, one])) == 1
    with pytest.raises(es.InputError, match="Two different sources"):
        open_sources([one, other])


def test_a_request_that_found_no_thread_is_started_later(tmp_path, far, monkeypatch):
    array = array_at(place := far(written(tmp_path, "chunks.zarr")))
    reads = [(array, [range(top, top + 5), range(20), range(30)]) for top in range(0, 150, 5)]
    monkeypatch.setattr(ahead.Call, "start", lambda _: False)
    (reading := Reading()).ahead.expect(lambda: reads, remote=True)
    monkeypatch.setattr(ahead.Call, "start", at_once)
    place.fs.asked.clear()
    array.read(reads[0][1], np.empty((5, 20, 30), "f4"), reading)
    assert len(place.fs.asked) == 30


def test_the_plan_counts_reading_ahead_and_drops_it_before_it_refuses(tmp_path, far):
    path = tmp_path / "x.zarr"
    zarr.create_array(path, shape=(9000, 50_000), chunks=(10, 50_000), dtype="f4")
    here, there = (es.open_ensemble(each, sparse=True).matrix for each in (path, far(path)))
    local, remote = (choose_tiling(each, Demand(), Budget(2, 10**10, 0)) for each in (here, there))
    assert local.ahead == 0 < remote.ahead < (remote.peak_memory - local.peak_memory) / 2
    tight = choose_tiling(there, Demand(), Budget(2, most := local.peak_memory + 10**7, 0))
    assert tight.ahead < remote.ahead
    assert tight.peak_memory <= most
    assert local.layouts == remote.layouts == tight.layouts


@pytest.mark.parametrize("name", WRITERS)
def test_reads_other_than_those_announced_are_right(tmp_path, far, name):
    array, rng = array_at(far(written(tmp_path, name))), np.random.default_rng(1)
    rows = [rng.permutation(150)[:40], range(149, 3, -7), range(20, 90)]
    reads = [(array, [own, range(3, 20), range(30)]) for own in rows]
    reading = Reading(100_000)
    reading.ahead.expect(lambda: reads, remote=True)
    for number in (0, 2, 1, 1, 0):
        index = reads[number][1]
        array.read(index, out := np.empty((len(index[0]), 17, 30), "f4"), reading)
        np.testing.assert_array_equal(out, VALUES[np.ix_(*index)])


@pytest.mark.parametrize("user_block", [0, 512])
def test_remote_hdf5_with_absent_unfiltered_and_damaged_chunks(tmp_path, far, user_block):
    with h5py.File(path := tmp_path / "x.h5", "w", userblock_size=user_block) as file:
        stored = file.create_dataset("tas", VALUES.shape, "f4", chunks=(1, 20, 30), compression=1)
        stored[:148] = VALUES[:148]
        stored.id.write_direct_chunk((148, 0, 0), VALUES[148].tobytes(), filter_mask=1)
    array, out, index = array_at(far(path)), np.empty_like(VALUES), list(map(range, VALUES.shape))
    with pytest.raises(DamagedError, match=r"\(149, 0, 0\) .* is absent"):
        array.read(index, out, Reading())
    replace(array, allow_absent=True).read(index, out, Reading())
    np.testing.assert_array_equal(out, [*VALUES[:149], 0 * VALUES[0]])
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)
    with pytest.raises(DamagedError, match="corrupt"):
        replace(array_at(far(path)), allow_absent=True).read(index, out, Reading())


def test_two_store_objects_keep_their_own_shard_indexes():
    halves = [VALUES[:8].reshape(8, -1), VALUES[8:16].reshape(8, -1).round(1)]
    stores = [zarr.create_array({}, data=own, chunks=(2, 600), shards=(8, 600)) for own in halves]
    np.testing.assert_array_equal(read_whole(es.open_ensemble(stores).matrix), np.vstack(halves))


def test_only_near_spans_of_one_file_are_joined():
    a, b = Location.of("a"), Location.of("b")
    spans = [
        ByteRange(a, 100, 50),
        None,
        ByteRange(a, 0, 90),
        ByteRange(b, 150, 9),
        ByteRange(a, 900, 9),
    ]
    assert joined(spans) == [(ByteRange(a, 0, 150), [2, 0]), (spans[4], [4]), (spans[3], [3])]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux says when a disk is read")
@pytest.mark.parametrize("name", WRITERS)
def test_a_disk_is_read_ahead_only_while_it_is_in_use(tmp_path, name, monkeypatch):
    matrix, sent = es.open_ensemble(written(tmp_path, name)).matrix, []
    real = os.sendfile
    monkeypatch.setattr("os.sendfile", lambda *given: sent.append(real(*given)))
    monkeypatch.setattr(ahead.Call, "start", at_once)
    for busy in (False, True):
        monkeypatch.setattr(ahead, "disk_is_busy", lambda busy=busy: busy)
        np.testing.assert_array_equal(read_whole(matrix), VALUES.reshape(150, -1))
        assert (0.7 < sum(sent) / VALUES.nbytes < 1.3) if busy else not sent

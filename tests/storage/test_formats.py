"""Every way of storing the same numbers reads as the same numbers, and damage is an error."""

import json
import os

import h5py
import netCDF4
import numcodecs
import numpy as np
import pytest
import xarray as xr
import zarr
from zarr.codecs import (
    BloscCodec,
    BytesCodec,
    Crc32cCodec,
    GzipCodec,
    ShardingCodec,
    TransposeCodec,
    ZstdCodec,
)

import ensketch as es
from climate import assert_opens_as, exactly, temperatures
from ensketch_storage import codecs
from ensketch_storage.discovery import open_sources

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
RUN = temperatures(1, 13, (7, 9)).isel(member=0, drop=True)
VALUES = RUN.values
TILES = (5, 3, 4)


def assert_reads(source, values=VALUES, **options):
    found = exactly(source, weights=None, **options).projection.values
    np.testing.assert_array_equal(found, values.reshape(len(values), -1))


@pytest.mark.parametrize("form", ["NETCDF3_CLASSIC", "NETCDF3_64BIT", "NETCDF3_64BIT_DATA"])
@pytest.mark.parametrize("unlimited", [[], ["time"]])
def test_netcdf3(tmp_path, form, unlimited):
    data = RUN.to_dataset().assign(flag=("time", np.arange(13, dtype="i1")))
    data.to_netcdf(tmp_path / "a.nc", format=form, engine="netcdf4", unlimited_dims=unlimited)
    assert_reads(tmp_path / "a.nc")
    os.truncate(tmp_path / "a.nc", (tmp_path / "a.nc").stat().st_size - 8)
    with pytest.raises(es.InputError, match=r"a\.nc is truncated"):
        es.open_ensemble(tmp_path / "a.nc")
    os.truncate(tmp_path / "a.nc", 60)
    with pytest.raises(es.InputError, match=r"a\.nc has a truncated"):
        es.open_ensemble(tmp_path / "a.nc")


def test_netcdf3_with_one_unpadded_record_variable(tmp_path):
    values = np.arange(15, dtype="i2").reshape(5, 3)
    xr.Dataset({"v": (("time", "x"), values)}).to_netcdf(
        tmp_path / "a.nc", format="NETCDF3_CLASSIC", unlimited_dims=["time"]
    )
    assert_reads(tmp_path / "a.nc", values)


@pytest.mark.parametrize(
    "encoding",
    [
        {"contiguous": True},
        {"chunksizes": TILES},
        {"chunksizes": TILES, "zlib": True, "shuffle": True, "fletcher32": True},
        {"chunksizes": (1, 7, 9), "zlib": True, "shuffle": False},
        {"chunksizes": TILES, "compression": "zstd"},
        {"chunksizes": TILES, "compression": "bzip2"},
        {
            "chunksizes": (13, 7, 9),
            "compression": "szip",
            "szip_coding": "nn",
            "szip_pixels_per_block": 8,
        },
    ],
)
def test_netcdf4(tmp_path, encoding):
    RUN.to_netcdf(tmp_path / "a.nc", encoding={"tas": encoding})
    assert_reads(tmp_path / "a.nc")


def test_netcdf4_damage(tmp_path):
    path = tmp_path / "a.nc"
    RUN.to_netcdf(path, encoding={"tas": {"chunksizes": TILES, "zlib": True}})
    with h5py.File(path) as file:
        chunk = file["tas"].id.get_chunk_info(3)
    with path.open("r+b") as file:
        file.seek(chunk.byte_offset + chunk.size // 2)
        file.write(b"oops")
    with pytest.raises(es.InputError, match=r"a\.nc is truncated or corrupt"):
        exactly(path)
    os.truncate(path, path.stat().st_size // 2)
    with pytest.raises(es.InputError, match=r"a\.nc is truncated or corrupt"):
        es.open_ensemble(path)


@pytest.mark.parametrize("form", ["NETCDF3_CLASSIC", "NETCDF4"])
def test_unwritten_records_are_empty_samples(tmp_path, form):
    with netCDF4.Dataset(tmp_path / "a.nc", "w", format=form) as file:
        file.createDimension("time", None)
        file.createDimension("x", 63)
        file.createVariable("time", "f8", "time")[:] = np.arange(15)
        file.createVariable("v", "f4", ("time", "x"))[:13] = VALUES.reshape(13, -1)
    assert_reads(tmp_path / "a.nc")


@pytest.mark.parametrize(
    "options",
    [
        {"compressors": None},
        {"compressors": [BloscCodec(), Crc32cCodec()]},
        {"compressors": [GzipCodec()], "serializer": BytesCodec(endian="big")},
        {"filters": [TransposeCodec(order=(2, 0, 1))]},
        {"shards": (10, 6, 8)},
        {"shards": {"shape": (5, 9, 4), "index_location": "start"}},
        {"chunk_key_encoding": {"name": "v2"}},
        {
            "filters": [
                {
                    "name": "numcodecs.astype",
                    "configuration": {"encode_dtype": "f8", "decode_dtype": "f4"},
                }
            ]
        },
        {"zarr_format": 2, "compressors": numcodecs.Blosc(), "order": "F"},
        {"zarr_format": 2, "compressors": numcodecs.Zlib(), "filters": [numcodecs.Shuffle(4)]},
        {"zarr_format": 2, "compressors": numcodecs.LZ4(), "dtype": ">f4"},
        {"zarr_format": 2, "chunk_key_encoding": {"name": "v2", "separator": "/"}},
    ],
)
def test_zarr(tmp_path, options):
    options = {"shape": VALUES.shape, "chunks": TILES, "dtype": "f4", **options}
    zarr.create_array(tmp_path / "a.zarr", **options)[:] = VALUES
    assert_reads(tmp_path / "a.zarr")
    assert_reads(zarr.open_array(tmp_path / "a.zarr"))


def test_zarr_in_memory():
    array = zarr.create_array({}, shape=VALUES.shape, chunks=TILES, shards=(10, 6, 8), dtype="f4")
    array[:] = VALUES
    assert_reads(array)


@pytest.mark.parametrize("codec", [None, BloscCodec(), ZstdCodec(), GzipCodec()])
@pytest.mark.parametrize("share", [0, 0.5, 0.98])
def test_truncated_zarr_chunk(tmp_path, codec, share):
    zarr.create_array(tmp_path / "a.zarr", data=VALUES, chunks=(5, 7, 9), compressors=codec)
    chunk = tmp_path / "a.zarr/c/1/0/0"
    os.truncate(chunk, int(chunk.stat().st_size * share))
    with pytest.raises(es.InputError, match=r"Chunk \(1, 0, 0\) of .*a\.zarr is truncated"):
        exactly(tmp_path / "a.zarr")


@pytest.mark.parametrize("version", [2, 3])
def test_absent_chunks_that_would_read_as_a_number(tmp_path, version):
    values = VALUES.copy()
    values[5:10] = values[0, 0] = 0
    zarr.create_array(tmp_path / "a.zarr", data=values, chunks=(5, 7, 9), zarr_format=version)
    with pytest.raises(es.InputError, match=r"absent and would read as 0.*sparse=True"):
        exactly(tmp_path / "a.zarr")
    assert_reads(tmp_path / "a.zarr", values, sparse=True)


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("fill", [np.nan, -999.0])
def test_absent_chunks_that_read_as_missing(tmp_path, version, fill):
    data = RUN.where(RUN["lat"] > -60)
    encoding = {"chunks": (5, 1, 9), "_FillValue": fill} | (
        {"fill_value": fill} if version == 3 else {}
    )
    data.to_zarr(tmp_path / "a.zarr", zarr_format=version, encoding={"tas": encoding})
    sketch = assert_opens_as(tmp_path / "a.zarr", data)
    assert (sketch.n_features, sketch.facts.findings.absent_chunks) == (54, 3)


def test_stale_consolidated_metadata_is_ignored(tmp_path):
    RUN[:8].to_zarr(tmp_path / "a.zarr", zarr_format=2)
    stale = (tmp_path / "a.zarr/.zmetadata").read_bytes()
    RUN[8:].to_zarr(tmp_path / "a.zarr", append_dim="time")
    (tmp_path / "a.zarr/.zmetadata").write_bytes(stale)
    assert_reads(tmp_path / "a.zarr")


@pytest.mark.parametrize("order", "CF")
def test_npy(tmp_path, order):
    np.save(tmp_path / "a.npy", np.asarray(VALUES.reshape(13, -1), order=order))
    assert_reads(tmp_path / "a.npy")


@pytest.mark.parametrize("form", ["NETCDF3_CLASSIC", "NETCDF4", "zarr"])
def test_urls(tmp_path, form):
    import fsspec

    path = tmp_path / "a"
    RUN.to_zarr(path) if form == "zarr" else RUN.to_netcdf(path, format=form)
    fsspec.filesystem("memory").put(str(path), f"/{tmp_path.name}/a", recursive=True)
    assert_reads(f"memory://{tmp_path.name}/a*")


def test_lazy_xarray_objects(tmp_path):
    RUN.to_netcdf(tmp_path / "a.nc", encoding={"tas": {"chunksizes": TILES}})
    with xr.open_dataset(tmp_path / "a.nc") as lazy:
        assert_reads(lazy)
        assert not lazy["tas"].variable._in_memory


@pytest.mark.parametrize(
    ("start", "named"), [(b"PAR1\0\0", "Parquet"), (b"1,2\n", "unknown format"), (b"", "empty")]
)
def test_unsupported_formats_are_named(tmp_path, start, named):
    (tmp_path / "a.nc").write_bytes(start)
    with pytest.raises(es.InputError, match=rf"a\.nc is .*{named}"):
        es.open_ensemble(tmp_path)


def test_zeros_that_xarray_took_for_missing(tmp_path):
    values = np.where(VALUES > 282, 0, VALUES)
    group = zarr.create_group(tmp_path, zarr_format=2)
    names = {"_ARRAY_DIMENSIONS": ["time", "y", "x"]}
    group.create_array("rain", data=values, fill_value=0, attributes=names)
    assert_reads(tmp_path, values)
    assert_reads(xr.open_zarr(tmp_path, consolidated=False, mask_and_scale=False), values)
    with pytest.raises(es.InputError, match="reads the zeros of rain as missing"):
        exactly(xr.open_zarr(tmp_path, consolidated=False))


def test_a_truncated_file_that_xarray_opened(tmp_path):
    RUN.to_netcdf(tmp_path / "a.nc", format="NETCDF3_CLASSIC", unlimited_dims=["time"])
    with xr.open_dataset(tmp_path / "a.nc") as opened:
        os.truncate(tmp_path / "a.nc", 3000)
        with pytest.raises(es.InputError, match="truncated"):
            exactly(opened)


def test_unwritten_integer_records(tmp_path):
    values = np.array([[-32767, 1], [2, 3], [-32767, -32767]], "i2")
    sketch = exactly(values)
    np.testing.assert_array_equal(sketch.projection, values[:2])
    assert sketch.projection["row"].values.tolist() == [0, 1]


@pytest.mark.parametrize("name", ["lat", "time"])
def test_an_absent_chunk_of_a_coordinate(tmp_path, name):
    RUN.to_zarr(tmp_path)
    (tmp_path / name / "c/0").unlink()
    with pytest.raises(es.InputError, match=f"A chunk of {name} in .* is absent"):
        es.open_ensemble(tmp_path)


@pytest.mark.parametrize("lost", [0, 1, 40])
def test_a_valid_zstd_frame_must_fill_its_chunk(tmp_path, lost):
    values = np.full((4, 20), 0xA5, "u1")
    values[:, 0] = range(4)
    zarr.create_array(tmp_path / "x.zarr", data=values, chunks=(4, 20), compressors=ZstdCodec())
    (tmp_path / "x.zarr/c/0/0").write_bytes(numcodecs.Zstd().encode(values.ravel()[: 80 - lost]))
    if lost:
        with pytest.raises(es.InputError, match=f"{80 - lost} bytes where 80 belong"):
            es.project(tmp_path / "x.zarr")
    else:
        np.testing.assert_array_equal(es.project(tmp_path / "x.zarr").projection, values)


def shards(**options):
    return {"chunks": (10, 6, 8), "serializer": ShardingCodec(chunk_shape=TILES, **options)}


SWAP = TransposeCodec(order=(2, 1, 0))


@pytest.mark.parametrize(
    ("options", "by_zarr"),
    [
        (shards(index_codecs=[TransposeCodec(order=(2, 0, 1, 3)), BytesCodec()]), False),
        (shards(index_codecs=[BytesCodec(endian="big"), Crc32cCodec(), Crc32cCodec()]), False),
        (shards(index_codecs=[TransposeCodec(order=(1, 0, 2, 3))] * 2 + [BytesCodec()]), True),
        (shards(codecs=[ShardingCodec(chunk_shape=(1, 3, 2))]), True),
        (shards() | {"compressors": GzipCodec()}, True),
        ({"filters": [SWAP, TransposeCodec(order=(1, 0, 2))]}, True),
        ({"zarr_format": 2, "filters": [numcodecs.AsType("f8", "f4")], "order": "F"}, True),
    ],
)
def test_zarr_gets_the_codecs_that_we_do_not_know(tmp_path, options, by_zarr):
    zarr.create_array(tmp_path, data=VALUES, **{"chunks": TILES, "compressors": None, **options})
    assert bool(open_sources(tmp_path)[0].variables["data"].open().encoding.foreign) == by_zarr
    assert_reads(tmp_path)


def test_an_absent_chunk_in_a_shard_that_zarr_reads(tmp_path):
    values = VALUES.copy()
    values[2] = 0
    nested = shards(codecs=[ShardingCodec(chunk_shape=(1, 3, 2))])
    zarr.create_array(tmp_path, data=values, compressors=None, **nested)
    with pytest.raises(es.InputError, match="sparse=True"):
        exactly(tmp_path)
    assert_reads(tmp_path, values, sparse=True)


def test_truncation_behind_a_foreign_codec(tmp_path):
    steps = {"filters": [numcodecs.AsType("f8", "f4")], "compressors": numcodecs.Blosc()}
    zarr.create_array(tmp_path, data=VALUES, chunks=VALUES.shape, zarr_format=2, **steps)
    os.truncate(tmp_path / "0.0.0", (tmp_path / "0.0.0").stat().st_size // 2)
    with pytest.raises(es.InputError, match="truncated"):
        exactly(tmp_path)


@pytest.mark.parametrize("sharded", [False, True])
def test_rectilinear_chunks(tmp_path, sharded):
    """Older Zarr cannot write them, so each chunk is taken from an array of its own."""
    RUN.to_zarr(tmp_path, consolidated=False)
    for name in ("tas", "time"):
        values = zarr.open_array(tmp_path / name)[...]
        values = np.concatenate([values, values[:1]])  # the last chunk reaches past the end
        key, rest = "/0" * (values.ndim - 1), values.shape[1:]
        for number, part in enumerate(np.split(values, [2, 4, 10])):
            layout = {"chunks": (2, *rest), "shards": part.shape} if sharded else {}
            files = {}
            zarr.create_array(files, data=part, **{"chunks": part.shape, **layout})
            chunk = tmp_path / f"{name}/c/{number}{key}"
            chunk.parent.mkdir(parents=True, exist_ok=True)
            chunk.write_bytes(files[f"c/0{key}"].to_bytes())
        document = json.loads((tmp_path / name / "zarr.json").read_text())
        sizes = {"kind": "inline", "chunk_shapes": [[[2, 2], 6, 4], *rest]}
        document["chunk_grid"] = {"name": "rectilinear", "configuration": sizes}
        document["codecs"] = json.loads(files["zarr.json"].to_bytes())["codecs"]
        (tmp_path / name / "zarr.json").write_text(json.dumps(document))
    sketch = assert_opens_as(tmp_path, RUN)
    np.testing.assert_array_equal(sketch.projection["time"], RUN["time"])


def test_loaded_xarray_objects_are_read_in_place(tmp_path):
    RUN.to_netcdf(tmp_path / "a.nc")
    reader = open_sources(xr.load_dataset(tmp_path / "a.nc"))[0].variables["tas"].open()
    assert type(reader).__name__ == "MemoryArray"


@pytest.mark.parametrize("width", [1, 2, 3, 4, 8])
def test_shuffled_bytes_are_put_back(width):
    plain = np.random.default_rng(width).integers(256, size=140_000 * width, dtype="u1")
    stored = np.r_[plain.reshape(-1, width).T.ravel(), plain[: width - 1]]  # with odd bytes left
    codec = {"id": "shuffle", "elementsize": width}
    found = codecs.undo(codec, stored, np.empty_like(stored), True)
    np.testing.assert_array_equal(found, np.r_[plain, plain[: width - 1]])

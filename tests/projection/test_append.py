"""Appending against projecting everything at once, and against plain xarray."""

import shutil
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import ensketch as es
from climate import as_matrix, assert_audited, assert_projects, member_files, temperatures
from ensketch.cli.app import main
from ensketch_storage.location import Location

DATA = temperatures(members=3, steps=36)
DATA[..., 1, 2] = np.nan


def files(folder, data, name="tas_{member}_{year}.nc"):
    folder.mkdir(exist_ok=True)
    paths = []
    for member in data["member"].values:
        paths.append(str(folder / name.format(member=member, year=int(data.time.dt.year[0]))))
        data.sel(member=member, drop=True).to_netcdf(paths[-1])
    return paths


def project(source, store=None, k=24, **options):
    return es.project(es.open_ensemble(source, **options), k=k, store=store)


def contents(store):
    return {path: path.read_bytes() for path in Path(store).rglob("*") if path.is_file()}


def assert_same(longer, whole, tolerance=2e-5):
    xr.testing.assert_equal(
        *(each.labels.with_dates.drop_vars("term", errors="ignore") for each in (longer, whole))
    )
    xr.testing.assert_equal(longer.order, whole.order)
    found, expected = longer.projection.values, whole.projection.values
    assert np.abs(found - expected).max() <= tolerance * np.abs(expected).max()


PARTS = {
    "members": [DATA[:1], DATA[1:2], DATA[2:]],
    "times": [DATA[:, :24], DATA[:, 24:25], DATA[:, 25:]],
    "both": [DATA[:2, 12:], DATA[:2, :12], DATA[2:]],
}


@pytest.mark.parametrize(
    ("split", "options"),
    [
        ("members", {}),
        ("times", {}),
        ("members", {"anomaly": "harmonics", "anomaly_by": "member"}),
        ("times", {"anomaly": "month,trend"}),
        ("both", {"anomaly": "month,ensemble-mean"}),
        ("members", {"season": "DJF", "average": "season", "anomaly": "mean", "grid": 45}),
    ],
)
def test_repeated_appends_equal_one_projection(tmp_path, split, options):
    name = "tas_{member}_{year}%02d.nc"
    parts = [files(tmp_path / "in", each, name % each.time.dt.month[0]) for each in PARTS[split]]
    store, whole = tmp_path / "s.zarr", project(str(tmp_path / "in"), **options)
    project(parts[0], store, **options)
    for earlier, new in pairwise(parts):
        for path in earlier:
            shutil.move(path, f"{path}.away")
        es.append(store, new)
    for path in tmp_path.glob("in/*.away"):
        path.rename(path.with_suffix(""))
    longer = es.open_sketch(store)
    assert_same(longer, whole)
    xr.testing.assert_equal(xr.open_zarr(store)["projection"], longer.projection)
    np.testing.assert_allclose(*(s.transform(DATA[:1]) for s in (longer, whole)), atol=2e-4)
    audits = [es.audit(each, pairs="all", save=False) for each in (longer, whole)]
    np.testing.assert_allclose(audits[0]["true"], audits[1]["true"], rtol=1e-6)


def test_objects_against_xarray():
    data = DATA.astype("f8")
    longer = es.append(project(data[:, :24], anomaly="month"), data[:, 24:])
    months = data.groupby("time.month")
    matrix = as_matrix(months - months.mean(["member", "time"]))
    assert_projects(longer, matrix, 1e-11)
    assert (longer.audit["i"] % 36 >= 24).all()
    assert_audited(longer.audit, as_matrix(data), 1e-6)
    assert longer.eps == es.plan(data, k=24).eps
    assert_audited(es.audit(longer, pairs="all"), matrix, 1e-6)


def test_an_unlabelled_member_takes_the_name_given():
    longer = es.append(project(DATA[:2]), DATA[2].drop_vars("member"), members=["r3"])
    assert_same(longer, project(DATA))


def test_plain_rows_follow_on_and_are_added_once():
    x = np.random.default_rng(0).standard_normal((30, 50))
    longer = es.append(es.project(x[:20], k=8), x[20:])
    assert_projects(longer, x)
    assert es.append(longer, x[20:]).n_samples == 30
    with pytest.raises(es.InputError, match="these very samples"):
        es.append(longer, x[:20])


@pytest.fixture
def stored(tmp_path):
    """A store of two members with EOFs, their files, and the third member's."""
    *old, new = files(tmp_path / "in", DATA)
    sketch = project(old, tmp_path / "s.zarr", anomaly="month")
    es.eof(sketch, n_modes=2, refine=False)
    return sketch, old, new


def test_later_passes_check_old_and_new_values_wherever_they_lie(stored, tmp_path):
    store = tmp_path / "s.zarr"
    es.append(stored[0], stored[2])
    moved = (tmp_path / "in").rename(tmp_path / "moved")
    for source in (str(moved), DATA[::-1]):
        assert es.audit(es.open_sketch(store), source=source)["pairs"] > 0
    for member in (0, 2):
        files(moved, DATA)
        files(moved, DATA[[member]] + 1)
        with pytest.raises(es.InputError, match="have changed"):
            es.audit(es.open_sketch(store), source=str(moved))


def test_results_are_marked_and_the_shorter_sketch_never_reads_the_longer(stored, tmp_path):
    shorter, _, new = stored
    (tmp_path / "s.zarr/projection/notes.txt").write_text("mine")
    longer = es.append(shorter, new)
    assert (tmp_path / "s.zarr/projection/notes.txt").read_text() == "mine"
    assert (longer.results, longer.outdated) == (["audit", "eof"], ["eof"])
    assert "eof (of the shorter sketch)" in repr(longer)
    modes = longer.load("eof")
    assert modes.summary.startswith("Of the shorter sketch (72 of the 108")
    with pytest.raises(es.InputError, match="another sketch"):
        es.eof_scores(modes, DATA[0], longer)
    with pytest.raises(es.InputError, match="open it again"):
        shorter.take([0])
    es.eof(longer, n_modes=2, refine=False)
    assert es.open_sketch(tmp_path / "s.zarr").outdated == []


def test_the_same_calls_again_lose_and_add_nothing(stored, tmp_path):
    shorter, old, new = stored
    store = tmp_path / "s.zarr"
    values = es.append(shorter, new).projection.values
    before = contents(store)
    assert main(["append", str(store), new]) == 0
    assert es.append(shorter, new).n_samples == 108
    for source in (old, str(tmp_path / "in")):
        assert project(source, store, anomaly="month").n_samples == 108
    assert contents(store) == before
    for spoiled in ("projection/c/1/0", "order/roster/c/0", "zarr.json"):
        (store / spoiled).write_bytes(b"oops" + (store / spoiled).read_bytes()[4:])
        repaired = project(old, store, anomaly="month")
        np.testing.assert_allclose(repaired.projection, values, atol=1e-5)
        assert repaired.outdated == ["eof"]


@pytest.mark.parametrize("options", [{}, {"anomaly": "month", "anomaly_by": "member"}])
def test_chunks_that_do_not_change_are_not_written(tmp_path, options):
    *old, new = files(tmp_path / "in", DATA)
    sketch, chunk = (
        project(old, tmp_path / "s.zarr", **options),
        tmp_path / "s.zarr/projection/c/0/0",
    )
    before, values = chunk.stat(), sketch.take([0])
    assert es.append(sketch, new).n_samples == 108
    assert (chunk.stat().st_ino, chunk.stat().st_mtime_ns) == (before.st_ino, before.st_mtime_ns)
    np.testing.assert_array_equal(sketch.take([0]), values)


LATER = DATA[:, 24:]


@pytest.mark.parametrize(
    ("options", "new", "reason"),
    [
        ({"standardize": True}, LATER, "each cell's scale"),
        ({"missing": "mean"}, LATER, "each cell's fill"),
        ({}, LATER.where(LATER.lon > 0), "its mask would change"),
        ({}, DATA[:, 23:], "already has 3 of the new samples"),
        ({}, DATA[:, 23:].assign_coords(time=DATA.time[23:] + np.timedelta64(9, "D")), "already"),
        ({}, temperatures(3, start="2002", freq="D"), "frequencies differ"),
        ({}, LATER.astype("f8"), "only float32"),
        ({}, LATER.assign_attrs(units="degC"), "units differ"),
        (
            {"season": "DJF", "average": "season"},
            temperatures(3, start="2002"),
            "partly in the old",
        ),
        (
            {"anomaly": "month", "sel": {"time": ":2001-06"}, "anomaly_by": "member"},
            LATER,
            "now have",
        ),
    ],
)
def test_what_cannot_be_exact_changes_nothing(tmp_path, options, new, reason):
    sketch = project(DATA[:, :24], tmp_path / "s.zarr", **options)
    before = contents(tmp_path)
    with pytest.raises(es.InputError, match=reason):
        es.append(sketch, new, sel={"time": "1900:"})
    assert contents(tmp_path) == before


def test_the_advice_of_each_refusal_works_from_the_command(tmp_path, capsys):
    run = temperatures(1, 36)
    old, later = run[:, :24], run[:, 24:]
    store = str(tmp_path / "s.zarr")
    project(files(tmp_path, old), store)
    odd = later.copy(data=later.values - 273.15).assign_attrs(units="degC")
    odd[:, 3] = -7e20  # an empty sample
    # Each cell is split in two along its parallel, so remapping gives the same values back.
    halves = np.add.outer(odd.lon.values, np.array([-1, 1]) * float(odd.lon.diff("lon")[0]) / 4)
    odd = odd.isel(lon=np.repeat(range(odd.sizes["lon"]), 2))
    odd = odd.assign_coords(lon=("lon", halves.ravel(), later.lon.attrs))
    command = ["append", store, *files(tmp_path, odd)]
    for advice in ("--units K", "--remap", "--fill-value=-7e+20"):
        assert main(command)
        assert advice in " ".join(capsys.readouterr().err.replace('"', "").split())
        command += advice.split()
    assert [main(command), main(command)] == [0, 0]
    longer, whole = es.open_sketch(store), run.drop_isel(time=27)
    np.testing.assert_allclose(longer.projection, project(whole).projection, atol=0.01)
    assert_audited(es.audit(longer), as_matrix(whole), 1e-3)  # the new file is opened alike again


def test_units_other_than_the_sketch_has_are_refused():
    with pytest.raises(es.InputError, match="tas has K, and not degC"):
        es.append(project(DATA[:, :24]), LATER, units="degC")


def test_a_file_that_grew_is_appended_in_parts(tmp_path):
    path, store = tmp_path / "tas.nc", tmp_path / "s.zarr"
    DATA[:, :24].to_netcdf(path)
    project(path, store)
    DATA.to_netcdf(path)
    es.append(store, path, sel={"time": "2002:"})
    assert_audited(es.audit(es.open_sketch(store)), as_matrix(DATA), 1e-6)


def test_empty_samples_and_a_flipped_grid(tmp_path):
    data = DATA.copy()
    data[0, 3] = data[2, 5] = np.nan
    old = member_files(data[:2], tmp_path)
    project(old, tmp_path / "s.zarr", anomaly="month")
    member_files(data[2:, :, ::-1], tmp_path)
    longer = es.append(tmp_path / "s.zarr", tmp_path / "tas_r3.nc")
    assert_same(longer, project(old, anomaly="month"))
    assert longer.facts.findings.n_empty_samples == 2
    assert es.audit(longer)["pairs"] > 0


def test_a_stop_while_writing_leaves_one_sketch_or_the_other(stored, tmp_path, monkeypatch):
    shorter, _, new = stored
    pristine, write, found = tmp_path / "s.zarr", Location.write, set()
    expected = {72: shorter.projection.values}
    for last in (None, 20, 60, 100):
        store, writes = shutil.copytree(pristine, tmp_path / f"{last}.zarr"), []

        def failing(self, *parts, writes=writes, last=last):
            writes.append(self)
            if last and len(writes) > last:
                raise OSError("stopped")
            write(self, *parts)

        with monkeypatch.context() as patch:
            patch.setattr(Location, "write", failing)
            if last is None:
                expected[108] = es.append(store, new).projection.values
                continue
            with pytest.raises(OSError, match="stopped"):
                es.append(store, new)
        left = es.open_sketch(store)
        np.testing.assert_array_equal(left.projection, expected[left.n_samples])
        assert left.load("eof").sizes["sample"] == 72
        found.add(left.n_samples)
        np.testing.assert_array_equal(es.append(store, new).projection, expected[108])
    assert found == {72, 108}


def test_an_audit_saved_meanwhile_keeps_its_violation(tmp_path):
    sketch = project(DATA, tmp_path / "s.zarr")
    mild = sketch.audit.copy()
    es.audit(es.open_sketch(tmp_path / "s.zarr"), pairs="all", eps=0.01, source=DATA)
    with pytest.raises(es.InputError, match="is kept"):
        sketch.save("audit", mild)
    assert es.open_sketch(tmp_path / "s.zarr").audit["violations"] > 0


def test_a_read_only_store_is_returned_and_not_appended_to(stored, tmp_path, monkeypatch):
    shorter, old, new = stored
    monkeypatch.setattr("os.access", lambda *_: False)  # root may write anywhere
    monkeypatch.setattr("ensketch_storage.store.claim", None)
    assert project(old, tmp_path / "s.zarr", anomaly="month").identity == shorter.identity
    with pytest.raises(es.InputError, match="is read-only"):
        es.append(shorter, new)

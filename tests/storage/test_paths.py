"""A path is a pattern only where the user wrote one."""

import os
from pathlib import Path

import numpy as np
import pytest

import ensketch as es
from ensketch_storage.discovery import open_sources
from ensketch_storage.location import Location

X = np.random.default_rng(0).random((5, 9))


@pytest.fixture
def twins(tmp_path):
    """A folder whose name, taken for a pattern, matches only the other."""
    for name in ("run[1]", "run1"):
        (tmp_path / name).mkdir()
        np.save(tmp_path / name / "a1.npy", X)
    return tmp_path / "run[1]", tmp_path / "run1"


@pytest.mark.parametrize("given", ["a*.npy", "a[0-9].npy", "~/a?.npy", "../run[1]/*", "**/*.npy"])
def test_brackets_in_a_folder_that_exists(twins, monkeypatch, given):
    monkeypatch.chdir(twins[0])
    monkeypatch.setenv("HOME", str(twins[0]))
    assert [each.name for each in open_sources(given)] == [f"{twins[0]}/a1.npy"]


def test_a_file_that_is_gone_is_not_looked_for_elsewhere(twins, monkeypatch):
    monkeypatch.chdir(twins[0])
    Path("a1.npy").rename("a[1].npy")
    es.project("a[1].npy", k=4, store="out[1].zarr")
    assert es.open_sketch("out[1].zarr").ensemble().n_samples == 5
    Path("a[1].npy").rename("a1.npy")
    with pytest.raises(es.InputError, match="gone"):
        es.open_sketch("out[1].zarr").ensemble()
    Path("a1.npy").unlink()
    for given in ("a1.npy", Location.of(twins[1] / "a[1].npy")):
        with pytest.raises(es.InputError, match="No file matches"):
            open_sources(given)


def test_removing_takes_only_the_named_folder(twins):
    Location.of(twins[0]).remove()
    Location.of(twins[0]).remove()
    assert [each.exists() for each in twins] == [False, True]


def test_brackets_in_a_folder_on_s3(s3, twins):
    for folder in twins:
        Location.of(f"{s3.bucket}/{folder.name}/a1.npy").write((folder / "a1.npy").read_bytes())
    source, out = f"{s3.bucket}/run[1]/a*.npy", f"{s3.bucket}/out[1]"
    Location.of(f"{s3.bucket}/out1/notes").write(b"mine")
    for k in (3, 4):
        es.project(source, k=k, store=out, overwrite=True)
    assert es.open_sketch(out).recipe.files == [f"{s3.bucket}/run[1]/a1.npy"]
    assert Location.of(f"{s3.bucket}/out1/notes").read() == b"mine"


def test_a_path_that_is_not_utf8(tmp_path, monkeypatch):
    odd = tmp_path / os.fsdecode(b"caf\xe9")
    odd.mkdir()
    np.save(odd / "a.npy", X)
    monkeypatch.chdir(odd)
    calls = [(source, None) for source in (odd / "a.npy", tmp_path, tmp_path / "*/*", "a.npy")]
    for source, store in [*calls, (X, odd / "out.zarr"), (X, "out.zarr")]:
        with pytest.raises(es.InputError, match=r"caf\\xe9.* is not UTF-8"):
            es.project(source, k=4, store=store)

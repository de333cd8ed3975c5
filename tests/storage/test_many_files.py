"""Many files are opened by several processes, and share what they store alike."""

import os
import subprocess
import threading
from functools import partial

import numpy as np
import pytest

import ensketch as es
from climate import temperatures
from ensketch.engine.budget import limits
from ensketch.engine.sweep import read_whole
from ensketch.ensemble import parts
from ensketch_storage import deputies, discovery

RUN = temperatures(1, 6, (4, 6)).isel(member=0, drop=True)


@pytest.fixture
def deputies_first(monkeypatch):
    """The caller begins only when its deputies have done all that they can."""

    class AtOnce(threading.Thread):
        def start(self):
            self.run()

    monkeypatch.setattr(deputies, "threading", type("threading", (), {"Thread": AtOnce}))


def write_months(folder, change=lambda month: month):
    for number in range(6):
        month = RUN[number : number + 1]
        (change(month) if number == 3 else month).to_netcdf(folder / f"tas_{number}.nc")


def test_the_caller_does_what_a_deputy_fails_at(deputies_first):
    assert os.getpid() not in deputies.with_deputies([os.getpid] * 3, 2)
    with pytest.raises(ZeroDivisionError):
        deputies.with_deputies([os.getpid, partial(divmod, 1, 0)], 1)
    assert deputies.with_deputies([lambda: 1], 1) == [1]  # which cannot be sent


def test_no_process_need_be_available(monkeypatch):
    def refuse(*_, **__):
        raise OSError

    monkeypatch.setattr(subprocess, "Popen", refuse)
    assert deputies.with_deputies([os.getpid], 2) == [os.getpid()]


def test_files_that_a_deputy_opened_read_the_same(tmp_path, deputies_first, monkeypatch):
    write_months(tmp_path)
    monkeypatch.setattr(discovery, "_FILES_A_DEPUTY", 6)
    monkeypatch.setattr(discovery, "_open_by_format", None)  # this process cannot open any
    with limits(workers=2, memory="1TB"):
        ensemble = es.open_ensemble(tmp_path)
    np.testing.assert_array_equal(read_whole(ensemble.matrix), RUN.values.reshape(6, -1))


def test_a_grid_is_read_again_only_where_it_is_stored_differently(tmp_path, monkeypatch):
    read, real = [], parts.read_grid
    monkeypatch.setattr(parts, "read_grid", lambda s, *rest: read.append(s.name) or real(s, *rest))
    write_months(tmp_path, lambda month: month[:, ::-1])
    found = read_whole(es.open_ensemble(tmp_path).matrix)
    np.testing.assert_array_equal(found, RUN.values.reshape(6, -1))
    assert {name[-4] for name in read} == {"0", "3", "4"}


def test_an_attribute_that_moves_the_grid_is_noticed(tmp_path):
    write_months(tmp_path, lambda x: x.assign_coords(lon=x.lon.assign_attrs(add_offset=7.0)))
    with pytest.raises(es.InputError, match="different grids"):
        es.open_ensemble(tmp_path)

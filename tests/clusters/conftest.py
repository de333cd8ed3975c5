import os
import subprocess

import numpy as np
import pytest
import xarray as xr

from batch_runs import FLAGS, contents
from ensketch.cli.app import main


@pytest.fixture
def slurm(tmp_path, monkeypatch):
    """A cluster file for small jobs on the tests' own Slurm, in a folder with an awkward name."""
    configuration = os.environ.get("ENSKETCH_TEST_SLURM")
    if not configuration:
        pytest.skip("no Slurm: set ENSKETCH_TEST_SLURM to what `.ci/slurm start FOLDER` prints")
    folder = tmp_path / "it's 100% $(touch hacked); #1"
    folder.mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.setenv("SLURM_CONF", configuration)
    file = folder / "my site.yaml"
    file.write_text(
        f"""
        jobqueue:
          slurm:
            name: {tmp_path.name} $(x)
            cores: 1
            memory: 2GiB
            shared-temp-directory: keys
            local-directory: spill; here
            scheduler-options: {{host: 127.0.0.1}}
        """
    )
    yield file
    names = ",".join(f"{tmp_path.name} $(x)-{role}" for role in ("driver", "worker"))
    left = subprocess.check_output(["squeue", "-ho", "%A", "--name", names], text=True).split()
    if left:
        subprocess.run(["scancel", *left], check=True)
    assert not list(tmp_path.rglob("hacked"))


@pytest.fixture(scope="session")
def local(tmp_path_factory):
    """A source and one process's store of it. Made on first use, so free where tests skip."""
    folder = tmp_path_factory.mktemp("local") / "my $HOME's data"

    def made():
        if not folder.exists():
            folder.mkdir()
            time_axis = {"time": xr.date_range("2000-01", periods=240, freq="MS")}
            for member in range(3):
                values = np.random.default_rng(member).standard_normal((240, 72, 144), np.float32)
                dataset = xr.Dataset({"tas": (("time", "y", "x"), values)}, time_axis)
                dataset.to_netcdf(folder / f"tas_r{member + 1}.nc")
            assert main(["run", f"{folder}/*.nc", f"--out={folder}/out.zarr", *FLAGS]) == 0
        return f"{folder}/*.nc", contents(folder / "out.zarr")

    return made

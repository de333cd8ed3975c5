import os
import subprocess

import pytest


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

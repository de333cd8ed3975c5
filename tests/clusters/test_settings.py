import dask
import pytest

from ensketch_clusters.settings import SYSTEMS, load
from ensketch_storage.errors import InputError


@pytest.fixture
def site(tmp_path):
    def read(text, **overrides):
        (tmp_path / "site.yaml").write_text(text)
        return load(tmp_path / "site.yaml", overrides)

    return read


@pytest.mark.parametrize("name", SYSTEMS)
def test_presets_load(name):
    settings = load(name)
    assert settings.system == name
    assert settings.job["cores"] == (None if name == "local" else 8)


def test_flags_beat_the_file_which_beats_dasks_configuration_which_beats_the_preset(site):
    with dask.config.set({"jobqueue.slurm": {"queue": "dask", "account": "dask", "cores": 3}}):
        job = site("jobqueue: {slurm: {account: file, cores: 4}}", cores="5").job
    assert (job["walltime"], job["queue"], job["account"], job["cores"]) == (
        3600,
        "dask",
        "file",
        5,
    )


def test_yaml_does_not_turn_times_and_accounts_into_other_numbers(site):
    job = site("jobqueue:\n  slurm:\n    walltime: 12:00:00\n    account: 0123\n").job
    assert (job["walltime"], job["account"]) == (12 * 3600, "0123")


@pytest.mark.parametrize(
    ("system", "text", "seconds"),
    [("slurm", "1-02:03:04", 93784), ("pbs", "90m", 5400), ("lsf", "01:30", 5400)],
)
def test_wall_times(system, text, seconds):
    assert load(system, {"walltime": text}).job["walltime"] == seconds


def test_options_for_distributed_get_their_types():
    key = "distributed.scheduler.allowed-failures"
    assert load("local", {key: "5"}).dask_config[key] == 5


def test_one_of_several_sections_can_be_chosen(site):
    text = "jobqueue: {pbs: {cores: 2}, moab: {cores: 3}}\nensketch: {system: pbs}"
    assert site(text).job["cores"] == 2


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("jobqueue: {slurm: {waltime: 1h}}", "did you mean 'jobqueue.slurm.walltime'"),
        ("jobqueue: {slurm: {partition: a}}", "did you mean 'jobqueue.slurm.queue'"),
        ("jobqueue: {slurm: {jobs: 2}}", "did you mean 'ensketch.jobs'"),
        ("jobqueue: {slurm: {env_extra: []}}", "job-script-prologue"),
        ("jobqueue: {slrum: {cores: 2}}", "did you mean 'slurm'"),
        ("jobqeue: {slurm: {cores: 2}}", "did you mean 'jobqueue'"),
        ("slurm: {cores: 2}", "did you mean 'jobqueue.slurm'"),
        ("distributed: {worker: {memory: {puase: 0.9}}}", "distributed.worker.memory.pause"),
        ("jobqueue: {slurm: {cores: {count: 2}}}", "jobqueue.slurm.cores"),
        ("jobqueue: {slurm: {cores: 2, cores: 3}}", "cores is repeated"),
        ("jobqueue: {slurm: {cores: 0}}", "at least 1"),
        ("jobqueue: {slurm: {memory: 16}}", "a size such as"),
        ("jobqueue: {slurm: {walltime: 30}}", "a time such as"),
        ('jobqueue: {slurm: {queue: "a\\ntouch x"}}', "one line"),
        ("jobqueue: {slurm: {scheduler-options: {protocol: tcp}}}", "a mapping of"),
        ("jobqueue: {slurm: {scheduler-options: {dashboard_address: '0.0.0.0:1'}}}", "loopback"),
        ("jobqueue: {slurm: {}, pbs: {}}", "ensketch.system"),
        ("jobqueue: [", "not valid YAML"),
        ("", "must hold"),
    ],
)
def test_mistakes_are_named(site, text, message):
    with pytest.raises(InputError, match=message):
        site(text)


def test_mistyped_presets_and_options_are_named():
    with pytest.raises(InputError, match="did you mean 'slurm'"):
        load("slrum")
    with pytest.raises(InputError, match="did you mean 'interface'"):
        load("slurm", {"interfce": "ib0"})

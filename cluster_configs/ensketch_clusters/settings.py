"""A cluster's settings: the preset, then Dask's configuration, the user's file, and the flags."""

import difflib
import os
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import dask.config
import yaml

from ensketch_clusters import values
from ensketch_clusters.systems import BATCH_SYSTEMS
from ensketch_storage.errors import InputError

SYSTEMS = ("local", *BATCH_SYSTEMS)
_TOP_SECTIONS = ("jobqueue", "ensketch", "distributed")
_RENAMED = {
    "extra": "worker-extra-args",
    "env-extra": "job-script-prologue",
    "job-extra": "job-extra-directives",
    "header-skip": "job-directives-skip",
}
_OTHER_WORDS = {"partition": "queue", "time": "walltime", "mem": "memory", "cpus": "cores"}

Flat = dict[str, Any]
"""Settings by their dotted keys."""


@dataclass(frozen=True)
class Settings:
    """`job` describes one worker job or, for "local", all the workers together."""

    system: str
    job: Flat
    jobs: int | None
    driver: Flat
    dask_config: Flat

    @property
    def driver_job(self) -> Flat:
        """A worker job's queue and set-up, at the size of a driver that only directs workers."""
        worker_sizes = ["job-cpu", "job-mem", "ncpus", "mem"]
        if self.system == "pbs":
            worker_sizes.append("resource-spec")
        return self.job | {key: None for key in worker_sizes if key in self.job} | self.driver


def load(target: str | os.PathLike[str], overrides: Mapping[str, object] | None = None) -> Settings:
    """Read a preset's name or a YAML file. `overrides` has keys such as "driver.cores"."""
    target = os.fspath(target)
    tree = {} if target in SYSTEMS else _read(Path(target).expanduser())
    system = target if target in SYSTEMS else _system_of(tree, target)
    section = "ensketch.local." if system == "local" else f"jobqueue.{system}."
    defaults = _jobqueue_defaults()
    preset = _flatten(yaml.safe_load((files(__package__) / f"presets/{system}.yaml").read_text()))
    merged = {key: value for key, value in defaults.items() if key.startswith(section)} | preset

    # Dask's own files are for every cluster that the user starts: take only what applies here.
    in_files = _flatten(dask.config.collect())
    for key in merged:
        value = dask.config.get(key, None)
        if value is not None and (key in in_files or value != defaults.get(key)):
            merged[key] = value

    others = tuple(f"jobqueue.{other}." for other in _systems(defaults) if other != system)
    given = {key: value for key, value in _flatten(tree).items() if not key.startswith(others)}
    given.pop("ensketch.system", None)
    known = [*merged, *_distributed_defaults()]
    for key in given:
        _require_known(key, known, f" in {target}")
    short = {key.removeprefix(section).removeprefix("ensketch."): key for key in known}
    for key, value in _flatten(overrides or {}).items():
        if value is not None:
            _require_known(key, short, f" for a {system} cluster")
            given[short[key]] = value

    merged |= given
    dask_config = {key: _typed(merged.pop(key)) for key in given if key.startswith("distributed.")}
    merged = {key: values.checked(key, value, system) for key, value in merged.items()}
    dask_config["ensketch.stall-timeout"] = f"{merged['ensketch.stall-timeout']}s"
    job, driver = _under(section, merged), _under("ensketch.driver.", merged)
    return Settings(system, job, merged.get("ensketch.jobs"), driver, dask_config)


def _typed(value: object) -> object:
    """A flag's "5" is 5, as in Dask's environment variables."""
    return dask.config.interpret_value(value) if isinstance(value, str) else value


class _Loader(yaml.SafeLoader):
    """YAML 1.1 reads 12:00:00 as 43200 and 0123 as 83, and keeps the last of two equal keys."""

    def integer(self, node: yaml.ScalarNode) -> int | str:
        return int(node.value) if values.is_plain_integer(node.value) else str(node.value)

    def construct_mapping(
        self, node: yaml.MappingNode, deep: bool = False
    ) -> dict[Hashable, object]:
        names = [str(key.value).replace("_", "-") for key, _ in node.value]
        for number, (key, _) in enumerate(node.value):
            if names[number] in names[:number]:
                raise yaml.MarkedYAMLError(None, None, f"{key.value} is repeated", key.start_mark)
        return super().construct_mapping(node, deep)


_Loader.add_constructor("tag:yaml.org,2002:int", _Loader.integer)


def _read(path: Path) -> Flat:
    if not path.is_file():
        raise InputError(
            f"{path} is neither a cluster preset ({', '.join(SYSTEMS)}) nor a file"
            f"{_suggestion(path.name, SYSTEMS)}"
        )
    try:
        with path.open("rb") as file:
            tree = yaml.load(file, _Loader)
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not valid YAML: {' '.join(str(error).split())}.") from None
    if not isinstance(tree, dict):
        raise InputError(f"{path} must hold a 'jobqueue:' or an 'ensketch:' section.")
    return tree


def _system_of(tree: Flat, name: str) -> str:
    headings = [*_TOP_SECTIONS, *(f"jobqueue.{system}" for system in BATCH_SYSTEMS)]
    for key in tree:
        _require_known(str(key), headings, f" in {name}")
    sections = tree.get("jobqueue") or {}
    if not isinstance(sections, dict):
        raise InputError(f"'jobqueue:' in {name} must hold a section, such as 'slurm:'.")
    for section in sections:
        if section not in _systems(_jobqueue_defaults()):
            _require_known(str(section), BATCH_SYSTEMS, f" under jobqueue in {name}")
    chosen = _flatten(tree).get("ensketch.system")
    if not chosen and len(sections) > 1:
        raise InputError(f"{name} describes {', '.join(sections)}: choose with ensketch.system.")
    system = str(chosen or next(iter(sections), "local"))
    if system not in SYSTEMS:
        raise InputError(f"{name} asks for {system}, which is not one of {', '.join(SYSTEMS)}.")
    return system


def _require_known(key: str, known: Iterable[str], where: str) -> None:
    # Some of distributed's keys hold free mappings, such as nanny.environ.
    free = tuple(f"{name}." for name in known if name.endswith(("environ", "resources")))
    if key not in known and not key.startswith(free):
        raise InputError(f"Unknown key {key!r}{where}{_suggestion(key, known)}")


def _suggestion(word: str, known: Iterable[str]) -> str:
    """The end of an error's sentence: the known name that was likely meant, or a full stop."""
    head, _, last = word.lower().rpartition(".")
    last = (_RENAMED | _OTHER_WORDS).get(last, last)
    homes: dict[str, list[str]] = {}
    for name in known:
        homes.setdefault(name.rpartition(".")[2], []).append(name)
    if not (close := difflib.get_close_matches(last, homes, 1)):
        return "."
    meant = difflib.get_close_matches(f"{head}.{close[0]}", homes[close[0]], 1, cutoff=0)[0]
    return f"; did you mean {meant!r}?"


def _flatten(tree: Mapping[str, object], prefix: str = "") -> Flat:
    """Dotted keys, spelled with hyphens: Dask takes underscores for the same."""
    flat: Flat = {}
    for name, value in tree.items():
        free = prefix.endswith(("environ.", "resources."))
        key = prefix + (str(name) if free else str(name).replace("_", "-"))
        if isinstance(value, Mapping) and value and not key.endswith("scheduler-options"):
            flat |= _flatten(value, f"{key}.")
        elif value is not None or not _is_section(key):
            flat[key] = value
    return flat


def _is_section(key: str) -> bool:
    """A heading whose keys are all commented out reads as null."""
    sections = [*_TOP_SECTIONS, "ensketch.local", "ensketch.driver"]
    return key in sections or key.removeprefix("jobqueue.") in SYSTEMS


def _under(prefix: str, flat: Flat) -> Flat:
    return {key.removeprefix(prefix): flat[key] for key in flat if key.startswith(prefix)}


def _systems(defaults: Flat) -> set[str]:
    return {key.split(".")[1] for key in defaults}


def _jobqueue_defaults() -> Flat:
    flat = _library_defaults("dask_jobqueue", "jobqueue.yaml")
    return {key: flat[key] for key in flat if key.rpartition(".")[2] not in _RENAMED}


def _distributed_defaults() -> list[str]:
    keys = _library_defaults("distributed", "distributed.yaml")
    return [*keys, "distributed.nanny.pre-spawn-environ"]


@cache
def _library_defaults(package: str, name: str) -> Flat:
    spec = find_spec(package)  # without importing it: dask_jobqueue writes to the home folder
    assert spec and spec.origin
    return _flatten(yaml.safe_load(Path(spec.origin).with_name(name).read_bytes()))

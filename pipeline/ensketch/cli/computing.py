"""The options that every computing command takes."""

import json
import logging
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from cyclopts import Parameter

from ensketch.cli import collector
from ensketch.cli.flags import Assignments, Switch
from ensketch_storage.errors import InputError

if TYPE_CHECKING:
    from ensketch_clusters.settings import Settings


@Parameter(name="*", group="Computing")
@dataclass(frozen=True, kw_only=True)
class Computing:
    workers: int | None = None
    """Tasks that run at once. Default: one for each core."""
    memory: str | None = None
    """The whole run's memory budget, such as 4GB."""
    cluster: str | None = None
    """Start a cluster: local, slurm, pbs, lsf, sge, or your YAML file."""
    jobs: int | None = None
    """The number of worker jobs on a batch cluster."""
    cluster_option: Assignments = ()
    """KEY=VALUE, over the preset or file, such as queue=compute. May be repeated."""
    scheduler: str | None = None
    """Use a running Dask scheduler: its address or its scheduler file."""
    verbose: Switch = False
    """Tell on stderr which layout and which routes were chosen."""
    json: Switch = False
    """Print one JSON object on stdout."""

    @contextmanager
    def session(self) -> Iterator[None]:
        """Run the block on the resources that were asked for, showing progress."""
        from ensketch.engine.budget import limits
        from ensketch.engine.progress import show_progress

        collector.resume()
        told = _logging_to_stderr() if self.verbose else nullcontext()
        with told, limits(self.workers, self.memory), show_progress(True), self._client():
            yield

    def cluster_settings(self) -> "Settings":
        """Those of --cluster, sized by --workers where nothing more exact was said."""
        from ensketch_clusters.settings import load

        assert self.cluster
        options: dict[str, Any] = {"jobs": self.jobs}
        for option in self.cluster_option:
            key, equals, value = option.partition("=")
            if not equals:
                raise InputError(f"--cluster-option takes KEY=VALUE, not {option!r}.")
            options[key.strip()] = value
        settings = load(self.cluster, options)
        if settings.system == "local":
            size = {"cores": self.workers, "memory": self.memory}
            return load(self.cluster, size | options)
        if self.workers and settings.jobs is None:
            cores = min(self.workers, settings.job["cores"])
            memory = settings.job["memory"] * cores // settings.job["cores"]
            shrunk = {"cores": cores, "memory": memory, "jobs": -(-self.workers // cores)}
            return load(self.cluster, options | shrunk)
        return settings

    def _client(self) -> AbstractContextManager[object]:
        if self.cluster and self.scheduler:
            raise InputError("--cluster starts a cluster and --scheduler joins one: give only one.")
        if not self.cluster and (self.jobs is not None or self.cluster_option):
            raise InputError("--jobs and --cluster-option need --cluster.")
        if self.workers and (self.scheduler or self.jobs):
            other = "--scheduler" if self.scheduler else "--jobs"
            raise InputError(f"{other} settles the number of workers, so leave out --workers.")
        if not (self.cluster or self.scheduler):
            return nullcontext()
        from ensketch_clusters.connecting import join, start

        return closing(join(self.scheduler) if self.scheduler else start(self.cluster_settings()))

    def show(self, facts: Mapping[str, Any], text: str) -> None:
        """Print `facts` under --json, else `text`."""
        print(as_json(facts) if self.json else text)


@contextmanager
def _logging_to_stderr() -> Iterator[None]:
    logger, handler = logging.getLogger("ensketch"), logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(name)s: %(message)s"))
    level = logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)


def as_json(facts: Mapping[str, Any]) -> str:
    return json.dumps(_plain(facts), default=str)


def _plain(value: Any) -> Any:
    """NumPy values as Python's, and NaN as null, which is all that JSON has for it."""
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if getattr(getattr(value, "dtype", None), "kind", "") in ("M", "m"):
        value = value.astype(f"{value.dtype.kind}8[us]")  # nanoseconds would list as integers
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and value - value != 0 else value


DEFAULTS = Computing()

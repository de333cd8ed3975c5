"""The memory limit of a batch job or container. Dask's own lookup misses a job's nested cgroup."""

from contextlib import suppress
from functools import cache
from math import inf
from pathlib import Path


@cache
def job_memory(root: Path = Path("/")) -> float:
    found, listing = [inf], root / "proc/self/cgroup"
    for line in listing.read_text().splitlines() if listing.exists() else ():
        _, controller, group = line.split(":", 2)
        name = "memory.limit_in_bytes" if controller else "memory.max"
        for folder in (Path(group), *Path(group).parents):
            with suppress(OSError, ValueError):  # no such limit, or "max"
                found.append(
                    int((root / f"sys/fs/cgroup/{controller}/{folder}/{name}").read_text())
                )
    return min(found)

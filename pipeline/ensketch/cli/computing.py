"""The options that every computing command takes."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Annotated, Any

from cyclopts import Parameter


@Parameter(name="*", group="Computing")
@dataclass(frozen=True, kw_only=True)
class Computing:
    workers: int | None = None
    """Tasks that run at once. Default: one for each core."""
    memory: str | None = None
    """The whole run's memory budget, such as 4GB."""
    json: Annotated[bool, Parameter(negative="")] = False
    """Print one JSON object on stdout."""

    @contextmanager
    def session(self) -> Iterator[None]:
        """Run the block on the resources that were asked for, showing progress."""
        from ensketch.graphs.budget import limits
        from ensketch.graphs.progress import show_progress

        with limits(self.workers, self.memory), show_progress(True):
            yield

    def show(self, facts: Mapping[str, Any], text: str) -> None:
        """Print `facts` under --json, else `text`."""
        print(json.dumps(_plain(facts)) if self.json else text)


def _plain(value: Any) -> Any:
    """NumPy values as Python's, and NaN as null, which is all that JSON has for it."""
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and value - value != 0 else value


DEFAULTS = Computing()

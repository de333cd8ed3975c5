"""The results beside a sketch: groups that are replaced in full or not at all."""

import json
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from ensketch_storage import groups
from ensketch_storage.claim import ClaimedError, claim
from ensketch_storage.discovery import SKETCH_FOLDER
from ensketch_storage.errors import DamagedError
from ensketch_storage.groups import METADATA, Files
from ensketch_storage.location import Location

_TURN_SECONDS = 600


@dataclass(frozen=True)
class Results:
    """`own` is always the files of the sketch itself. Changes are made inside `turn`."""

    place: Location

    @property
    def staged(self) -> Location:
        return self.place / SKETCH_FOLDER / "staged"

    @contextmanager
    def turn(self) -> Iterator[None]:
        """Analyses may run side by side on one sketch; they take turns only to save."""
        private, deadline = self.place / SKETCH_FOLDER, time.monotonic() + _TURN_SECONDS
        if private.local:
            private.fs.makedirs(private.path, exist_ok=True)
        with private.reaching(), ExitStack() as held:
            while True:
                try:
                    held.enter_context(claim(private.fs, private.path))
                    break
                except ClaimedError:
                    if time.monotonic() > deadline:
                        raise
                    time.sleep(0.5)
            yield

    def names(self, own: Files) -> list[str]:
        taken = {key.partition("/")[0] for key in own}
        names = {*self.place.children(), *self.staged.children()} - taken
        return sorted(name for name in names if name.isidentifier() and self.whole_copy(name))

    def whole_copy(self, name: str) -> Location | None:
        places = self.place / name, self.staged / name
        return next((place for place in places if (place / METADATA).exists()), None)

    def replace(self, name: str, files: Files, own: Files) -> None:
        """The earlier result goes only when the new one is staged in full."""
        self._unstage(name)
        try:
            groups.replace(self.staged / name, files)
            # xarray trusts the root's list of groups, and would fill in what is absent.
            (self.place / METADATA).write(self.root(own, without=name))
        except OSError:
            with suppress(OSError):
                (self.staged / name).remove()
            raise
        (self.place / name / METADATA).remove()
        self._unstage(name, files)
        (self.staged / name).remove()
        (self.place / METADATA).write(self.root(own))

    def mend(self, own: Files) -> None:
        """Finish interrupted saves, and rewrite consolidated metadata where it differs.

        No checksum covers that metadata, since we do not read it, but xarray does.
        """
        for name in self.names(own):
            with suppress(DamagedError):
                self._unstage(name)
                _ensure(self.place / name, groups.read(self.place / name, METADATA)[METADATA])
        self.staged.remove()
        _ensure(self.place, self.root(own))

    def root(self, own: Files, without: str = "") -> bytes:
        """The root's metadata, with the saved results consolidated into it."""
        files = dict(own)
        for name in set(self.names(own)) - {without}:
            with suppress(DamagedError):  # also one that is only staged
                nodes = groups.read(self.place / name, METADATA)
                files |= {f"{name}/{key}": data for key, data in nodes.items()}
        return groups.consolidated(json.loads(own[METADATA]), files)

    def _unstage(self, name: str, files: Files | None = None) -> None:
        final, staged = self.place / name, self.staged / name
        if self.whole_copy(name) != staged:
            return
        if final.local:
            final.remove()
            Path(staged.path).rename(final.path)
        else:  # object stores cannot rename
            groups.replace(final, files or groups.read(staged))


def _ensure(group: Location, metadata: bytes) -> None:
    if (group / METADATA).read() != metadata:
        (group / METADATA).write(metadata)

"""The results beside a sketch: groups that are replaced in full or not at all."""

import json
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field

import xarray as xr

from ensketch_storage import groups
from ensketch_storage.claim import ClaimedError, claim
from ensketch_storage.discovery import SKETCH_FOLDER
from ensketch_storage.errors import DamagedError, InputError
from ensketch_storage.groups import METADATA, Files
from ensketch_storage.ledger import SAVED_AS, Ledger
from ensketch_storage.location import Location

_TURN_SECONDS = 600


@contextmanager
def turn(store: Location) -> Iterator[None]:
    """Analyses may run side by side on one sketch; they take turns only to save."""
    private, deadline = store / SKETCH_FOLDER, time.monotonic() + _TURN_SECONDS
    if private.local:
        private.fs.makedirs(private.path, exist_ok=True)
    with private.reaching(), ExitStack() as stack:
        while True:
            try:
                stack.enter_context(claim(private))
                break
            except ClaimedError:
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.5)
        yield


@dataclass(frozen=True)
class Results:
    """The results of one sketch."""

    place: Location
    own: Files
    """The metadata of the sketch itself."""
    belongs: Callable[[Mapping[str, object]], bool]
    """Whether a group with these attributes was found from this sketch."""
    written: dict[str, str] = field(default_factory=dict)
    """The version of each result that was saved through this object."""
    outdated: Callable[[Mapping[str, object]], bool] = lambda _: False
    """Whether a group that belongs was found before the sketch became longer."""

    @property
    def _staged(self) -> Location:
        return self.place / SKETCH_FOLDER / "staged"

    @property
    def current(self) -> bool:
        """Whether the store still holds their sketch."""
        return groups.is_at(self.place, self.own)

    def names(self) -> list[str]:
        return self._names() if self.current else []

    def _names(self) -> list[str]:
        taken = {key.partition("/")[0] for key in self.own}
        names = {*self.place.children(), *self._staged.children()} - taken
        return sorted(name for name in names if name.isidentifier() and self._is_ours(name))

    def load(self, name: str) -> xr.Dataset:
        self._require_current()
        result = groups.as_dataset(self._read(name))
        result.attrs.pop(SAVED_AS, None)
        return result

    def version(self, name: str) -> str | None:
        """Tells one saved result from another. None if it is absent, damaged or outdated."""
        with suppress(InputError):
            files = self._read(name)
            if not self.outdated(json.loads(files[METADATA])["attributes"]):
                return groups.version(files)
        return None

    def attributes(self, name: str) -> dict[str, object]:
        """Those of a saved result, unchecked."""
        return groups.attributes(self._home(name))

    def superseded(self, name: str) -> bool:
        """Whether a result that was saved through this object has given way to a later one."""
        found = self.attributes(name) if name in self.written else {}
        later = groups.CHECKSUMS in found and found[groups.CHECKSUMS] != self.written[name]
        return later and self.belongs(found)

    def save(self, name: str, result: xr.Dataset, check: Callable[[], None] | None = None) -> None:
        """The earlier result goes only when the new one is staged in full.

        `check` may raise to prevent that. Nobody else saves between it and the saving.
        """
        self.written.pop(name, None)
        files = encoded(name, result)
        with turn(self.place):
            self._require_current()
            if check:
                check()
            self._replace(name, files)
        self.written[name] = groups.version(files)

    def _require_current(self) -> None:
        if not self.current:
            raise InputError(f"{self.place} was replaced or removed after it was opened.")

    def _replace(self, name: str, files: Files) -> None:
        self._unstage(name)
        Ledger(self.place).require_room([f"{name}/{key}" for key in files])
        others = self._metadata(without=name)
        try:
            (self._staged / name).remove()
            groups.write(self._staged / name, files)
            # xarray trusts the root's list of groups, and would fill in what is absent.
            (self.place / METADATA).write(self._root_of(others))
        except OSError:
            with suppress(OSError):
                (self._staged / name).remove()
            raise
        self._unstage(name, files)
        own = {f"{name}/{key}": data for key, data in files.items()}
        (self.place / METADATA).write(self._root_of(others | own))

    def add(self, name: str, result: xr.Dataset) -> None:
        """For a store that is not yet whole, and so has no readers."""
        self.put(name, encoded(name, result))

    def put(self, name: str, files: Files) -> None:
        """`add`, for a result that is encoded."""
        self._unstage(name)
        self._publish(name, files)
        self.written[name] = groups.version(files)

    def mend(self) -> None:
        """Finish interrupted saves, and rewrite consolidated metadata where it differs.

        No checksum covers that metadata, since we do not read it, but xarray does.
        """
        for name in self._names():
            with suppress(DamagedError):
                self._unstage(name)
                _ensure(self.place / name, groups.read(self.place / name, METADATA)[METADATA])
        self._staged.remove()
        _ensure(self.place, self.root())

    def root(self) -> bytes:
        """The root's metadata, with the saved results consolidated into it."""
        return self._root_of(self._metadata())

    def _root_of(self, files: Files) -> bytes:
        return groups.consolidated(json.loads(self.own[METADATA]), files)

    def _metadata(self, without: str = "") -> Files:
        """That of the sketch and of its sound results."""
        files = dict(self.own)
        for name in set(self._names()) - {without}:
            with suppress(DamagedError):  # also one that is only staged
                nodes = groups.read(self.place / name, METADATA)
                files |= {f"{name}/{key}": data for key, data in nodes.items()}
        return files

    def _home(self, name: str) -> Location:
        """A result that is staged in full is the newer one."""
        staged = self._staged / name
        return staged if (staged / METADATA).exists() else self.place / name

    def _is_ours(self, name: str) -> bool:
        try:
            return self.belongs(groups.checked_attributes(self._home(name)))
        except PermissionError:  # someone's private folder
            return False
        except DamagedError:  # which loading it will report
            key = f"{name}/{METADATA}"
            return (self.place / key).exists() and key in Ledger(self.place).entries([name])

    def _read(self, name: str) -> Files:
        home = self._home(name)
        if not (home / METADATA).exists():
            raise InputError(f"{self.place} holds no result named {name!r}.")
        files = groups.read(home)
        if not self.belongs(json.loads(files[METADATA])["attributes"]):
            raise InputError(
                f"The {name} in {self.place} is that of another sketch; run it on this one."
            )
        return files

    def _unstage(self, name: str, files: Files | None = None) -> None:
        staged = self._staged / name
        if (staged / METADATA).exists():
            with suppress(DamagedError):
                self._publish(name, files or groups.read(staged))
            (staged / METADATA).remove()
            staged.remove()

    def _publish(self, name: str, files: Files) -> None:
        ledger = Ledger(self.place)
        ledger.remove([name])
        ledger.enter([f"{name}/{key}" for key in files])
        groups.write(self.place / name, files)


def encoded(name: str, result: xr.Dataset) -> Files:
    """The files of a result that is saved under this name."""
    return groups.as_files({"": result.assign_attrs({SAVED_AS: name})})


def _ensure(group: Location, metadata: bytes) -> None:
    if (group / METADATA).read() != metadata:
        (group / METADATA).write(metadata)

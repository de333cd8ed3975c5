"""The sketch store: a Zarr v3 group that opens only once it is whole."""

import json
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
import zarr
from numpy.typing import NDArray

from ensketch_storage import groups
from ensketch_storage.claim import ClaimedError, claim
from ensketch_storage.codecs import checksum
from ensketch_storage.discovery import SKETCH_FOLDER
from ensketch_storage.errors import DamagedError, InputError
from ensketch_storage.groups import METADATA, Files
from ensketch_storage.location import Location
from ensketch_storage.shelf import Shelf
from ensketch_storage.zarr_chunks import ZarrArray

FORMAT_VERSION = 1
_SAVE_WAIT_SECONDS = 600


@dataclass(frozen=True)
class ChunkWriter:
    """Writes the chunks of a `RowArray`, each by one task, in the bytes that Zarr would."""

    array: Location
    height: int

    def __call__(self, number: int, values: NDArray[Any]) -> None:
        if len(values) < self.height:
            values = np.pad(values, ((0, self.height - len(values)), (0, 0)))
        data = (
            np.ascontiguousarray(values, values.dtype.newbyteorder("<")).reshape(-1).view(np.uint8)
        )
        (self.array / f"c/{number}/0").write(data.data, checksum(data).to_bytes(4, "little"))

    def reader(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> ZarrArray:
        return ZarrArray(
            name=str(self.array),
            shape=shape,
            dtype=dtype.newbyteorder("<"),
            chunks=(self.height, shape[1]),
            fill=np.nan,
            home=self.array,
            chain=({"id": "crc32c"},),
        )


@dataclass(frozen=True)
class SketchStore:
    place: Location
    _seen: list[str] = field(default_factory=list, compare=False, repr=False)
    """Which sketch this object first found here, to notice when it has been replaced."""

    @property
    def shelf(self) -> Shelf:
        """Named for the recipe, so that a straggler from an earlier run cannot add to it."""
        recipe = json.dumps(self.started_recipe()).encode()
        return Shelf(self._private / "work" / sha256(recipe).hexdigest()[:12])

    @property
    def _private(self) -> Location:
        return self.place / SKETCH_FOLDER

    @property
    def whole(self) -> bool:
        return (self.place / METADATA).exists()

    @property
    def ours(self) -> bool:
        return self._private.exists() or "ensketch_version" in self._attributes()

    def _attributes(self) -> dict[str, Any]:
        with suppress(FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError):
            return dict(json.loads((self.place / METADATA).read())["attributes"])
        return {}

    @contextmanager
    def claimed(self) -> Iterator[Callable[[], None]]:
        """Become the only writer of a store that is new, empty or one of ours."""
        place = self.place
        others = [name for name in place.children() if not name.startswith(".claim")]
        if (others or place.fs.isfile(place.path)) and not self.ours:
            raise InputError(f"{place} holds something that is not a sketch; choose another path.")
        created = not place.exists()
        if place.local:
            try:
                place.fs.makedirs(place.path, exist_ok=True)
            except (NotADirectoryError, FileExistsError, PermissionError) as error:
                raise InputError(f"Cannot create {place}: {error.strerror}.") from None
        try:
            with place.reaching(), claim(place.fs, place.path) as confirm:
                yield confirm
        finally:
            if place.local and created:
                with suppress(OSError):
                    place.fs.rmdir(place.path)  # only if the run left nothing in it

    @contextmanager
    def _changing_results(self) -> Iterator[None]:
        """Analyses may run side by side on one sketch; they take turns only to save."""
        private, deadline = self._private, time.monotonic() + _SAVE_WAIT_SECONDS
        if private.local:
            private.fs.makedirs(private.path, exist_ok=True)
        with private.reaching(), ExitStack() as turn:
            while True:
                try:
                    turn.enter_context(claim(private.fs, private.path))
                    break
                except ClaimedError:
                    if time.monotonic() > deadline:
                        raise
                    time.sleep(0.5)
            yield

    def note(self, name: str) -> Any:
        """What `leave_note` left, or None if it is absent or damaged."""
        with suppress(FileNotFoundError, ValueError, KeyError, TypeError, AttributeError):
            text, expected = json.loads((self._private / f"{name}.json").read())
            if checksum(text.encode()) == expected:
                return json.loads(text)
        return None

    def leave_note(self, name: str, value: Any) -> None:
        text = json.dumps(value)
        (self._private / f"{name}.json").write(json.dumps([text, checksum(text.encode())]).encode())

    def started_recipe(self) -> dict[str, Any] | None:
        """What the latest run was started with, or None if nothing readable says so."""
        recipe: dict[str, Any] | None = self.note("recipe")
        return recipe

    def start(self, recipe: Mapping[str, Any]) -> None:
        """Begin new work. A sketch that is here already stays whole until `clear`."""
        (self._private / "work").remove()
        self.mark_outdated()
        self.leave_note("recipe", recipe)

    def mark_outdated(self) -> None:
        """What is here is to be replaced, not repaired: `clear` will take the results too."""
        self._outdated.write(b"")

    @property
    def _outdated(self) -> Location:
        return self._private / "work" / "outdated"

    def clear(self) -> None:
        """Make way for the sketch's new files, and keep the work in progress."""
        with self._changing_results():
            (self.place / METADATA).remove()
            if self._outdated.exists():
                self._remove_contents()
                self._outdated.remove()

    def _remove_contents(self) -> None:
        for name in ("staged", "run"):
            (self._private / name).remove()
        for name in self.place.children():
            if name != SKETCH_FOLDER and not name.startswith(".claim"):
                (self.place / name).remove()

    def abandon(self) -> None:
        """Forget an unfinished run, so that any recipe may follow it."""
        if self.whole:
            (self._private / "work").remove()
            (self._private / "recipe.json").remove()
        else:
            self._remove_contents()
            self._private.remove()

    def writer(self, name: str, height: int) -> ChunkWriter:
        return ChunkWriter(self.place / name, height)

    def commit(self, files: Files, results: Mapping[str, xr.Dataset]) -> None:
        """Write the small files around the chunks, and so make the store whole."""
        for name, result in results.items():
            _replace(self.place / name, groups.encode({"": result}))
        groups.write(self.place, files | {METADATA: self._root(files)})
        self._seen[:] = [groups.identity(files)]
        self.tidy()

    def mend_metadata(self) -> None:
        """Rewrite the consolidated metadata where it differs. No checksum covers it, since we do
        not read it, but xarray does."""
        files = self.read()
        with self._changing_results():
            for name in self.results(files):
                with suppress(DamagedError):
                    self._finish_saving(name)
                    _ensure(self.place / name, groups.read(self.place / name, METADATA)[METADATA])
            (self._private / "staged").remove()
            _ensure(self.place, self._root(files))

    def tidy(self) -> None:
        """Drop finished work, and the files that killed writers left half written."""
        (self._private / "work").remove()
        if self.place.local:
            with self._changing_results():
                for name in self.place.stamps():
                    if name.endswith(".partial"):
                        (self.place / name).remove()

    def read(self) -> Files:
        """The store's small files, checked."""
        if not self.place.exists():
            raise InputError(f"There is no sketch at {self.place}.")
        if not self.ours:
            raise InputError(f"{self.place} is not a sketch store.")
        if not self.whole:
            raise InputError(
                f"{self.place} is unfinished; run the same projection again to resume."
            )
        version = self._attributes().get("format_version")
        if isinstance(version, int) and version > FORMAT_VERSION:
            raise InputError(
                f"{self.place} has format version {version}, and this ensketch reads up to "
                f"{FORMAT_VERSION}; upgrade it."
            )
        files = groups.read(self.place)
        self._seen[:] = self._seen or [groups.identity(files)]
        return files

    def reader(self, files: Files, name: str) -> ZarrArray:
        array = zarr.open_array(groups.as_store(files), path=name, mode="r")
        return self.writer(name, array.chunks[0]).reader(array.shape, array.dtype)

    def require_chunks(self, array: Any) -> None:
        """A listing finds absent and short chunks at once; checksums find the rest when read."""
        sizes = array.home.stamps()
        for number in range(-(-array.shape[0] // array.chunks[0])):
            if sizes.get(array.key((number, 0)), [0])[0] != array.decoding_bytes + 4:
                raise DamagedError(
                    f"Chunk {number} of {array.name} is absent or truncated; "
                    "run the same projection again to repair it."
                )

    def results(self, files: Files) -> list[str]:
        """The groups that were saved after `files` were committed."""
        own = {key.partition("/")[0] for key in files}
        names = {*self.place.children(), *(self._private / "staged").children()} - own
        return sorted(name for name in names if name.isidentifier() and self._whole_copy(name))

    def load(self, name: str) -> xr.Dataset:
        place = self._whole_copy(name)
        if place is None:
            raise InputError(f"{self.place} holds no result named {name!r}.")
        return groups.decode(groups.read(place))

    def version_of(self, name: str) -> str | None:
        """Tells one saved result from another. None if there is none, or it is damaged."""
        with suppress(DamagedError):
            if place := self._whole_copy(name):
                return groups.identity(groups.read(place))
        return None

    def save(self, name: str, result: xr.Dataset) -> None:
        """Replace a result. The earlier one goes only when the new one is staged in full."""
        files, staged = groups.encode({"": result}), self._private / "staged" / name
        with self._changing_results():
            own = self.read()
            if groups.identity(own) != self._seen[0]:
                raise InputError(f"{self.place} was replaced meanwhile; run {name} on it again.")
            self._finish_saving(name)
            try:
                _replace(staged, files)
                # xarray trusts the root's list of groups, and would fill what is absent.
                (self.place / METADATA).write(self._root(own, without=name))
            except OSError:
                with suppress(OSError):
                    staged.remove()
                raise
            (self.place / name / METADATA).remove()
            self._finish_saving(name, files)
            staged.remove()
            (self.place / METADATA).write(self._root(own))

    def _finish_saving(self, name: str, files: Files | None = None) -> None:
        final, staged = self.place / name, self._private / "staged" / name
        if self._whole_copy(name) != staged:
            return
        if final.local:
            final.remove()
            Path(staged.path).rename(final.path)
        else:  # object stores cannot rename
            _replace(final, files or groups.read(staged))

    def _whole_copy(self, name: str) -> Location | None:
        places = self.place / name, self._private / "staged" / name
        return next((place for place in places if (place / METADATA).exists()), None)

    def _root(self, files: Files, without: str = "") -> bytes:
        """The root's metadata, with the saved results consolidated into it."""
        files = dict(files)
        for name in set(self.results(files)) - {without}:
            with suppress(DamagedError):  # also one that is only staged
                nodes = groups.read(self.place / name, METADATA)
                files |= {f"{name}/{key}": data for key, data in nodes.items()}
        return groups.consolidated(json.loads(files[METADATA]), files)


def _ensure(group: Location, metadata: bytes) -> None:
    if (group / METADATA).read() != metadata:
        (group / METADATA).write(metadata)


def _replace(place: Location, files: Files) -> None:
    (place / METADATA).remove()
    place.remove()
    groups.write(place, files)

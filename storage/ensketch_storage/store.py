"""The sketch store: a Zarr v3 group that opens only once it is whole."""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from hashlib import sha256
from pathlib import Path
from typing import Any

import xarray as xr
import zarr

from ensketch_storage import groups
from ensketch_storage.chunk_writer import ChunkWriter
from ensketch_storage.claim import claim
from ensketch_storage.codecs import checksum
from ensketch_storage.discovery import SKETCH_FOLDER
from ensketch_storage.errors import DamagedError, InputError
from ensketch_storage.groups import METADATA, Files
from ensketch_storage.location import Location
from ensketch_storage.results import Results
from ensketch_storage.shelf import Shelf
from ensketch_storage.zarr_chunks import ZarrArray

FORMAT_VERSION = 1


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
    def _results(self) -> Results:
        return Results(self.place)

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
        with self._results.turn():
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

    def mark_doubtful(self) -> None:
        """The input looked damaged. If it is then replaced, that is no change to be refused."""
        self.leave_note("work/doubtful", True)

    @property
    def doubtful(self) -> bool:
        return bool(self.note("work/doubtful"))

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
            groups.replace(self.place / name, groups.encode({"": result}))
        groups.write(self.place, files | {METADATA: self._results.root(files)})
        self._seen[:] = [groups.identity(files)]
        self.tidy()

    def mend_results(self) -> None:
        with self._results.turn():
            self._results.mend(self.read())

    def tidy(self) -> None:
        """Drop finished work, and the files that killed writers left half written."""
        (self._private / "work").remove()
        if self.place.local:
            with self._results.turn():
                for partial in list(Path(self.place.path).rglob("*.partial")):
                    partial.unlink(missing_ok=True)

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
        return self._results.names(files)

    def load(self, name: str) -> xr.Dataset:
        place = self._results.whole_copy(name)
        if place is None:
            raise InputError(f"{self.place} holds no result named {name!r}.")
        return groups.decode(groups.read(place))

    def version_of(self, name: str) -> str | None:
        """Tells one saved result from another. None if there is none, or it is damaged."""
        with suppress(DamagedError):
            if place := self._results.whole_copy(name):
                return groups.identity(groups.read(place))
        return None

    def save(self, name: str, result: xr.Dataset) -> None:
        files = groups.encode({"": result})
        with self._results.turn():
            own = self.read()
            if groups.identity(own) != self._seen[0]:
                raise InputError(f"{self.place} was replaced meanwhile; run {name} on it again.")
            self._results.replace(name, files, own)

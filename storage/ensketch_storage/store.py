"""The sketch store: a Zarr v3 group that opens only once it is whole."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from hashlib import sha256
from typing import Literal, Self

import numpy as np
import xarray as xr

from ensketch_storage import groups
from ensketch_storage.checkpoints import Checkpoints
from ensketch_storage.chunk_writer import ChunkWriter, SketchArray
from ensketch_storage.claim import Permit, claim
from ensketch_storage.codecs import checksum
from ensketch_storage.discovery import SKETCH_FOLDER
from ensketch_storage.errors import DamagedError, InputError
from ensketch_storage.groups import METADATA, Files
from ensketch_storage.ledger import LARGE_ARRAYS, Ledger
from ensketch_storage.location import Location
from ensketch_storage.notes import Notes
from ensketch_storage.results import Results, encoded, turn

FORMAT_VERSION = 2
_SETTINGS = "run.toml"

Mark = Literal["outdated", "doubtful"]
"""What is known of the work in progress. "outdated": the user asked to replace what is here,
results too. "doubtful": the input looked damaged, so other input may take its place."""


@dataclass(frozen=True)
class SketchStore:
    place: Location
    permit: Permit | None = None
    """What the writers of a claimed store check before each write."""

    @property
    def notes(self) -> Notes:
        return Notes(self.place)

    @property
    def ledger(self) -> Ledger:
        return Ledger(self.place)

    @property
    def checkpoints(self) -> Checkpoints:
        """Named for the recipe, so that no other run's work is taken for this one's."""
        recipe = json.dumps(self.notes.read("recipe")).encode()
        return Checkpoints(self._private / "work" / sha256(recipe).hexdigest()[:12], self.permit)

    @property
    def _private(self) -> Location:
        return self.place / SKETCH_FOLDER

    @property
    def _longer(self) -> Location:
        """Where the files of a longer sketch wait until they replace this one's."""
        return self._private / "work" / "longer"

    @property
    def whole(self) -> bool:
        return (self.place / METADATA).exists()

    @property
    def ours(self) -> bool:
        return self._private.exists() or "ensketch_version" in groups.attributes(self.place)

    @property
    def read_only(self) -> bool:
        """Whether it is a local folder that this process may not write to."""
        place = self.place
        return place.local and place.exists() and not os.access(place.path, os.W_OK)

    @contextmanager
    def claimed(self) -> Iterator[Self]:
        """Become the only writer of a store that is new, empty or one of ours."""
        place = self.place
        others = [name for name in place.children() if not name.startswith(".claim")]
        if (others or place.fs.isfile(place.path)) and not self.ours:
            raise InputError(f"{place} holds something that is not a sketch; choose another path.")
        if self.read_only:
            raise InputError(f"{place} is read-only; make it writable, or work on a copy.")
        created = not place.exists()
        if place.local:
            try:
                place.fs.makedirs(place.path, exist_ok=True)
            except (NotADirectoryError, FileExistsError, PermissionError) as error:
                raise InputError(f"Cannot create {place}: {error.strerror}.") from None
        try:
            with place.reaching(), claim(place) as permit:
                self._finish_extending()
                yield replace(self, permit=permit)
        finally:
            if place.local and created:
                with suppress(OSError):
                    place.fs.rmdir(place.path)  # only if the run left nothing in it

    def start(self, recipe: Mapping[str, object]) -> None:
        """Begin new work. A sketch that is here already stays whole until `clear`."""
        (self._private / "work").remove()
        self.notes.write("recipe", recipe)

    def mark(self, name: Mark, on: bool = True) -> None:
        self.notes.write(f"work/{name}", on or None)

    def marked(self, name: Mark) -> bool:
        return bool(self.notes.read(f"work/{name}"))

    def clear(self) -> None:
        """Make way for the sketch's new files, and keep the work in progress."""
        self._confirm()
        with turn(self.place):
            self.ledger.mend()  # the root's list of files is about to go
            (self._longer / METADATA).remove()
            (self.place / METADATA).remove()
            self._remove_contents()

    def _remove_contents(self) -> None:
        if not self.marked("outdated"):
            return self.ledger.remove(LARGE_ARRAYS)  # an earlier try may have cut other chunks
        if self._wrote_settings():
            (self.place / _SETTINGS).remove()
        for name in ("staged", "run", "axes"):
            (self._private / name).remove()
        self.ledger.remove()
        return self.mark("outdated", False)

    def keep_settings(self, text: str) -> bool:
        """Write a run's settings into the store, unless the user's own file is in their place."""
        file, data = self.place / _SETTINGS, text.encode()
        if file.exists() and not self._wrote_settings() and file.read() != data:
            return False
        file.remove()
        self.notes.write("run/settings", checksum(data))
        file.write(data)
        return True

    def _wrote_settings(self) -> bool:
        with suppress(OSError):
            return bool(
                checksum((self.place / _SETTINGS).read()) == self.notes.read("run/settings")
            )
        return False

    def abandon(self) -> None:
        """Forget an unfinished run, so that any recipe may follow it."""
        self._confirm()
        if not self.whole:
            self._remove_contents()
        (self._private / "work").remove()
        self.notes.write("recipe", None)
        if self.place.local and len(self.place.children()) <= 2:  # it and the claim
            with suppress(OSError):
                self.place.fs.rmdir(self._private.path)

    def _confirm(self) -> Permit:
        assert self.permit, "the store must be claimed"
        self.permit.require()
        return self.permit

    def writer(self, name: str, height: int) -> ChunkWriter:
        return ChunkWriter(self.place / name, height, self._confirm())

    def commit(self, files: Files, results: Results, first: Mapping[str, xr.Dataset]) -> None:
        """Write the small files and the `first` results, and so make the store whole."""
        self._confirm()
        self.ledger.enter(files)
        for name, result in first.items():
            results.add(name, result)
        groups.write(self.place, files | {METADATA: results.root()})
        self.tidy()

    def longer_writers(self, height: int) -> dict[str, ChunkWriter]:
        """For those chunks of a longer sketch that differ. The store stays as it is."""
        permit = self._confirm()
        (self._longer / METADATA).remove()
        self._longer.remove()
        return {name: ChunkWriter(self._longer / name, height, permit) for name in LARGE_ARRAYS}

    def extend(
        self, files: Files, first: Mapping[str, xr.Dataset], owners: tuple[str, list[str]]
    ) -> None:
        """Put the longer sketch in this one's place, with its small files and `first` results.

        It is committed when the shorter one's root goes. Whoever comes next can finish the rest.
        `owners` are the attribute that names a result's sketch, and the names that belong here.
        """
        chunks = [key for key in self._longer.stamps() if key.startswith(LARGE_ARRAYS)]
        self.ledger.require_room([f"{key.rpartition('/')[0]}/{METADATA}" for key in chunks])
        self.ledger.require_room([*files, *(f"{name}/{METADATA}" for name in first)])
        for name, result in first.items():
            groups.write(self._longer / "results" / name, encoded(name, result))
        self.notes.write("work/longer/owners", owners)
        groups.write(self._longer, files)
        with turn(self.place):
            self._confirm()
            self.ledger.enter([*self.ledger.entries(), *files])  # the root's list is about to go
            (self.place / METADATA).remove()
            self._move_in(files)

    def _finish_extending(self) -> None:
        if self.whole or not (self._longer / METADATA).exists():
            return
        if self.read_only:
            raise InputError(
                f"An append to {self.place} was cut short; open it once with leave to write."
            )
        with turn(self.place):  # which a live append holds until it has finished
            if not self.whole:
                self._move_in(groups.read(self._longer))

    def _move_in(self, files: Files) -> None:
        """Each step can be taken again, since the waiting files stay until the root is back."""
        for name in (name for name in LARGE_ARRAYS if f"{name}/{METADATA}" in files):
            self.array(files, name).take_over(self._longer / name)
        groups.write(self.place, {key: data for key, data in files.items() if key != METADATA})
        self.notes.write("recipe", json.loads(json.loads(files[METADATA])["attributes"]["recipe"]))
        own = {key: data for key, data in files.items() if key.endswith(METADATA)}
        attribute, owners = self.notes.read("work/longer/owners")
        results = Results(self.place, own, lambda found: found.get(attribute) in owners)
        for name in (self._longer / "results").children():
            results.put(name, groups.read(self._longer / "results" / name))
        (self.place / METADATA).write(results.root())
        (self._longer / METADATA).remove()

    def tidy(self) -> None:
        """Drop finished work, and the files that killed writers left half written."""
        (self._private / "work").remove()
        if self.place.local:
            with turn(self.place):
                self.ledger.remove_partials()

    def mend(self, results: Results) -> None:
        """Tidy, finish interrupted saves, and bring the lists of groups and files up to date."""
        self.tidy()
        with turn(self.place):
            results.mend()
            self.ledger.mend()

    def read(self) -> Files:
        """The store's small files, checked."""
        if not self.place.exists():
            raise InputError(f"There is no sketch at {self.place}.")
        if not self.ours:
            raise InputError(f"{self.place} is not a sketch store.")
        if not self.whole:
            self._finish_extending()
            if not self.whole:
                raise InputError(
                    f"{self.place} is unfinished; run the same projection again to resume."
                )
        root = groups.attributes(self.place)
        version = root.get("format_version")
        if isinstance(version, int) and version > FORMAT_VERSION:
            raise InputError(
                f"{self.place} has format version {version}, and this ensketch reads up to "
                f"{FORMAT_VERSION}; upgrade it."
            )
        try:
            return groups.read(self.place)
        except DamagedError:
            if self.whole and groups.attributes(self.place) == root:
                raise
        return self.read()  # an append was committed meanwhile

    def array(self, files: Files, name: str) -> SketchArray:
        """One of the large arrays, whose metadata is among `files`."""
        metadata = json.loads(files[f"{name}/{METADATA}"])
        height = metadata["chunk_grid"]["configuration"]["chunk_shape"][0]
        dtype = np.dtype(metadata["data_type"])
        return SketchArray.at(self.place / name, tuple(metadata["shape"]), dtype, height)

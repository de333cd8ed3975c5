"""Which files in a store's folder are ours. No other is ever removed or written over.

Files are entered in the ledger before they are written, so that a killed run leaves none unknown.
A group also lists its own files, which serves where the ledger is damaged or was never kept.
"""

import os
import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from ensketch_storage import groups
from ensketch_storage.discovery import SKETCH_FOLDER
from ensketch_storage.errors import InputError
from ensketch_storage.format_1 import RESULTS
from ensketch_storage.groups import METADATA
from ensketch_storage.location import Location
from ensketch_storage.notes import Notes

SAVED_AS = "saved_as"
"""The attribute that tells a result from a user's copy of it under another name."""
LARGE_ARRAYS = ("projection", "climatology")

_CHUNK = re.compile(rf"({'|'.join(LARGE_ARRAYS)})/c/\d+/0")
_PARTIAL = re.compile(r"\.[0-9a-f]{32}\.partial$")


def _top(key: str) -> str:
    return key.partition("/")[0]


@dataclass(frozen=True)
class Ledger:
    """Files are named by their keys: paths within the store. `tops` are the first parts of keys."""

    place: Location

    def entries(self, tops: Collection[str] | None = None) -> set[str]:
        """The keys of our files, large chunks aside. Some of them may be gone."""
        keys = self._noted() | set(groups.listed_files(groups.attributes(self.place)))
        for name in self.place.children() if tops is None else tops:
            if name.isidentifier():
                attributes = groups.attributes(self.place / name)
                if attributes.get(SAVED_AS, name if name in RESULTS else None) == name:
                    keys |= {f"{name}/{key}" for key in groups.listed_files(attributes)}
        return {key for key in keys if tops is None or _top(key) in tops}

    def require_room(self, keys: Collection[str]) -> None:
        """Raise if writing these files would touch one that is not ours."""
        tops = set(map(_top, keys))
        ours = {METADATA, *self.entries(tops)}
        needed = {*keys, *(str(up) for key in keys for up in PurePosixPath(key).parents)}
        for key in sorted(needed.intersection(self._present(tops)) - ours):
            raise InputError(
                f"{self.place / key} is in the way, and ensketch did not write it; move it."
            )

    def enter(self, keys: Collection[str]) -> None:
        self.require_room(keys)
        self._note(self._noted() | set(keys))

    def remove(self, tops: Collection[str] | None = None) -> None:
        """Remove our files, or those under `tops`, and then the folders that this empties."""
        ours = self.entries(tops)
        self._note(self._noted() | ours)  # the groups' own lists are about to go
        self._unlink(ours, tops)
        self._note(self._noted() - ours)

    def remove_partials(self) -> None:
        """Remove the files that killed writers left half written."""
        if self.place.local:
            ours = self.entries()
            for key in self._present({*map(_top, ours), *LARGE_ARRAYS, SKETCH_FOLDER, METADATA}):
                whole = _PARTIAL.sub("", key)
                private = _top(key) == SKETCH_FOLDER or whole == METADATA
                if whole != key and (private or whole in ours or _CHUNK.fullmatch(whole)):
                    Path((self.place / key).path).unlink(missing_ok=True)

    def mend(self) -> None:
        """Make the ledger list just those of our files that are there."""
        ours = self.entries()
        self._note(ours.intersection(self._present(set(map(_top, ours)))))

    def _unlink(self, ours: set[str], tops: Collection[str] | None) -> None:
        # Only what a listing shows is removed, so no entry can lead out of the store.
        present = self._present({*map(_top, ours), *LARGE_ARRAYS} if tops is None else tops)
        for key in sorted(present, key=lambda key: key.count("/")):  # metadata before its chunks
            whole = _PARTIAL.sub("", key)
            if whole in ours or _CHUNK.fullmatch(whole):
                with self.place.reaching(), suppress(FileNotFoundError):
                    self.place.fs.rm_file((self.place / key).path)
                if self.place.local:
                    with suppress(OSError):
                        for folder in PurePosixPath(key).parents[:-1]:
                            Path(self.place.path, folder).rmdir()

    def _present(self, tops: Iterable[str]) -> list[str]:
        """The files at or below these names. A user's other folders are never searched."""
        tops = set(tops)
        names = [name for name in self.place.children() if _PARTIAL.sub("", name) in tops]
        return [key for name in names for key in self._files_at(name)]

    def _files_at(self, name: str) -> list[str]:
        top = (self.place / name).path
        if not self.place.local:
            with self.place.reaching():
                return [name + path[len(top) :] for path in self.place.fs.find(top)]
        # fsspec's search would trip over a claim that goes meanwhile, or a link to nothing.
        below = [Path(folder, file) for folder, _, files in os.walk(top) for file in files]
        keys = [path.relative_to(self.place.path).as_posix() for path in below]
        return keys if Path(top).is_dir() else [name]

    def _noted(self) -> set[str]:
        return set(Notes(self.place).read("files") or ())

    def _note(self, keys: set[str]) -> None:
        keys = keys - {METADATA}
        if keys != self._noted():
            Notes(self.place).write("files", sorted(keys) or None)

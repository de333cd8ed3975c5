"""Which files in a store's folder are ours. No other is ever removed or written over.

Files are entered in the ledger before they are written, so that a killed run leaves none unknown.
A group also lists its own files, which serves where the ledger is damaged or was never kept.
A link to a folder is the user's, and is never followed: it may lead into another store.
"""

import os
import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from glob import has_magic
from itertools import accumulate, groupby
from pathlib import Path, PurePosixPath

from ensketch_storage import format_1, groups
from ensketch_storage.discovery import SKETCH_FOLDER
from ensketch_storage.errors import InputError
from ensketch_storage.groups import METADATA
from ensketch_storage.location import Location
from ensketch_storage.notes import Notes

SAVED_AS = "saved_as"
"""The attribute that tells a result from a user's copy of it under another name."""
LARGE_ARRAYS = ("projection", "climatology")

_CHUNK = re.compile(rf"({'|'.join(LARGE_ARRAYS)})/c/\d+/0")
_PARTIAL = re.compile(r"\.[0-9a-f]{32}\.partial$")


def _tops(keys: Iterable[str]) -> set[str]:
    return {key.partition("/")[0] for key in keys}


def _depth(key: str) -> int:
    return key.count("/")


@dataclass(frozen=True)
class Ledger:
    """Files are named by their keys: paths within the store. `tops` are the first parts of keys."""

    place: Location

    def entries(self, tops: Collection[str] | None = None) -> set[str]:
        """The keys of our files, large chunks aside. Some of them may be gone."""
        keys = self._noted() | set(groups.listed_files(groups.attributes(self.place)))
        for name in filter(str.isidentifier, self.place.children() if tops is None else tops):
            with suppress(PermissionError):  # someone's private folder
                attributes = groups.attributes(self.place / name)
                if attributes.get(SAVED_AS, name if name in format_1.RESULTS else None) == name:
                    keys |= {f"{name}/{key}" for key in groups.listed_files(attributes)}
        return {key for key in keys if tops is None or key.partition("/")[0] in tops}

    def require_room(self, keys: Collection[str]) -> None:
        """Raise if writing these files would touch one that is not ours."""
        needed = {up for key in keys for up in accumulate(key.split("/"), "{}/{}".format)}
        if taken := needed.intersection(self._present(_tops(keys))) - {METADATA}:
            for key in sorted(taken - self.entries(_tops(taken))):
                raise InputError(
                    f"{self.place / key} is in the way, and ensketch did not write it; move it."
                )

    def enter(self, keys: Collection[str]) -> None:
        self.require_room(keys)
        self._change(add=keys)

    def enter_format_1(self) -> None:
        """Enter the sketch's files, if the store is of format 1 and has lost its root's list."""
        if not groups.listed_files(groups.attributes(self.place)):
            self._change(add=format_1.sketch_files(self.place, self._present(None)))

    def remove(self, tops: Collection[str] | None = None) -> None:
        """Remove our files, or those under `tops`, and then the folders that this empties."""
        ours = self.entries(tops)
        self._change(add=ours)  # the groups' own lists are about to go
        # Only what a listing shows is removed, so no entry can lead out of the store.
        present = self._present({*_tops(ours), *LARGE_ARRAYS} if tops is None else tops)
        doomed = sorted((key for key in present if _is_among(key, ours)), key=_depth)
        for _, keys in groupby(doomed, _depth):  # metadata before its chunks
            self._unlink(list(keys))
        self._change(drop=ours)

    def remove_partials(self) -> None:
        """Remove the files that killed writers left half written on a disk."""
        ours = {METADATA, *self.entries()}
        for key in self._present({*_tops(ours), *LARGE_ARRAYS, SKETCH_FOLDER}):
            if _PARTIAL.search(key) and (key.startswith(SKETCH_FOLDER) or _is_among(key, ours)):
                Path((self.place / key).path).unlink(missing_ok=True)

    def mend(self) -> None:
        """Make the ledger list just those of our files that are there."""
        ours = self.entries()
        gone = ours.difference(self._present(_tops(ours)))
        self._change(add=ours, drop=gone)

    def _unlink(self, keys: list[str]) -> None:
        place, paths = self.place, [(self.place / key).path for key in keys]
        if not place.local and not any(map(has_magic, paths)):  # which fsspec takes for patterns
            with place.reaching():
                place.fs.rm(paths)  # a thousand in one request
            return
        for key, path in zip(keys, paths, strict=True):
            with place.reaching(), suppress(FileNotFoundError):
                place.fs.rm_file(path)
            with suppress(OSError):
                for folder in PurePosixPath(key).parents[:-1] if place.local else ():
                    Path(place.path, folder).rmdir()

    def _present(self, tops: Collection[str] | None) -> list[str]:
        """The files and links at or below these names. A user's other folders are not searched."""
        names = self.place.children() if tops is None or tops else []
        names = [name for name in names if tops is None or _PARTIAL.sub("", name) in tops]
        return [key for name in names for key in self._files_at(name)]

    def _files_at(self, name: str) -> list[str]:
        top = (self.place / name).path
        if not self.place.local:
            with self.place.reaching():
                return [name + path[len(top) :] for path in self.place.fs.find(top)]
        if Path(top).is_symlink() or not Path(top).is_dir():
            return [name]
        # fsspec's search would trip over a claim that goes meanwhile, or a link to nothing.
        keys = []
        for folder, folders, files in os.walk(top):
            links = [each for each in folders if os.path.islink(f"{folder}/{each}")]  # noqa: PTH114
            within = name + folder[len(top) :].replace(os.sep, "/")
            keys += [f"{within}/{each}" for each in files + links]
        return keys

    def _noted(self) -> set[str]:
        return set(Notes(self.place).read("files") or ())

    def _change(self, add: Collection[str] = (), drop: Collection[str] = ()) -> None:
        if add or drop:
            before = self._noted()
            if (after := before.union(add).difference(drop, [METADATA])) != before:
                Notes(self.place).write("files", sorted(after) or None)


def _is_among(key: str, ours: Collection[str]) -> bool:
    """Whether this is one of `ours` or a large chunk, whole or half written."""
    whole = _PARTIAL.sub("", key)
    return whole in ours or bool(_CHUNK.fullmatch(whole))

"""A path or URL, with the credentials to reach it but never to show."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO, Any, Self
from uuid import uuid4

from fsspec import AbstractFileSystem
from fsspec.core import url_to_fs
from fsspec.implementations.local import LocalFileSystem

from ensketch_storage.errors import InputError

_SECRETS = re.compile(r"(?<=://)[^/\s]*@|(?<=://)([^?\s]*)\?[^\s]*=[^\s]*")


def redact(text: str) -> str:
    """Drop the user, password and query string of every URL in the text."""
    return _SECRETS.sub(lambda match: match[1] or "", text)


@dataclass(frozen=True)
class Location:
    fs: AbstractFileSystem = field(repr=False)
    path: str = field(repr=False)

    @classmethod
    def of(cls, url: str | os.PathLike[str], options: dict[str, Any] | None = None) -> Self:
        url = os.fspath(url)
        if "://" not in url:
            return cls(LocalFileSystem(), os.path.abspath(Path(url).expanduser()))  # noqa: PTH100
        try:
            fs, path = url_to_fs(url, **(options or {}))
        except (ImportError, ValueError) as error:
            raise InputError(redact(f"Cannot reach {url} ({error}).")) from None
        return cls(fs, path.rstrip("/"))

    @property
    def local(self) -> bool:
        return isinstance(self.fs, LocalFileSystem)

    @property
    def name(self) -> str:
        return str(self).rpartition("/")[2]

    def __str__(self) -> str:
        return self.path if self.local else redact(self.fs.unstrip_protocol(self.path))

    def __truediv__(self, key: str) -> Self:
        return replace(self, path=f"{self.path}/{key}")

    def exists(self) -> bool:
        return bool(self.fs.exists(self.path))

    def contains(self, other: "Location") -> bool:
        outer, inner = (Path(x.path).resolve() if x.local else Path(str(x)) for x in (self, other))
        return inner.is_relative_to(outer)

    def children(self) -> list[str]:
        self.fs.invalidate_cache(self.path)
        paths = self.fs.ls(self.path, detail=False) if self.fs.isdir(self.path) else []
        return sorted(path.rstrip("/").rpartition("/")[2] for path in paths)

    def stamps(self) -> dict[str, tuple[int, str]]:
        """Size and version of every file at or below here, by relative path."""
        if self.local:
            paths = [f"{top}/{name}" for top, _, names in os.walk(self.path) for name in names]
            found = {path: os.stat(path) for path in paths or filter(os.path.isfile, [self.path])}  # noqa: PTH116
            stamps = {path: (info.st_size, str(info.st_mtime_ns)) for path, info in found.items()}
        else:
            self.fs.invalidate_cache()
            stamps = {
                path: (info["size"], str(info.get("ETag") or info.get("etag") or info.get("mtime")))
                for path, info in self.fs.find(self.path, detail=True).items()
            }
        return {path[len(self.path) + 1 :]: stamps[path] for path in sorted(stamps)}

    def read(self, start: int | None = None, stop: int | None = None) -> bytes:
        return bytes(self.fs.cat_file(self.path, start, stop))

    @contextmanager
    def writing(self) -> Iterator[IO[bytes]]:
        """Replace the file in one step: a reader sees the old bytes or the new."""
        if not self.local:
            with self.fs.open(self.path, "wb") as upload:
                yield upload
            return
        partial = Path(f"{self.path}.{uuid4().hex}.partial")
        partial.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as stream:
                yield stream
            partial.replace(self.path)
        finally:
            partial.unlink(missing_ok=True)

    def write(self, *parts: Any) -> None:
        with self.writing() as stream:
            stream.writelines(parts)

    def remove(self) -> None:
        if self.exists():
            self.fs.rm(self.path, recursive=True)

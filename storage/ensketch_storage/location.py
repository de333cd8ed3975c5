"""A path or URL, with the credentials to reach it but never to show."""

import errno
import os
import re
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from glob import has_magic
from pathlib import Path
from stat import S_ISREG
from typing import IO, Any, Self, cast
from urllib.parse import unquote
from uuid import uuid4

from fsspec import AbstractFileSystem
from fsspec.config import conf
from fsspec.core import url_to_fs
from fsspec.implementations.local import LocalFileSystem
from fsspec.spec import AbstractBufferedFile

from ensketch_storage.background import MOST_THREADS, side_by_side
from ensketch_storage.errors import InputError
from ensketch_storage.hanging import awaiting, moved

ZARR_MARKERS = ("zarr.json", ".zgroup", ".zarray")
GRIB_SUFFIXES = (".grib", ".grib1", ".grib2", ".grb", ".grb1", ".grb2")
SUFFIXES = (".nc", ".nc3", ".nc4", ".cdf", ".netcdf", ".h5", ".hdf5", ".npy", *GRIB_SUFFIXES)

# A password may hold a slash, as AWS secrets do; what follows a host's colon is a port.
_LOGIN = re.compile(r"(?<=://)(?:[^/\s:@]+:(?!\d+/)[^\s?]*|[^/\s]*)@")
_QUERY = re.compile(r"(?<=://)([^?\s]*)\?(?:[^\s/*]*=\S*)")
_NETWORK_LIBRARIES = ("aiobotocore", "aiohttp", "botocore")
_VERSIONS = ("ETag", "etag", "mtime", "Last-Modified", "created")
_S3_RETRIES = {"mode": "standard", "total_max_attempts": 7}  # about half a minute of waiting


def redact(text: str) -> str:
    """Drop the user, password and query string of every URL in the text."""
    return _QUERY.sub(r"\1", _LOGIN.sub("", text))


@contextmanager
def hiding_credentials() -> Iterator[None]:
    """Libraries quote whole URLs in their errors, and a Dask worker logs what a task raises."""
    try:
        yield
    except Exception as error:
        told = "".join(traceback.format_exception(error, limit=0))
        if redact(told) == told:
            raise
        kind = type(error) if isinstance(error, InputError) else OSError
        raise kind(redact(str(error))) from None


def _for_s3(url: str, options: dict[str, Any]) -> tuple[str, dict[str, object]]:
    """Patient retries, and no cached listings: other processes write to the same store."""
    options = {"use_listings_cache": False, **conf.get("s3", {}), **options}
    retries = {} if "AWS_MAX_ATTEMPTS" in os.environ else {"retries": _S3_RETRIES}
    pool = {"max_pool_connections": MOST_THREADS}
    options["config_kwargs"] = retries | pool | options.get("config_kwargs", {})
    if (login := _LOGIN.search(url)) and ":" in login[0]:
        options["key"], options["secret"] = map(unquote, login[0][:-1].split(":", 1))
    return _LOGIN.sub("", url), options


def _files_below(top: str, only_file: str) -> list[tuple[str, os.stat_result]]:
    """Each file's path and status. Links to folders are not followed."""
    found, folders = [], [top]
    while folders:
        try:
            entries = list(os.scandir(folder := folders.pop()))
        except OSError:
            continue
        for entry in entries:
            moved()
            path = f"{folder}/{entry.name}"  # `entry.path` would have backslashes on Windows
            if not entry.is_dir():
                found.append((path, entry.stat()))
            elif entry.is_symlink():
                continue
            elif only_file and (status := _status_of_file(f"{path}/{only_file}")):
                found.append((f"{path}/{only_file}", status))
            else:
                folders.append(path)
    return found


def _status_of_file(path: str) -> os.stat_result | None:
    try:
        status = os.stat(path)  # noqa: PTH116
    except OSError:
        return None
    return status if S_ISREG(status.st_mode) else None


@dataclass(frozen=True)
class Location:
    fs: AbstractFileSystem = field(repr=False)
    path: str = field(repr=False)

    @classmethod
    def of(cls, url: str | os.PathLike[str], options: dict[str, object] | None = None) -> Self:
        url = os.fsdecode(url)
        if "://" not in url:
            path = Path(os.path.abspath(os.path.expanduser(url)))  # noqa: PTH100, PTH111
            return cls(LocalFileSystem(), path.as_posix()).checked()
        if url.startswith(("http://", "https://")):
            from ensketch_storage.web import WebFileSystem

            options = {"use_listings_cache": False, **(options or {})}
            return cls(WebFileSystem(**options), url.rstrip("/")).checked()
        if url.startswith("reference:"):
            raise InputError("Give kerchunk references as their file or dict, not as reference://.")
        if url.startswith(("s3://", "s3a://")):
            url, options = _for_s3(url, options or {})
        try:
            fs, path = url_to_fs(url, **(options or {}))
        except (ImportError, ValueError, TypeError) as error:
            raise InputError(redact(f"Cannot reach {url} ({error}).")) from None
        return cls(fs, path.rstrip("/")).checked()

    def checked(self) -> Self:
        """Itself, if its name can be kept in a store and sent to a worker."""
        try:
            self.path.encode()
        except UnicodeEncodeError:
            shown = os.fsencode(str(self)).decode(errors="backslashreplace")
            raise InputError(
                f"The path {shown} is not UTF-8; rename it, or give a link to it by its full path."
            ) from None
        return self

    @property
    def local(self) -> bool:
        return isinstance(self.fs, LocalFileSystem)

    @property
    def on_web(self) -> bool:
        """Over HTTP, where nothing need be listed and a folder cannot be told from a page."""
        return self.path.startswith(("http://", "https://"))

    @cached_property
    def is_zarr_on_web(self) -> bool:
        """Whether it is a Zarr store over HTTP, where a folder may not show."""
        may_be = self.on_web and "?" not in self.path and not self.name.endswith(SUFFIXES)
        return may_be and any(side_by_side(Location.exists, [self / m for m in ZARR_MARKERS]))

    @property
    def name(self) -> str:
        return str(self).rpartition("/")[2]

    def __str__(self) -> str:
        return self.path if self.local else redact(self.fs.unstrip_protocol(self.path))

    def __truediv__(self, key: str) -> Self:
        return type(self)(self.fs, f"{self.path}/{key}")

    @contextmanager
    def reaching(self) -> Iterator[None]:
        """A remote failure becomes an OSError that names this place, and no credential."""
        try:
            with awaiting(self.path if self.local else None):
                yield
        except Exception as error:
            foreign = type(error).__module__.partition(".")[0] in _NETWORK_LIBRARIES
            if self.local or not (foreign or isinstance(error, OSError)):
                raise
            if str(error).startswith("Cannot reach "):
                raise
            kind = type(error) if type(error) in (FileNotFoundError, PermissionError) else OSError
            raise kind(redact(f"Cannot reach {self}: {error}")) from None

    def exists(self) -> bool:
        with self.reaching():
            return bool(self.fs.exists(self.path))

    def contains(self, other: "Location") -> bool:
        outer, inner = (Path(x.path).resolve() if x.local else Path(str(x)) for x in (self, other))
        return inner.is_relative_to(outer)

    def children(self) -> list[str]:
        self.fs.invalidate_cache(self.path)
        with self.reaching():
            paths = self.fs.ls(self.path, detail=False) if self.fs.isdir(self.path) else []
        return sorted(path.rstrip("/").rpartition("/")[2] for path in paths)

    def stamps(self, only_file: str = "") -> dict[str, tuple[int, str]]:
        """Size and version of every file at or below here, by relative path.

        A local folder that has a file at the path `only_file` is taken to hold no other.
        """
        if self.local:
            with awaiting(self.path):
                found = dict(_files_below(self.path, only_file))
                if not found and os.path.isfile(self.path):  # noqa: PTH113
                    found = {self.path: os.stat(self.path)}  # noqa: PTH116
            stamps = {path: (info.st_size, str(info.st_mtime_ns)) for path, info in found.items()}
        else:
            self.fs.invalidate_cache()
            with self.reaching():
                listed = {}
                with suppress(FileNotFoundError):  # to list a URL, fsspec would download it
                    if self.on_web or self.fs.isfile(self.path):
                        listed = {self.path: self.fs.info(self.path)}
                listed = listed or self.fs.find(self.path, detail=True)
            stamps = {
                path: (info["size"], str(next(filter(None, map(info.get, _VERSIONS)), None)))
                for path, info in listed.items()
            }
        return {path[len(self.path) + 1 :]: stamps[path] for path in sorted(stamps)}

    def read(self, start: int | None = None, stop: int | None = None) -> bytes:
        """The bytes from `start` up to `stop`. A negative start is the file's tail."""
        if self.local and not start:  # as for a file's first bytes, in a fifth of fsspec's time
            with awaiting(self.path), open(self.path, "rb") as stream:  # noqa: PTH123
                return stream.read(stop)
        with self.reaching():
            try:
                data = bytes(self.fs.cat_file(self.path, start=start, end=stop))
            except OSError as error:
                if "InvalidRange" not in str(error.__cause__):
                    raise
                return b""  # past the end, where a local file gives nothing too
        first = start or 0
        most = -first if first < 0 else len(data) if stop is None else stop - first
        return data[start:stop] if len(data) > most else data  # the range may have been ignored

    def size(self) -> int:
        with self.reaching():
            size = self.fs.size(self.path)
        if size is None:
            raise InputError(f"The server does not say how long {self} is; download it first.")
        return int(size)

    def open(self, block_size: int = 1 << 22) -> IO[bytes]:
        """A stream that can seek. A remote one fetches `block_size` bytes ahead."""
        if self.local:
            return Path(self.path).open("rb")
        return cast("IO[bytes]", _Stream(self, block_size))

    @contextmanager
    def writing(self) -> Iterator[IO[bytes]]:
        """Replace the file in one step: a reader sees the old bytes or the new."""
        if not self.local:
            with self.reaching():
                upload = self.fs.open(self.path, "wb", autocommit=False)
                try:
                    with upload:
                        yield upload
                    upload.commit()
                except BaseException:
                    with suppress(Exception):
                        upload.discard()
                    raise
            return
        partial = Path(f"{self.path}.{uuid4().hex}.partial")
        partial.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as stream:
                yield stream
            partial.replace(self.path)
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                error.filename = self.path  # a failed write does not say where
            raise
        finally:
            partial.unlink(missing_ok=True)

    def write(self, *parts: Any) -> None:
        if not self.local:
            with self.reaching():
                self.fs.pipe_file(self.path, b"".join(parts))
            return
        with self.writing() as stream:
            stream.writelines(parts)

    def duplicate(self, target: "Location") -> None:
        """Give `target` these bytes, by a hard link where the file system has them."""
        if self.local:
            Path(target.path).parent.mkdir(parents=True, exist_ok=True)
            with suppress(OSError):
                return Path(target.path).hardlink_to(self.path)
        return target.write(self.read())

    def remove(self) -> None:
        if not self.exists():
            return
        with self.reaching():
            if self.local or not has_magic(self.path):
                self.fs.rm(self.path, recursive=True)
            else:  # fsspec would take the name for a pattern, and remove its other matches
                for path in self.fs.find(self.path):
                    self.fs.rm_file(path)


class _Stream(AbstractBufferedFile):  # type: ignore[misc]
    def __init__(self, file: Location, block_size: int) -> None:
        self._file = file
        super().__init__(file.fs, file.path, block_size=block_size, size=file.size())

    def _fetch_range(self, start: int, end: int) -> bytes:
        return self._file.read(start, min(end, self.size))

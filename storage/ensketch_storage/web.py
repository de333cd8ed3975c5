"""HTTP that gives the bytes that were asked for, even from a server that ignores `Range`.

Such a server sends the whole file every time, so a large one is kept in a temporary file.
"""

import asyncio
import io
import tempfile
import weakref
from collections import OrderedDict
from collections.abc import Hashable
from typing import IO

from aiohttp import ClientResponse, ClientSession
from fsspec.implementations.http import HTTPFileSystem

_SMALL_BYTES = 1 << 20
_MOST_COPIES = 16
_copies: OrderedDict[Hashable, asyncio.Future[IO[bytes]]] = OrderedDict()


class WebFileSystem(HTTPFileSystem):  # type: ignore[misc]
    async def set_session(self) -> ClientSession:
        """Zarr works on an asynchronous copy, whose session fsspec would leave open at exit."""
        unowned = self.asynchronous and self._session is None
        session: ClientSession = await super().set_session()
        if unowned:
            weakref.finalize(self, self.close_session, asyncio.get_running_loop(), session)
        return session

    async def _cat_file(
        self, url: str, start: int | None = None, end: int | None = None, **options: object
    ) -> bytes:
        if start is None and end is None:
            return bytes(await super()._cat_file(url, **options))
        start = start or 0
        if end is not None and end <= start:
            return b""
        span = str(start) if start < 0 else f"{start}-{'' if end is None else end - 1}"
        request = self.kwargs | options
        wanted = {"Range": f"bytes={span}", "Accept-Encoding": "identity"}
        request["headers"] = request.get("headers", {}) | wanted
        session = await self.set_session()
        async with session.get(self.encode_url(url), **request) as response:
            if response.status == 404:
                raise FileNotFoundError(url)
            if response.status == 416:  # past the end, where a local file gives nothing too
                return b""
            response.raise_for_status()
            if response.status == 206 or "Content-Range" in response.headers:
                return bytes(await response.read())
            whole = await _whole(url, response)
        if start < 0:
            start = max(0, whole.seek(0, io.SEEK_END) + start)
        whole.seek(start)
        return whole.read(-1 if end is None else end - start)


async def _whole(url: str, response: ClientResponse) -> IO[bytes]:
    """The response's body, or an earlier copy if the headers show that it is the same."""
    version = tuple(response.headers.get(name) for name in ("ETag", "Last-Modified"))
    size = response.content_length
    if size is not None and size <= _SMALL_BYTES:
        return io.BytesIO(await response.read())
    if not any(version):
        return await _download(response)
    key = asyncio.get_running_loop(), url, version, size
    if key not in _copies:
        _copies[key] = asyncio.ensure_future(_download(response))
        if len(_copies) > _MOST_COPIES:
            _copies.popitem(last=False)  # its file goes with its last reader
    _copies.move_to_end(key)
    try:
        return await _copies[key]
    except BaseException:
        _copies.pop(key, None)
        raise


async def _download(response: ClientResponse) -> IO[bytes]:
    copy = tempfile.TemporaryFile()  # noqa: SIM115
    async for piece in response.content.iter_chunked(_SMALL_BYTES):
        copy.write(piece)
    return copy

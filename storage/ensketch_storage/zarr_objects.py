"""An object in one of Zarr's own stores, read like a file."""

import asyncio
import os
from dataclasses import dataclass, field
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from zarr.storage import StorePath


@dataclass(frozen=True)
class StoredObject:
    home: "StorePath" = field(compare=False)
    key: str
    path: str
    """What messages call it."""
    local = False

    def read(self, start: int | None = None, stop: int | None = None) -> bytes:
        """The bytes from `start` up to `stop`. A negative start is the object's tail."""
        from zarr.abc.store import RangeByteRequest, SuffixByteRequest

        start = start or 0
        span: RangeByteRequest | SuffixByteRequest | None = None
        if start < 0 or stop is not None:
            span = SuffixByteRequest(-start) if stop is None else RangeByteRequest(start, stop)
        request = (self.home / self.key).get(byte_range=span)
        found = asyncio.run_coroutine_threadsafe(request, _zarrs_loop(os.getpid())).result()
        if found is None:
            raise FileNotFoundError(self.key)
        data = found.to_bytes()
        ignored = span and len(data) > (stop or 0) - start
        return data[start:stop] if ignored else data


@cache
def _zarrs_loop(process: int) -> asyncio.AbstractEventLoop:
    """The event loop that a store's connections belong to. Zarr shows it only to a store."""
    import zarr
    from zarr.abc.buffer import Buffer
    from zarr.storage import MemoryStore

    loops = []

    class Witness(MemoryStore):
        async def set(self, key: str, value: Buffer, *_: object, **__: object) -> None:
            loops.append(asyncio.get_running_loop())

    zarr.create_group(Witness(), zarr_format=3)
    return loops[0]

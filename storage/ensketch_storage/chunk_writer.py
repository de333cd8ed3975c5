"""The writer of a sketch's large arrays. Workers import it, so it needs neither xarray nor Zarr."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ensketch_storage.codecs import checksum
from ensketch_storage.location import Location
from ensketch_storage.zarr_chunks import ZarrArray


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

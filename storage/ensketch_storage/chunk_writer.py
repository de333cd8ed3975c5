"""The writer of a sketch's large arrays. Workers import it, so it needs neither xarray nor Zarr."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ensketch_storage.codecs import as_chunk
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
        self._file(number).write(*as_chunk(values))

    def adopt(self, number: int, file: Location) -> None:
        """Take a file that is a whole chunk already."""
        file.duplicate(self._file(number))

    def _file(self, number: int) -> Location:
        return self.array / f"c/{number}/0"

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

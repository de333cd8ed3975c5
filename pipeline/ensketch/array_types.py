"""Names for NumPy's types. Storage defines them, since it cannot import this package."""

from ensketch_storage.array_types import Array, DType

__all__ = ["Array", "DType"]

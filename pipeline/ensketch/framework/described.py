"""An option that may hold data, as the recipe records it."""

import os
import reprlib


def described(value: object) -> str | None:
    """A short text: a name or a path as it is, and the kind and shape of an array."""
    from ensketch_storage.location import redact  # which is slow to import

    if value is None:
        return None
    if shape := getattr(value, "shape", None):
        return f"{type(value).__name__} of shape {shape}"
    if isinstance(value, list) and all(isinstance(each, str) for each in value):
        value = " ".join(value)
    if isinstance(value, str | os.PathLike):
        return redact(str(value))
    return (
        reprlib.repr(value)
        if isinstance(value, int | list | tuple | dict)
        else type(value).__name__
    )

"""An option that may hold data, as the recipe records it."""

import ast
import os
from contextlib import suppress

_MOST_ITEMS = 50


def described(value: object) -> str | None:
    """A name or a path as it is; a short literal as Python has it; and of all else, its kind."""
    from ensketch_storage.location import redact  # which is slow to import

    if value is None:
        return None
    if shape := getattr(value, "shape", None):
        return f"{type(value).__name__} of shape {shape}"
    items = value if isinstance(value, list | tuple) else [value]
    if items and all(isinstance(each, str | os.PathLike) for each in items):
        words = [redact(str(each)) for each in items]
        return repr(words) if words[1:] else words[0]
    if isinstance(value, int | list | tuple | dict) and len(items) <= _MOST_ITEMS:
        with suppress(ValueError, SyntaxError):
            return repr(ast.literal_eval(repr(value)))
    return f"<{type(value).__name__}>"

"""The way back from a result's scores to their sketch, within this process.

The mark lies in the scores' encoding, so it survives selection but not arithmetic or a file.
"""

from contextlib import suppress
from uuid import uuid4
from weakref import WeakValueDictionary

import xarray as xr

from ensketch.sketch.format import open_sketch
from ensketch.sketch.model import Sketch
from ensketch_storage.errors import InputError

_MARK = "ensketch_origin"
_ALIVE: WeakValueDictionary[str, Sketch] = WeakValueDictionary()


def with_origin(result: xr.Dataset, sketch: Sketch) -> xr.Dataset:
    """The result, with its `scores` marked as this sketch's."""
    _ALIVE[token := uuid4().hex] = sketch
    place = str(sketch.store.place) if sketch.store else ""
    result["scores"].encoding[_MARK] = token, place, str(sketch.identity)
    return result


def origin_of(scores: object) -> Sketch | None:
    """The sketch that gave these scores, if it is still in memory or in its store."""
    if not isinstance(scores, xr.DataArray) or _MARK not in scores.encoding:
        return None
    token, place, identity = scores.encoding[_MARK]
    sketch = _ALIVE.get(token)
    if sketch is None and place:
        with suppress(InputError, OSError):
            sketch = open_sketch(place)
    return sketch if sketch and str(sketch.identity) == identity else None

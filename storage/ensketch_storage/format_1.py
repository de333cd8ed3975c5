"""Which files a store of format 1 wrote. It kept no list of them but each group's own."""

import json
import re
from collections.abc import Iterable
from contextlib import suppress

from ensketch_storage.groups import METADATA
from ensketch_storage.location import Location

RESULTS = ("audit", "eof", "mssa", "correlation_dimension", "bcm", "regimes")
"""The groups in which its analyses were saved."""

_PART = re.compile(r"projection|climatology|order|field_\d+")
_ZARR_FILE = re.compile(r"[^/]+(/[^/]+)?/(zarr\.json|c(/\d+)*)")


def sketch_files(store: Location, keys: Iterable[str]) -> set[str]:
    """Those of the keys that are the sketch's own, for a store whose root no longer lists them."""
    found = {key: key.partition("/")[0] for key in keys if _ZARR_FILE.fullmatch(key)}
    ours = {top for top in set(found.values()) if _PART.fullmatch(top) or _is_label(store / top)}
    return {key for key, top in found.items() if top in ours}


def _is_label(array: Location) -> bool:
    with suppress(FileNotFoundError, ValueError, KeyError, TypeError):
        node = json.loads((array / METADATA).read())
        checked = node["codecs"][-1]["name"] == "crc32c"  # which xarray does not add unasked
        return bool(checked and node["dimension_names"] in (["sample"], ["term"]))
    return False

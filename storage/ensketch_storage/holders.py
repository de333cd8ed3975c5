"""What holds several sources: lists, dicts, trees, and the tables of catalogues."""

import os
import sys
from collections.abc import Iterator

import numpy as np

from ensketch_storage.errors import InputError

_PATH_COLUMNS = ("path", "zstore", "uri", "url")


def are_references(item: object) -> bool:
    """Whether this is a dict of kerchunk references, of version 0 or 1."""
    return isinstance(item, dict) and bool(
        {".zgroup", ".zarray", "zarr.json"} & item.keys() or {"version", "refs"} <= item.keys()
    )


def contents(given: object, label: str = "") -> Iterator[tuple[str, object]]:
    """Each source in a dict, tree or table, or `given` itself, with the keys that lead to it."""
    xarray = sys.modules.get("xarray")
    if xarray and isinstance(given, xarray.DataTree):
        for path, node in given.subtree_with_keys:
            if node.data_vars:
                own = node.to_dataset()
                lineage = [*reversed(node.parents), node]
                attrs = {key: value for each in lineage for key, value in each.attrs.items()}
                yield _joined(label, path.removeprefix(".")), own.assign_attrs(attrs)
    elif isinstance(given, dict) and not are_references(given):
        for key, value in given.items():
            for item in value if isinstance(value, list | tuple) else [value]:
                yield from contents(item, _joined(label, str(key)))
    elif (paths := paths_in(given)) is not None:
        yield from ((label, path) for path in paths)
    else:
        yield label, given


def _joined(*keys: str) -> str:
    return "/".join(filter(None, keys))


def paths_in(given: object) -> list[object] | None:
    """The paths in an intake-esm catalogue, a DataFrame or a column; None for anything else."""
    pandas = sys.modules.get("pandas")
    if hasattr(type(given), "to_dataset_dict") and hasattr(given, "esmcat"):
        given = given.esmcat.df[given.esmcat.assets.column_name]
    elif pandas and isinstance(given, pandas.DataFrame):
        given = next((given[name] for name in _PATH_COLUMNS if name in given), given)
    if pandas and isinstance(
        given, pandas.Series | pandas.Index | pandas.api.extensions.ExtensionArray
    ):
        given = np.asarray(given)
    if not isinstance(given, np.ndarray) or given.ndim != 1 or given.dtype.kind not in "OUT":
        return None
    paths = list(given)
    named = [isinstance(each, str | os.PathLike) for each in paths]
    if any(named) and not all(named):
        raise InputError(f"Row {named.index(False)} of the column of paths holds no path.")
    return paths if all(named) else None

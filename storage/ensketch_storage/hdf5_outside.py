"""HDF5 datasets whose values lie in other files. HDF5 reads those as zeros if they are gone."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from itertools import product
from math import prod
from pathlib import Path

import h5py

from ensketch_storage.errors import DamagedError


def is_outside(dataset: h5py.h5d.DatasetID) -> bool:
    if dataset.get_offset() is not None:  # quicker to ask
        return False
    settings = dataset.get_create_plist()
    return bool(settings.get_layout() == h5py.h5d.VIRTUAL or settings.get_external_count())


def external_folder(dataset: h5py.Dataset) -> Path:
    """Where raw files with relative names are: beside its own file, or in the working folder."""
    beside = Path(dataset.file.filename).absolute().parent
    names = [name for name, _, _ in dataset.external or ()]
    return beside if all((beside / name).exists() for name in names) else Path.cwd()


def files_behind(dataset: h5py.Dataset, name: str, depth: int = 0) -> set[Path]:
    """All files that hold values of the dataset called `name`. Raises if any is gone or short."""
    own = Path(dataset.file.filename).absolute()
    files, left = {own}, dataset.nbytes
    for raw, offset, size in dataset.external or ():
        path, needed = external_folder(dataset) / raw, min(size, left)
        if needed and not (path.is_file() and path.stat().st_size >= offset + needed):
            raise DamagedError(f"{name} keeps values in {raw}, which is absent or truncated.")
        files, left = files | {path}, left - needed
    selections = defaultdict(list)
    for each in dataset.virtual_sources() if dataset.is_virtual else ():
        selections[each.file_name, each.dset_name].append(each.src_space)
    for (given, key), spaces in selections.items():
        if "%b" in given + key:  # as many numbered files as there are
            files |= set(own.parent.glob(Path(given.replace("%b", "*")).name))
            continue
        path = own if given == "." else _found(Path(given), own.parent)
        try:
            with h5py.File(path) as file:
                if depth > 16:
                    raise DamagedError(f"{name} is a virtual dataset that is made of itself.")
                files |= files_behind(file[key], name, depth + 1)
                if not all(_written(file[key], space) for space in spaces):
                    raise DamagedError(
                        f"{name} is made of {key} in {given}, part of which was never written; "
                        "give the files that it is made of."
                    )
        except (OSError, KeyError):
            raise DamagedError(
                f"{name} is made of {key} in {given}, which is absent or unreadable."
            ) from None
    return files


def _written(source: h5py.Dataset, selection: h5py.h5s.SpaceID) -> bool:
    """Whether the box around the selection holds values, or else a fill that cannot pass as one."""
    low, high = (0,) * source.ndim, tuple(size - 1 for size in source.shape)
    if selection.get_select_type() == h5py.h5s.SEL_HYPERSLABS:
        with suppress(RuntimeError, ValueError):  # one without an end has no count
            selection.get_select_npoints()
            low, high = selection.get_select_bounds()
    if any(end >= size for end, size in zip(high, source.shape, strict=True)):
        return False
    if is_outside(source.id) or source.fillvalue != source.fillvalue or not source.size:
        return True
    if not source.chunks:
        return bool(source.id.get_storage_size())
    stored = set()
    source.id.chunk_iter(lambda chunk: stored.add(chunk.chunk_offset))
    axes = (range(a - a % c, b + 1, c) for a, b, c in zip(low, high, source.chunks, strict=True))
    return stored.issuperset(product(*axes))


def _found(given: Path, folder: Path) -> Path:
    """The file that HDF5 takes for this name."""
    short = Path(given.name) if given.is_absolute() else given
    return next((p for p in (folder / given, folder / short) if p.exists()), short.absolute())


def mapped_share(dataset: h5py.Dataset, corner: Sequence[int], shape: Sequence[int]) -> float:
    """How much of this box of a virtual dataset comes from some file, and is not just its fill."""
    points = 0
    for mapping in dataset.virtual_sources():
        with suppress(RuntimeError, ValueError):
            mapping.vspace.select_hyperslab(tuple(corner), tuple(shape), op=h5py.h5s.SELECT_AND)
            points += mapping.vspace.get_select_npoints()
    return points / prod(shape)

"""`open_ensemble`: from sources and options to an Ensemble, without loading the data."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from ensketch.engine.memory import tasks_that_fit
from ensketch.engine.runtime import guarded
from ensketch.ensemble import conventions
from ensketch.ensemble.assembling import assembled, fields_of
from ensketch.ensemble.dimensions import require_placed
from ensketch.ensemble.field import Field
from ensketch.ensemble.gathering import newest_with_labels
from ensketch.ensemble.model import Ensemble
from ensketch.ensemble.nesting import in_group
from ensketch.ensemble.options import (
    CELLS,
    Options,
    choices,
    fills,
    gap_rule,
    grid_name,
    names,
    period,
    unit_names,
)
from ensketch.ensemble.parts import Part, read_parts
from ensketch.ensemble.remapping import Tracer, before_remapping
from ensketch.ensemble.seasons import season_months
from ensketch.ensemble.targets import target_for
from ensketch.ensemble.units import require_stated_units
from ensketch_storage.deputies import DEPUTY_BYTES
from ensketch_storage.discovery import open_sources
from ensketch_storage.errors import InputError
from ensketch_storage.source import Source


def open_ensemble(
    source: object,
    var: str | Iterable[str] | None = None,
    *,
    sample_dims: str | Iterable[str] | None = None,
    members: str | Iterable[object] | None = None,
    sel: Mapping[str, object] | None = None,
    season: str | int | Iterable[str | int] | None = None,
    average: str | None = None,
    grid: object = None,
    units: str | Mapping[str, str] | None = None,
    weights: object = "auto",
    anomaly: str | Iterable[str] | None = None,
    anomaly_by: str | Iterable[str] | None = None,
    base_period: str | int | slice | Sequence[object] | None = None,
    standardize: bool = False,
    equal_variance: bool = True,
    missing: str | float = "drop",
    duplicates: str = "agree",
    sparse: bool = False,
    fill_value: float | str | Sequence[float | str] | None = None,
    valid_range: str | None = None,
    storage_options: dict[str, object] | None = None,
) -> Ensemble:
    """See climate data as one matrix of samples × features, without loading it.

    Parameters
    ----------
    source
        Paths, globs, folders or URLs of NetCDF, Zarr or .npy data; xarray, NumPy, Dask or Zarr
        objects; or a list of these.
    var
        The variable, or several for one state vector. Needed only where there is a choice.
    sample_dims
        The dimensions that hold samples. By default those of members, forecasts and time.
    members
        Which files are one member: a regular expression whose match in the path is the label, a
        label for each file or list item in the order given, or "file". By default this follows
        from attributes, names and times.
    sel
        A subset by coordinate: a slice, a list or a value for each dimension.
    season
        The months to keep: initials such as "DJF" or "NDJFM", or names, or numbers from 1 to 12.
    average
        "day", "month", "season" or "year": means over each, weighted by the length of the steps.
        December goes with the following January in a season. Incomplete periods are dropped.
    grid
        Remap conservatively to cells of this many degrees, or to the grid of a file, an xarray
        object or a sketch. `lat` and `lon` in `sel`, and `weights`, then refer to the new cells.
    units
        Convert each file to these, such as "K" or "mm/day". A dict gives each variable its own.
    weights
        "auto" (√area, from the file or from its geometry), None, or factors as an array or a file.
        For several variables, a dict may give each its own.
    anomaly
        "mean", "month", "dayofyear", "harmonics", "hour", "ensemble-mean" or "trend", or several,
        removed in turn.
    anomaly_by
        Fit the anomaly separately for each "member", "model", "lead" or other sample coordinate.
    base_period
        The first and last date to which the anomaly is fitted, such as (1961, 1990).
    standardize
        Scale each cell to unit variance, at the cost of one more pass.
    equal_variance
        Scale each of several variables to a total variance of 1, in the same extra pass.
    missing
        For cells that are missing at some times: "drop" them, or fill with their "mean". Or a
        number that every missing value counts as, such as 0 for open water in a sea-ice field.
    duplicates
        For a repeated time step: the values must "agree", or keep the "first" or the "last".
    sparse
        Absent chunks hold the fill value on purpose.
    fill_value
        Stored numbers that stand for no value, beyond those that the files declare; or "none" if
        what looks like an undeclared fill is real.
    valid_range
        "apply" or "ignore" the range that the files declare. By default it is ignored if all values
        lie outside it, and otherwise an error if those outside it look like data.
    storage_options
        Passed to fsspec for URLs. Never stored.

    Returns
    -------
    Ensemble
        What `plan` and `project` take. Print it to see how the data was understood. Its mask and
        its empty samples are known only after a pass over the values.

    Examples
    --------
    >>> import numpy as np, xarray as xr, ensketch as es
    >>> tas = xr.DataArray(np.zeros((3, 24, 4, 8)), dims=("member", "time", "lat", "lon"))
    >>> es.open_ensemble(tas).shape
    (72, 32)
    >>> es.open_ensemble(tas, sel={"member": [0, 1]}, anomaly="ensemble-mean").n_samples
    48
    """
    options = Options(
        var=names(var),
        sample_dims=names(sample_dims),
        members=members if members is None or isinstance(members, str) else list(map(str, members)),
        sel=choices(sel),
        anomaly=names(anomaly, ",+"),
        anomaly_by=names(anomaly_by),
        base_period=period(base_period),
        standardize=bool(standardize),
        equal_variance=bool(equal_variance),
        missing=gap_rule(missing),
        duplicates=duplicates,
        sparse=bool(sparse),
        fill_value=fills(fill_value),
        valid_range=valid_range,
        season=season_months(season),
        average=average,
        grid=grid_name(grid),
        units=unit_names(units),
    )
    if options.anomaly_by and not options.anomaly:
        raise InputError('anomaly_by needs an anomaly to fit, such as anomaly="month".')
    ensemble = from_options(source, options, weights, storage_options, True, grid)
    for each in () if options.sample_dims else ensemble.fields:
        own = each.grid.without(tuple(each.outlines.sizes)) if each.outlines else each.grid
        require_placed(each.name, own, ensemble.sources, bool(each.outlines))
    ensemble = ensemble.keeping(ensemble.kept)
    _ = ensemble.anomaly  # one that cannot be fitted is an error now, not after a pass
    return ensemble


def as_ensemble(data: object) -> Ensemble:
    return data if isinstance(data, Ensemble) else open_ensemble(data)


def from_options(
    source: object,
    options: Options,
    weights: object,
    storage_options: dict[str, object] | None,
    as_listed: bool = False,
    grid: object = None,
    known: Sequence[Field] = (),
) -> Ensemble:
    """The ensemble for options that are checked already, such as those in a store.

    `as_listed`: a list of members follows the caller's order of files, not their natural order.
    `options.grid` stands for `grid`, unless the data is to go on the cells of `known` fields.
    """
    arguments = source, options, weights, storage_options, as_listed, grid, known
    return guarded(lambda: _opened(*arguments))


def _opened(
    source: object,
    options: Options,
    weights: object,
    storage_options: dict[str, object] | None,
    as_listed: bool,
    grid: object,
    known: Sequence[Field],
) -> Ensemble:
    found = source.sources if isinstance(source, Ensemble) else None
    found = found or open_sources(source, storage_options, tasks_that_fit(DEPUTY_BYTES) - 1)
    sources = [in_group(each, options.var) for each in found]
    options = replace(options, var=options.var or [_only_variable(sources)])
    holders = [holders_of(name, sources) for name in options.var]
    unused = [each for each in sources if each.variables.keys().isdisjoint(options.var)]
    for other in unused:
        _require_unrelated(other, options.var)
    stored = before_remapping(options)
    parts = [read_parts(own, name, stored) for name, own in zip(options.var, holders, strict=True)]
    parts, options, older = newest_with_labels(sources, parts, options, as_listed)
    firsts = [own[0] for own in parts]
    _require_dimensions(stored, firsts)
    require_stated_units(options.units, parts)
    tracer, target = Tracer(unused), None
    if options.grid and not known:
        covering = [tracer(part) for own in parts for part in own]
        target = target_for(grid, options, covering, storage_options)
        if options.grid == CELLS:
            options = replace(options, grid=f"{CELLS} {target.fingerprint()}")
    fields = known or fields_of(firsts, options, weights, target, tracer, storage_options)
    skipped = [each.name.rpartition("/")[2] for each in unused]
    skipped += [f"{each.name} (an older version)" for each in older]
    return replace(assembled(fields, parts, options, tracer), skipped=skipped)


def _only_variable(sources: Sequence[Source]) -> str:
    found = {name: each for each in sources for name in conventions.data_variables(each)}
    varying = [name for name, each in found.items() if conventions.has_samples(name, each)]
    candidates = varying or list(found)
    if not candidates:
        raise InputError(f"{sources[0].name} holds no variable to project.")
    if len(candidates) > 1:
        where = f"{sources[0].name} holds" if len(sources) == 1 else "The sources hold"
        raise InputError(
            f"{where} several variables ({', '.join(candidates)}); choose with "
            f'var="{candidates[0]}" (--var {candidates[0]}).'
        )
    return candidates[0]


def holders_of(name: str, sources: Sequence[Source]) -> list[Source]:
    if holders := [each for each in sources if name in each.variables]:
        return holders
    offered = dict.fromkeys(
        each for source in sources for each in conventions.data_variables(source)
    )
    raise InputError(
        f"{sources[0].name} has no variable {name!r}; it has {', '.join(offered) or 'none'}."
    )


def _require_unrelated(source: Source, wanted: Sequence[str]) -> None:
    """Raise unless this file, which lacks the variables, is plainly about something else."""

    def in_name(word: str, name: str) -> bool:
        return bool(re.search(rf"(?<![^\W_]){re.escape(word)}(?![^\W_])", name, re.IGNORECASE))

    own = conventions.data_variables(source)
    static = not any(conventions.has_samples(name, source) for name in own)
    named_for_ours = any(in_name(name, source.name.rpartition("/")[2]) for name in wanted)
    if source.label and not source.location:  # trees and catalogues hold all sorts
        return
    if named_for_ours or not (static or any(in_name(name, source.name) for name in own)):
        raise InputError(
            f"{source.name} has no variable {wanted[0]!r}; it has {', '.join(own) or 'none'}."
        )


def _require_dimensions(options: Options, parts: Sequence[Part]) -> None:
    dims = dict.fromkeys(dim for part in parts for dim in part.variable.dims)
    axes = [axis for part in parts for axis in (*part.outer, part.step)]
    known = {*dims, "member", *(a.name for a in axes), *({"time"} & {a.role for a in axes})}
    if unknown := [dim for dim in options.sel if dim not in known]:
        raise InputError(f"Cannot select on {unknown[0]!r}: the dimensions are {', '.join(dims)}.")

"""From the parts of each variable to its field, and to one matrix."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ensketch.ensemble.blending import blended
from ensketch.ensemble.field import Field
from ensketch.ensemble.grid import descriptive
from ensketch.ensemble.model import Ensemble, fingerprint
from ensketch.ensemble.options import Options
from ensketch.ensemble.packing import amended, float_type
from ensketch.ensemble.parts import Part
from ensketch.ensemble.ranges import without_false_range
from ensketch.ensemble.remapping import Tracer, remapped
from ensketch.ensemble.samples import Samples
from ensketch.ensemble.stacking import stack
from ensketch.ensemble.targets import Target, on_target
from ensketch.ensemble.units import converted, require_units, wanted_units
from ensketch.ensemble.weights import weighted
from ensketch_storage.errors import InputError


def fields_of(
    parts: Sequence[Part],
    options: Options,
    weights: object,
    target: Target | None,
    tracer: Tracer,
    storage_options: dict[str, object] | None,
) -> list[Field]:
    """A field for each variable's first part: on its own grid, or on the target's cells."""
    fields = []
    for part in parts:
        name, attrs = part.variable.name, descriptive(part.variable)
        chosen = weights.get(name, "auto") if isinstance(weights, dict) else weights
        if target:
            cells, factors, words = weighted(target.part, chosen, (), target.sel, storage_options)
            grid = on_target(part.grid, tuple(tracer(part).sizes), cells)
            factors = factors.reshape((1,) * (len(grid.dims) - factors.ndim) + factors.shape)
        else:
            grid, factors, words = weighted(
                part, chosen, tracer.others, options.sel, storage_options
            )
        if not (used := ~np.isnan(factors)).any():
            raise InputError(f"The latitudes in {part.source.name} are all missing.")
        if units := wanted_units(options.units, name):
            attrs["units"] = units
        field = Field(name, grid, attrs, np.nan_to_num(factors), words, used)
        fields.append(replace(field, outlines=target.outlines) if target else field)
    return fields


def assembled(
    fields: Sequence[Field],
    parts: Sequence[Sequence[Part]],
    options: Options,
    tracer: Tracer,
    new: bool = False,
) -> Ensemble:
    """Each field's parts, on its grid and in its units, as one matrix. `new`: see `blended`."""
    parts = [[replace(p, variable=amended(p.variable, options)) for p in own] for own in parts]
    if options.valid_range is None:
        parts = [without_false_range(own) for own in parts]
    stacks, stored_grids = [], []
    for each, own in zip(fields, parts, strict=True):
        units = each.attrs.get("units", "")
        if units and wanted_units(options.units, each.name):
            own = [converted(part, units) for part in own]
        require_units(units, each.grid.origin, own)
        own = remapped(own, each, tracer) if options.grid else own
        stored_grids += [fingerprint(part.grid.places()) for part in own if part.overlap]
        stacks.append(blended(*stack(own, each.grid, options), own, each.grid.shape, options, new))
    samples = stacks[0][0]
    for each, (other, _) in zip(fields[1:], stacks[1:], strict=True):
        _require_same_samples(fields[0].name, samples, each.name, other)
    flat = [part for own in parts for part in own]
    dtype = np.result_type(*{float_type(part.variable) for part in flat})
    return Ensemble(
        tuple(fields),
        tuple(pieces for _, pieces in stacks),
        samples,
        np.arange(len(samples)),
        np.dtype(np.float32 if dtype.itemsize == 4 else np.float64),
        options,
        list(dict.fromkeys(part.source for part in flat)),
        sorted(set(stored_grids)),
    )


def _require_same_samples(name: str, ours: Samples, other_name: str, theirs: Samples) -> None:
    problem = f"{name} and {other_name} must have the same samples, but"
    if len(ours) != len(theirs):
        raise InputError(
            f"{problem} they have {len(ours)} and {len(theirs)}; "
            "select a common part with sel (--sel), or take means over the same periods with "
            "average (--average)."
        )
    differing = (ours.runs != theirs.runs) | (ours.row_keys != theirs.row_keys)
    for key in ours.run_labels.keys() & theirs.run_labels.keys():
        if ["0"] in (ours.run_labels[key].values.tolist(), theirs.run_labels[key].values.tolist()):
            continue  # a single run that has no name
        differing |= (
            ours.run_labels[key].values[ours.runs] != theirs.run_labels[key].values[theirs.runs]
        )
    if differing.any():
        row = int(differing.argmax())
        raise InputError(
            f"{problem} one has {ours.name(row)} where the other has {theirs.name(row)}."
        )

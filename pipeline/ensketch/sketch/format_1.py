"""How sketches of store format 1 differ, and what keeps them and their results working.

Their checksum of the source is another, their results carry no `Identity`, and the ensketch that
made them read some dates, members, areas and missing values differently.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace

import xarray as xr

from ensketch.engine.sweep import digest_of
from ensketch.ensemble.field import Field
from ensketch.ensemble.members import WITH_FOLDERS
from ensketch.ensemble.model import Ensemble, fingerprint
from ensketch.ensemble.options import Options
from ensketch.sketch.facts import Facts
from ensketch.sketch.identity import hashed
from ensketch.sketch.recipe import Recipe
from ensketch_storage.errors import InputError

TRAINING, OPERATOR = "training", "operator"
"""The attributes by which some of its results name their data and their R."""
CHECKSUM = (0, 0)
"""A checksum of its kind, which has two words."""


def made(facts: Facts) -> bool:
    """Whether the sketch with these facts is of format 1."""
    return len(facts.digest) == len(CHECKSUM)


def as_opened(options: Options, facts: Facts) -> Options:
    """The options with which the source's members come in the sketch's order."""
    return replace(options, members=options.members or WITH_FOLDERS) if made(facts) else options


def checksum_like(other: tuple[int, ...], ensemble: Ensemble) -> tuple[int, ...]:
    """The checksum of the values, as the format of `other` takes it. This reads them all."""
    return digest_of(replace(ensemble.matrix, digest=other))


def training_names(
    recipe: Recipe, facts: Facts, fields: Sequence[Field], checksum: tuple[int, ...]
) -> list[str]:
    """What TRAINING may say in a result that was found from this data."""
    known = "steps", "dated", "resolution", "calendar", "origin", "span"
    climatology = facts.climatology and {key: getattr(facts.climatology, key) for key in known}
    scaled = fingerprint([field.weights for field in fields])  # what a sketch in memory hashed
    period = recipe.options.base_period
    return [hashed([checksum, each, climatology, period]) for each in (recipe.weights, scaled)]


def operator_fits(attributes: Mapping[str, object], operator: str) -> bool:
    """Whether a result names the R of this name, or none. "exact" may have a k and a seed."""
    return f"{attributes.get(OPERATOR, operator)},".startswith(f"{operator},")


def reworded(result: xr.Dataset) -> xr.Dataset:
    """The result, without an audit's approval of an ε that nobody asked for."""
    if result.attrs.get("eps_requested") != 0:
        return result
    summary = re.sub(
        r"every squared distance held within eps=\S+ largest error \S+",
        f"squared distances changed by up to {float(result['max_error']):.1%}:",
        result.attrs["summary"],
    )
    return result.assign_attrs(summary=summary)


def fitted_by_stamps(facts: Facts, labels: Iterable[xr.Variable]) -> bool:
    """Whether the climatology took a mean that is stamped on 1 February for February's."""
    if not (made(facts) and facts.climatology):
        return False
    if facts.time_step != (1, "months"):
        return True
    dated = (xr.DataArray(each[:1]) for each in labels)
    return all(each.dt.day == 1 for each in dated if hasattr(getattr(each, "dt", 0), "day"))


@contextmanager
def explaining_errors(facts: Facts) -> Iterator[None]:
    """Say why a source that once opened may now be refused."""
    try:
        yield
    except InputError as error:
        if not made(facts) or type(error) is not InputError:
            raise
        raise InputError(
            "An earlier ensketch made this sketch, and its source may now be read "
            f"differently: {error}"
        ) from None


def mismatch(recipe: Recipe, facts: Facts, source: Ensemble) -> str:
    """The error for a source that does not match a sketch of format 1; empty for a later one."""
    if not made(facts):
        return ""
    origin, stamps = source.fields[0].grid.origin, source.stamps()
    untouched = stamps == recipe.stamps and None not in stamps.values()
    return (
        f"{origin} is now read differently (in its dates, members or missing values) than by "
        f"the earlier ensketch that made this sketch{'' if untouched else ', or is other data'}"
        "; project it again, with overwrite=True (--overwrite)."
    )


def read_differently(earlier: Recipe, now: Recipe) -> bool:
    """Whether unchanged files gave a recipe of format 1 other times, grids or weights."""
    differs = (earlier.structure, earlier.weights) != (now.structure, now.weights)
    return earlier.format == 1 and earlier.stamps == now.stamps and differs

"""The flags that say how to read the source and how to project it."""

from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import Parameter

from ensketch.cli.flags import Repeatable, Switch, whole
from ensketch_storage.errors import InputError

if TYPE_CHECKING:
    from ensketch.ensemble.model import Ensemble


@Parameter(name="*", group="Reading")
@dataclass(frozen=True, kw_only=True)
class Opening:
    var: Repeatable = None
    """The variable, or several: tas,pr."""
    sample_dims: Repeatable = None
    """The dimensions that hold samples: member,time."""
    members: str | None = None
    """A regular expression that finds the member in a file's path, or "file"."""
    sel: Repeatable = None
    """A subset, as time=1950:2000, plev=50000 or member=r1,r2. May be repeated."""
    season: Repeatable = None
    """The months to keep: DJF, NDJFM or 6,7,8."""
    average: Literal["day", "month", "season", "year"] | None = None
    """Take means over each such period, weighted by the length of the steps."""
    grid: str | None = None
    """Remap conservatively to cells of this many degrees, or to a file's grid."""
    units: Repeatable = None
    """Convert each file: K, or for several variables tas=K,pr=mm/day."""
    weights: str = "auto"
    """auto, none, or a file of weights or cell areas."""
    anomaly: Repeatable = None
    """mean, month, dayofyear, harmonics, hour, ensemble-mean or trend, or several: month,trend."""
    anomaly_by: Repeatable = None
    """Fit the anomaly separately for each member, model, lead or other sample coordinate."""
    base_period: str | None = None
    """The dates to which the anomaly is fitted: 1961:1990."""
    standardize: Switch = False
    """Scale each cell to unit variance."""
    equal_variance: bool = True
    """Scale each of several variables to the same total variance."""
    missing: Annotated[str, Parameter(allow_leading_hyphen=True)] = "drop"
    """For cells that are missing at some times: drop or mean. Or a number to count gaps as."""
    duplicates: Literal["agree", "first", "last"] = "agree"
    """Which of two values for one time step to keep."""
    sparse: Switch = False
    """Absent chunks hold the fill value on purpose."""
    fill_value: Repeatable = None
    """A stored number that stands for no value; or none, if what looks like one is real."""
    valid_range: Literal["apply", "ignore"] | None = None
    """What to do with the range that the files declare, where the data contradicts it."""

    def open(self, source: list[str]) -> "Ensemble":
        from ensketch.ensemble.opening import open_ensemble

        keywords: dict[str, Any] = asdict(self)
        keywords["weights"] = None if self.weights.lower() == "none" else self.weights
        keywords["units"] = ",".join(self.units or []) or None
        keywords["sel"] = subsets(self.sel)
        return open_ensemble(source, **keywords)


def subsets(texts: Repeatable) -> dict[str, str]:
    """The keyword `sel` from the values of --sel."""
    found = {}
    for text in texts or []:
        dim, equals, value = text.partition("=")
        if not (equals and value) or dim in found:
            raise InputError(
                f"--sel takes each dimension once, as in time=1950:2000, not {text!r}."
            )
        found[dim.strip()] = value
    return found


@Parameter(name="*", group="Projecting")
@dataclass(frozen=True, kw_only=True)
class Projecting:
    eps: float | None = None
    """The most that a squared distance may change, as a fraction. Default: 0.1."""
    k: Annotated[int | None, Parameter(name="--k", alias="-k", converter=whole)] = None
    """The number of dimensions, in place of the one that eps needs."""
    kind: Literal["fourier", "gaussian", "unit-gaussian", "rademacher"] = "fourier"
    """The random matrix."""
    seed: Annotated[int, Parameter(converter=whole)] = 0
    """Its seed."""


OPENING, PROJECTING = Opening(), Projecting()

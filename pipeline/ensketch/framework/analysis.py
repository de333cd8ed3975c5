"""What an analysis declares about itself, and the public function that is made from that."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Generic, Protocol, TypeVar, cast

from ensketch.framework.options import AnalysisOptions

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.figure import Figure

    from ensketch.engine.memory import Need
    from ensketch.framework.admission import Shape
    from ensketch.framework.job import Job
    from ensketch.sketch.model import Sketch

Own = TypeVar("Own", bound=AnalysisOptions)
Own_contra = TypeVar("Own_contra", bound=AnalysisOptions, contravariant=True)


class Work(Protocol[Own_contra]):
    """The module that does an analysis."""

    def need(self, shape: "Shape", options: Own_contra) -> "Need":
        """The least memory that it takes, from shapes alone."""

    def compute(self, job: "Job", options: Own_contra) -> "xr.Dataset":
        """The result, with `attrs["summary"]`. The runner adds the samples' coordinates."""


@dataclass(frozen=True)
class Table:
    """What a command prints: a row for each item along `dim`, then the summary and the footer.

    Headings and the footer may name the result's attributes and numbers in braces.
    """

    dim: str = ""
    columns: Mapping[str, tuple[str, str]] = field(default_factory=dict)
    """Each variable's heading and format."""
    footer: str = ""
    further_dims: tuple[str, ...] = ()
    """`--json` gives the variables that lie along these and `dim`, or along nothing."""


@dataclass(frozen=True, kw_only=True)
class Analysis(Generic[Own]):
    name: str
    """Of its function, and of its result in a store."""
    command: str
    example: str
    """Flags to show in the command's help."""
    options: type[Own]
    """Their package also holds `work.py` and `figure.py`, which are imported only when used."""
    table: Table
    title: str
    guide: str
    """How to read the figure."""
    found: Callable[["xr.Dataset"], bool] = lambda result: True
    """Whether a result found something. If not, the report folds its figure away."""
    in_run: bool = True
    """Whether `ensketch run` can be asked for it."""
    by_default: bool = True
    """Whether `ensketch run` does it unasked."""
    takes_raw_data: bool = True
    """Whether its command takes unprojected data in place of a sketch."""
    guiding_k: Callable[[Own], int | None] = lambda options: None
    """The size of sketch to make of unprojected data, where a rough one serves."""
    rebuild: "Callable[[xr.Dataset, Sketch, list[int] | None, object], xr.Dataset] | None" = None
    """Fields from a result, its sketch, the chosen modes, and the source if that has moved."""
    worth_saving: Callable[["xr.Dataset"], bool] = lambda result: True
    exit_status: Callable[["xr.Dataset"], int] = lambda result: 0

    @property
    def summary(self) -> str:
        return inspect.cleandoc(self.options.__doc__ or "").partition("\n")[0]

    def work(self) -> Work[Own]:
        return cast("Work[Own]", self._module("work"))

    def figure(self, result: "xr.Dataset") -> "Figure":
        """The result, drawn by the one `plot_` function that `figure.py` defines."""
        module = self._module("figure")
        (plot,) = (
            each
            for name, each in vars(module).items()
            if name.startswith("plot_") and each.__module__ == module.__name__
        )
        return cast("Figure", plot(result))

    def _module(self, name: str) -> ModuleType:
        return import_module(f"..{name}", self.options.__module__)

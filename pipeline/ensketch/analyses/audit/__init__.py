"""The audit: do a sketch's distances hold?"""

from typing import TYPE_CHECKING

from ensketch.analyses.audit.options import AuditOptions
from ensketch.framework.analysis import Analysis, Table
from ensketch.framework.function import public_function

if TYPE_CHECKING:
    import xarray as xr


def _exit_status(result: "xr.Dataset") -> int:
    from ensketch.projection.verdict import exit_status

    return exit_status(result, None)


ANALYSIS = Analysis(
    name="audit",
    command="audit",
    options=AuditOptions,
    example="--pairs all",
    table=Table(),
    title="Check of the sketch",
    guide="The analyses use a compressed copy of the data, the sketch. This shows how much that "
    "changed the squared distance of each pair of samples that was checked. A shaded band is the "
    "tolerance ε, and the curve is what theory expects of a Gaussian random matrix; the default "
    "one often does better.",
    in_run=False,
    takes_raw_data=False,
    worth_saving=lambda result: "known_error" not in result.attrs,
    exit_status=_exit_status,
)
audit = public_function(ANALYSIS, AuditOptions, __name__)

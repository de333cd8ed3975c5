"""The options of `audit`."""

from dataclasses import KW_ONLY, dataclass
from typing import Annotated

from ensketch import checks
from ensketch.framework.options import Seed, SourceOptions
from ensketch_storage.errors import InputError


def _pairs(name: str, value: object) -> int | str:
    number = int(value) if isinstance(value, str) and value.replace("_", "").isdecimal() else value
    try:
        return "all" if number == "all" else checks.whole_number(name, number, 1)
    except InputError:
        raise InputError(
            f'{name} must be a whole number of at least 1, or "all", not {value!r}.'
        ) from None


@dataclass(frozen=True)
class AuditOptions(SourceOptions):
    """Check a sketch's distances against its source, in one pass.

    The exact squared distances are taken in float64. A saved audit that found a violation is
    replaced only by one that finds as much.

    Returns
    -------
    xarray.Dataset
        `pairs`, `violations` and `max_error`; for each pair `i`, `j`, `true` and `projected`.

    Examples
    --------
    >>> sketch = es.project(es.lorenz96(50, d=2000), eps=0.3)
    >>> int(es.audit(sketch, "all")["violations"])
    0
    """

    sketch: object
    """A sketch or its path."""
    pairs: Annotated[int | str, _pairs] = 100_000
    """How many pairs to check, or "all". They lie among the fewest samples that have so many."""
    _: KW_ONLY
    eps: Annotated[float | None, checks.fraction] = None
    """The tolerance, by default the sketch's own."""
    seed: Seed = 0
    """Chooses the samples, independently of the projection's own audit."""

    def idle(self) -> dict[str, str]:
        return {"seed": "pairs"} if self.pairs == "all" else {}

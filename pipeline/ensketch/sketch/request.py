"""What a projection was asked for."""

from dataclasses import dataclass
from numbers import Integral
from typing import Any

from ensketch import checks
from ensketch.kernels.bounds import default_dim
from ensketch.kernels.operators import EXACT, KINDS
from ensketch_storage.errors import InputError

DEFAULT_EPS = 0.1
_MOST_K = 2**24


@dataclass(frozen=True)
class Request:
    """What the user asked for. With `k` given, `eps` is only what the audit holds the result to."""

    eps: float | None
    k: int | None
    kind: str
    seed: int

    @classmethod
    def checked(cls, eps: Any, k: Any, kind: str, seed: Any) -> "Request":
        if eps is not None:
            checks.fraction("eps", eps)
        if k is not None and (
            isinstance(k, bool) or not isinstance(k, Integral) or not 1 <= int(k) <= _MOST_K
        ):
            raise InputError(f"k must be a whole number from 1 to {_MOST_K:,}, not {k!r}.")
        if kind not in (*KINDS, EXACT):
            raise InputError(f"kind must be one of {', '.join(KINDS)}, not {kind!r}.")
        if kind == EXACT and k is not None:
            raise InputError('kind="exact" keeps every feature, so it takes no k.')
        checks.whole_number("seed", seed, 0, 2**64 - 1)
        eps = DEFAULT_EPS if eps is None and k is None else eps
        return cls(eps and float(eps), None if k is None else int(k), kind, int(seed))


def why_exact(request: Request, n: int, d: int) -> str:
    if request.kind == EXACT or request.eps is None:
        return "the data is kept exact"
    needed = default_dim(n, request.eps)
    return f"eps={request.eps:g} and n={n} need k={needed} ≥ d={d}, so the data is kept exact"

"""What a projection was asked for."""

from dataclasses import dataclass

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
    def checked(cls, eps: object, k: object, kind: str, seed: object) -> "Request":
        eps = None if eps is None else checks.fraction("eps", eps)
        k = None if k is None else checks.whole_number("k", k, 1, _MOST_K)
        if checks.one_of("kind", kind, (*KINDS, EXACT)) == EXACT and k is not None:
            raise InputError('kind="exact" keeps every feature, so it takes no k.')
        seed = checks.whole_number("seed", seed, 0, 2**64 - 1)
        return cls(DEFAULT_EPS if eps is None and k is None else eps, k, kind, seed)


def why_exact(request: Request, n: int, d: int) -> str:
    """Why n samples of d features are not projected, in words."""
    if request.kind == EXACT or request.eps is None:
        return "the data is kept exact"
    needed = default_dim(n, request.eps)
    return f"eps={request.eps:g} and n={n} need k={needed} ≥ d={d}, so the data is kept exact"

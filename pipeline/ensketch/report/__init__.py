"""Figures of results, and the page that gathers them."""

import sys
from types import ModuleType

from ensketch.report.page import report

__all__ = ["report"]


class _Callable(ModuleType):
    """Importing this package binds it to `ensketch.report`, which is also the function's name."""

    __call__ = staticmethod(report)


sys.modules[__name__].__class__ = _Callable
__doc__, __wrapped__ = str(report.__doc__), report  # for help and for signatures

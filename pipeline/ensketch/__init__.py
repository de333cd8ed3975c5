"""Random projection and analysis of climate ensembles that do not fit in memory."""

import lazy_loader

# The stub lists the public names. Each loads on first use, so that commands and workers start soon.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

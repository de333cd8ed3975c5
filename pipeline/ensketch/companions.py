"""The public names that live in the storage and cluster packages, and the version of all three."""

from importlib.metadata import version

from ensketch_clusters import connect
from ensketch_storage.errors import InputError

__all__ = ["InputError", "__version__", "connect"]

__version__ = version("ensketch")

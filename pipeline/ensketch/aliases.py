"""Names for the types of arguments that many functions share. Importing them loads no library."""

import os
from typing import TypeAlias

PathLike: TypeAlias = str | os.PathLike[str]
Memory: TypeAlias = int | float | str | None
"""Bytes, or a size such as "4GB"."""

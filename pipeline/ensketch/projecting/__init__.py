"""From an Ensemble to a Sketch."""

from ensketch.projecting.entry import as_sketch, is_sketch, project

__all__ = ["as_sketch", "is_sketch", "project"]

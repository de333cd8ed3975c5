"""The options of the analyses that compare groups of samples."""

from dataclasses import KW_ONLY, dataclass
from typing import Literal

from ensketch.framework.described import described
from ensketch.framework.options import SourceOptions


@dataclass(frozen=True)
class GroupOptions(SourceOptions):
    data: object
    """A sketch or its path, or unprojected data: anything that `open_ensemble` takes."""
    _: KW_ONLY
    by: object = "member"
    """What makes a group: one or more coordinates of the samples, such as "model" or
    "time.season"; in Python also a dict from members to groups, or a label for each sample."""
    of: Literal["mean", "series"] = "mean"
    """Compare the groups' mean states, or their fields time by time over the times that both have.
    A group of several members has their mean as its series."""
    maps: bool = True
    """Compare the maps themselves, in one read of the source. Without, distances are the
    sketch's."""

    def reads_source(self, exact: bool) -> bool:
        return self.maps and not exact

    def recipe(self) -> dict[str, object]:
        return super().recipe() | {"by": described(self.by)}

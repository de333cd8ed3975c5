"""One version of each dataset, where an archive keeps several."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence

from ensketch.ensemble.members import MemberRule, member_labels, run_names, stretch_names
from ensketch.ensemble.naming import Naming, namings
from ensketch.ensemble.parts import Part
from ensketch_storage.discovery import natural_key
from ensketch_storage.errors import InputError
from ensketch_storage.source import Source

_KIND = ("table_id", "frequency", "grid_label")  # CMIP5 adds a date in brackets to the first

Versions = Mapping[str, list[int]]
"""The places of a dataset's files, by version."""


def newest_parts(parts: Sequence[Part], rule: MemberRule) -> list[int]:
    """The places of the parts that are not in an older version of their dataset."""
    sources, clocks = [part.source for part in parts], [part.step.stored for part in parts]
    name = parts[0].variable.name
    files = namings(sources, clocks, name)
    kept = set(range(len(parts)))
    if len({file.version for file in files}) == 1:
        return sorted(kept)
    # A stored list has no labels for the files that were left out.
    usable = rule and not (isinstance(rule, list) and len(rule) != len(parts))
    labels = member_labels(sources, clocks, name, rule) if usable else [""] * len(parts)
    # CMIP gives each stretch a version of its own. Elsewhere a version may cut a whole run anew.
    for names_of in (stretch_names, run_names):
        by_version = defaultdict(list)
        for at in sorted(kept):
            file = files[at]
            if file.version and file.span and (names_of is stretch_names or not file.variant):
                by_version[file.version].append(at)
        datasets: dict[Hashable, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
        for version, places in by_version.items():
            for at, words in zip(places, names_of([files[at] for at in places]), strict=True):
                attrs = sources[at].attrs if files[at].stated else {}
                kind = [str(attrs.get(key)).partition("(")[0] for key in _KIND]
                datasets[labels[at], files[at].identity, words, *kind][version].append(at)
        for versions in datasets.values():
            kept -= set(_older(versions, files, sources, joining=bool(rule)))
    return sorted(kept)


def _older(
    versions: Versions, files: Sequence[Naming], sources: Sequence[Source], joining: bool
) -> Iterator[int]:
    """The files that the newest version replaces. `joining`: the user has said what is one run."""

    def times(version: str) -> list[float]:
        return [end for at in versions[version] for end in (files[at].span or ())[:2]]

    *earlier, newest = sorted(versions, key=lambda text: (text == "latest", natural_key(text)))
    for version in earlier:
        if min(times(version)) <= max(times(newest)) and min(times(newest)) <= max(times(version)):
            yield from versions[version]
        elif not joining:
            a, b = (sources[versions[each][0]].name for each in (version, newest))
            raise InputError(
                f"{a} and {b} are different versions of one dataset, and cover different times; "
                "give one version, or join them by naming their member with members= (--members)."
            )

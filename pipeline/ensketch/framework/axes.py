"""A sketch's leading axes. Those that take a search are kept with it, for the next analysis.

A kept answer is used only for the very question that it answered, so it changes no bit of a result.
"""

import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import version
from weakref import WeakKeyDictionary

import numpy as np

from ensketch.array_types import Array
from ensketch.engine.memory import KEPT_ROWS
from ensketch.engine.rows import Rows, held, selected
from ensketch.ensemble.model import fingerprint
from ensketch.linalg.krylov import spanning_axes
from ensketch.linalg.principal import Principal, principal_axes, takes_a_search
from ensketch.sketch.identity import hashed
from ensketch.sketch.model import Sketch
from ensketch_storage.checkpoints import Arrays, Checkpoints, Entry
from ensketch_storage.claim import Permit
from ensketch_storage.discovery import SKETCH_FOLDER
from ensketch_storage.errors import InputError
from ensketch_storage.groups import METADATA

SHARED_AXES = 128
"""Analyses of all samples ask for this many, and so get the same."""

_unsaved: WeakKeyDictionary[Sketch, dict[str, Entry]] = WeakKeyDictionary()

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class LeadingAxes:
    sketch: Sketch
    owner: str
    """The analysis that asks. Each keeps its latest axes, and may use those of any."""
    save: bool
    """Whether the store may be written to. If not, they last as long as the Sketch object."""

    def of_sample(
        self, matrix: Rows, drawn: Array, q: int
    ) -> tuple[Rows, Callable[[Array], Principal]]:
        """The sketch's rows marked in `drawn`, and a function for `q` axes of those it marks."""
        sample = held(selected(matrix, drawn), KEPT_ROWS)

        def axes_of(fitted: Array) -> Principal:
            if takes_a_search(int(fitted.sum()), sample.shape[1], q):
                return self.searched(sample, drawn, q, fitted)[0]
            return principal_axes(sample, q, fitted)

        return sample, axes_of

    def searched(
        self, sample: Rows, drawn: Array, q: int, fitted: Array | None = None
    ) -> tuple[Principal, Array]:
        """`spanning_axes` of the rows `fitted` of a sample, as they were kept or else found now."""
        fitted = np.ones(sample.shape[0], bool) if fitted is None else fitted
        key = self._key(np.flatnonzero(drawn)[fitted], q, isinstance(sample, np.ndarray))
        if (kept := self._kept(key)) is not None:
            log.info("Using %d axes that were kept with the sketch", q)
            found = Principal(kept["mean"], kept["axes"], kept["variances"], kept["total"].item())
            return found, kept["scores"]
        log.info("Searching for %d axes of %d samples", q, fitted.sum())
        found, scores = spanning_axes(sample, q, fitted)
        arrays = {name: np.asarray(value) for name, value in vars(found).items()}
        self._keep(Entry((key,), arrays | {"scores": scores}))
        return found, scores

    def _key(self, rows: Array, q: int, in_memory: bool) -> str:
        """All that decides the bits. Sketches of one identity may differ by rounding."""
        chunks = getattr(self.sketch.arrays["projection"], "checksums", None)
        numbers = fingerprint([rows] if chunks is None else [rows, chunks.astype("u4")])
        return hashed([str(self.sketch.identity), numbers, q, in_memory, version("ensketch")])

    @property
    def _files(self) -> Checkpoints:
        if (store := self.sketch.store) is None:
            return Checkpoints()
        return Checkpoints(store.place / SKETCH_FOLDER / "axes", Permit(store.place / METADATA))

    def _kept(self, key: str) -> Arrays | None:
        for entry in _unsaved.get(self.sketch, {}).values():
            if entry.key == (key,):
                return entry.load()
        files = self._files
        with suppress(OSError):  # what cannot be read is found again
            for name in filter(str.isidentifier, files.names()):
                for entry in files.intact(name) or ():
                    if entry.key == (key,):
                        return entry.load()
        return None

    def _keep(self, entry: Entry) -> None:
        with suppress(OSError, InputError):  # such as a read-only store
            if self.save and self.sketch.saved and self.sketch.saved.current:
                with self._files.writing(self.owner) as file:
                    file.put(entry.key, **entry.arrays)
                return
        _unsaved.setdefault(self.sketch, {})[self.owner] = entry

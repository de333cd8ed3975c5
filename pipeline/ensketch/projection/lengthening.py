"""The stages of an append: join the samples, project the new ones, refit, write, audit."""

import logging
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING, Self

import numpy as np

from ensketch.engine.matrix import Rows
from ensketch.engine.memory import tidy
from ensketch.engine.moved_rows import moved_product, moved_sketch
from ensketch.engine.partial_sums import PartialSums
from ensketch.engine.projection import Product, Projection, chunk_height
from ensketch.engine.write_chunks import Finishing, finishings
from ensketch.ensemble.findings import MOST_NAMED, odd_values
from ensketch.ensemble.joining import Join, Joined, as_input, first_number, moved
from ensketch.ensemble.model import Ensemble
from ensketch.ensemble.relabelling import label_changes, relabelled
from ensketch.ensemble.roster import Roster
from ensketch.kernels.bounds import expected_eps
from ensketch.kernels.digest import added
from ensketch.projection import admitting
from ensketch.projection.auditing import AuditedRows, audit_of_appended
from ensketch.projection.plan import AUDITED_SAMPLES, appending_tiling, cut_name
from ensketch.sketch.facts import Facts
from ensketch.sketch.inputs import joined
from ensketch.sketch.model import Sketch
from ensketch.sketch.preparation import labels_with_terms, order_of
from ensketch.sketch.recipe import Addition
from ensketch_storage.checkpoints import Checkpoints
from ensketch_storage.chunk_writer import SketchArray
from ensketch_storage.chunked import ChunkedArray
from ensketch_storage.errors import InputError
from ensketch_storage.objects import in_memory

if TYPE_CHECKING:
    from scipy.sparse import csr_array

    from ensketch_storage.store import SketchStore

_MOST_SMALL_CHUNKS = 256

logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Lengthening:
    """An append that is known to be possible, as far as can be told without reading a value."""

    sketch: Sketch
    old: Roster
    given: Ensemble
    """The new samples, as they were opened."""
    new: Joined
    """The same, as the longer sketch reads them, before anomalies."""
    stamps: Mapping[str, str | None]
    members: tuple[dict[str, str], dict[str, str]]
    join: Join

    @classmethod
    def of(cls, sketch: Sketch, given: Ensemble) -> Self | None:
        """None if an earlier append added this very input."""
        recipe, stamps = sketch.recipe, given.stamps()
        own = stamps, given.structure, given.options
        done = [(each.stamps, each.structure, each.options) for each in recipe.appended]
        if own in done and None not in stamps.values():
            return None
        admitting.require_same_precision(sketch, given)
        old, rule = sketch.listed(), recipe.options.members
        rule = rule if isinstance(rule, str) else None
        members = label_changes(old, Roster.of(given), sketch.fields[0].name, rule)
        join = Join.of(*map(relabelled, (old.samples, given.samples), members))
        admitting.require_no_split_period(join, old.samples, given.samples, recipe.options)
        bare = replace(given.options, anomaly=[], anomaly_by=[], base_period=None)
        new = as_input(replace(given, dtype=sketch.dtype, options=bare), len(recipe.inputs))
        return cls(sketch, old, given, new, stamps, members, join)

    def longer(self, store: "SketchStore | None") -> Sketch:
        """The longer sketch. A store gets the chunks that differ, and is not yet committed."""
        sketch, join, new = self.sketch, self.join, self.new
        old_rows, lone = join.old[sketch.order["row"].values], join.old[self.old.lone]
        self._keeping(np.r_[old_rows, lone, join.new], lone)  # refuse before the pass if possible
        checkpoints = store.checkpoints / "append" if store else Checkpoints()
        audited = AuditedRows.of(new, AUDITED_SAMPLES, sketch.seed)
        product = self._pass(audited, checkpoints)
        present = admitting.rows_with_data(new, product.census)
        whole = self._keeping(np.r_[old_rows, lone, join.new[present]], lone)
        height = self._height(whole.n_samples)
        entries = moved_product(product.sums, present, join.new[present], height)
        entries += moved_sketch(
            sketch.arrays["projection"],
            sketch.arrays.get("climatology"),
            self._old_design(),
            old_rows,
            height,
        )
        addition = self._addition(product, whole.n_samples)
        recipe = replace(sketch.recipe, appended=[*sketch.recipe.appended, addition]).as_stored()
        rows = Finishing(PartialSums.of(entries, height, sketch.k), whole.kept, sketch.dtype)
        self._require_unseen(rows.source, present)
        arrays = self._arrays(rows, whole, old_rows, checkpoints, store)
        tidy()

        source = sketch.source and joined(sketch.source, self.given, addition, len(recipe.appended))
        facts = self._facts(whole, product, present, addition, height)
        longer = Sketch(
            recipe=recipe,
            facts=facts,
            labels=labels_with_terms(whole),
            order=order_of(whole),
            fields=sketch.fields,
            roster=self._roster(whole).packed(),
            arrays=arrays,
            source=source
            and replace(source, kept=whole.kept, lone=whole.lone, digest=facts.digest),
            storage_options=sketch.storage_options,
            recent={} if store else dict(sketch.recent),
        )
        earlier = sketch.load("audit") if sketch.audited else None
        audit = audit_of_appended(longer, new, join.new, audited, product, earlier)
        longer.recent.update({} if audit is None else {"audit": audit})
        return longer

    def _keeping(self, rows: Rows, lone: Rows) -> Ensemble:
        """All samples, of which these `rows` have data. Only the new ones can be read."""
        whole = replace(self._all_rows(), last_fit=[]).keeping(np.sort(rows))
        admitting.require_none_revived(whole, lone)
        _ = whole.anomaly
        return whole

    def _all_rows(self) -> Ensemble:
        samples, options = self.join.samples, self.sketch.recipe.options
        pieces = tuple(moved(bands, self.join.new) for bands in self.new.pieces)
        every = np.arange(len(samples))
        return replace(self.new, samples=samples, pieces=pieces, kept=every, options=options)

    def _pass(self, audited: AuditedRows, checkpoints: Checkpoints) -> Product:
        sketch, new, whole = self.sketch, self.new, self._all_rows()
        tiling = appending_tiling(new, whole, sketch.operator, checkpoints.folder is None)
        logger.info("Appending %d samples with %s", len(new.samples), tiling)
        height = chunk_height(sketch.k, sketch.dtype)
        own = checkpoints / cut_name(tiling, self.stamps, new.structure, asdict(new.options))
        if own.folder and None in self.stamps.values():  # nothing tells that they are the same
            own.folder.remove()
        projection = Projection(sketch.operator, height, own, bool(sketch.facts.climatology))
        return projection.run(new.matrix, tiling, audited.probe)

    def _require_unseen(self, product: PartialSums, present: Rows) -> None:
        """Samples without labels are known by their values: those at the ends of each input."""
        if self.given.samples.step_name:
            return
        ends = np.unique(present[[0, -1]])
        new = product.take(np.sort(self.join.new[ends]), np.float64)
        for number, each in enumerate(self.sketch.recipe.inputs):
            if each.structure == self.given.structure:
                same = np.isin(self.old.numbers, first_number(number) + ends)
                old = product.take(self.join.old[same], np.float64)
                if np.linalg.norm(old - new) <= 1e-6 * np.linalg.norm(new):
                    raise InputError("The sketch has these very samples already.")

    def _old_design(self) -> "csr_array | None":
        sketch, kept = self.sketch, self.sketch.order["row"].values
        if (climatology := sketch.facts.climatology) is None:
            return None
        return climatology.fit(self.old.samples, kept, sketch.recipe.options).design[kept]

    def _height(self, n: int) -> int:
        """The sketch's own rows in a chunk, unless a short start would leave very many files."""
        sketch = self.sketch
        own, most = sketch.facts.chunk_rows, chunk_height(sketch.k, sketch.dtype)
        return min(most, n) if 4 * own < most and n > _MOST_SMALL_CHUNKS * own else own

    def _addition(self, product: Product, n: int) -> Addition:
        sketch, given = self.sketch, self.given
        return Addition(
            options=given.options,
            files=[str(file) for file in given.files],
            structure=given.structure,
            stamps=self.stamps,
            members=self.members,
            shorter=str(sketch.identity),
            n_shorter=sketch.n_samples,
            kind=sketch.kind,
            k=sketch.k,
            eps=sketch.eps if sketch.exact else max(sketch.eps, expected_eps(n, sketch.k)),
            digest=added(sketch.facts.digest, product.census.digest),
        )

    def _arrays(
        self,
        rows: Finishing,
        whole: Ensemble,
        old_rows: Rows,
        checkpoints: Checkpoints,
        store: "SketchStore | None",
    ) -> dict[str, ChunkedArray]:
        parts, height = finishings(rows, whole.anomaly, checkpoints), rows.source.height
        if store is None:
            return {name: in_memory(name, each.collect()) for name, each in parts.items()}

        arrays: dict[str, ChunkedArray] = {}
        before, writers = self.sketch.arrays["projection"], store.longer_writers(height)
        assert isinstance(before, SketchArray) and before.checksums is not None
        in_place = np.cumprod(whole.kept[: len(old_rows)] == old_rows[: whole.n_samples]).sum()
        same = list(range(in_place // height if height == before.chunks[0] else 0))
        rows = parts["projection"]
        same = rows.unchanged(before, same) if rows.designs else same
        logger.info("%d of the sketch's %d chunks stay as they are", len(same), before.n_chunks)
        for name, part in parts.items():
            waiting = writers[name].reader(part.shape, part.dtype)
            checksums, staying = np.zeros(waiting.n_chunks, np.uint32), same * (part is rows)
            others = np.setdiff1d(np.arange(waiting.n_chunks), staying).tolist()
            if others:
                part.write(writers[name], (), others)
                checksums[others] = waiting.stored_checksums(others)
            checksums[staying] = before.checksums[staying]
            at_home = store.writer(name, height).reader(part.shape, part.dtype)
            arrays[name] = replace(at_home, checksums=checksums)
        return arrays

    def _roster(self, whole: Ensemble) -> Roster:
        old, new, merged = self.old, Roster.of(self.new), self.join.merged
        origin_of = merged(old.origin_of, len(old.origins) + new.origin_of)
        numbers = merged(old.numbers, new.numbers)
        return Roster(whole.samples, whole.lone, numbers, [*old.origins, *new.origins], origin_of)

    def _facts(
        self, whole: Ensemble, product: Product, present: Rows, addition: Addition, height: int
    ) -> Facts:
        facts, empty = self.sketch.facts, np.delete(self.join.new, present)
        found, more = facts.findings, odd_values(product.census) | {"n_empty_samples": len(empty)}
        counts = {name: (getattr(found, name) or 0) + count for name, count in more.items()}
        named = [*found.empty_samples, *map(whole.samples.name, empty[:MOST_NAMED])]
        rows = dict(whole.rows())
        rows["source"] = f"{dict(facts.description)['source'].partition('; last')[0]}"
        rows["source"] += f"; last appended: {dict(self.given.rows())['source']}"
        return replace(
            facts,
            eps=addition.eps,
            chunk_rows=height,
            digest=tuple(addition.digest),
            rounding=max(facts.rounding, product.rounding),
            climatology=whole.climatology,
            time_step=whole.samples.time_step,
            findings=replace(found, empty_samples=named[:MOST_NAMED], **counts),
            description=list(rows.items()),
        )

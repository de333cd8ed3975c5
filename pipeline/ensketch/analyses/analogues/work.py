"""Analogues as a labelled result, with its verdict."""

from contextlib import closing

import numpy as np
import xarray as xr

from ensketch.analyses.analogues.options import AnalogueOptions
from ensketch.analyses.analogues.queries import Eligibility, Queries, named
from ensketch.analyses.analogues.ranking import CANDIDATE_BYTES, Ranking, by_sketch, by_source
from ensketch.analyses.analogues.shortlist import shortlist_need
from ensketch.engine.chosen_rows import chosen_need
from ensketch.engine.memory import CANDIDATES, Need
from ensketch.ensemble.names import apart
from ensketch.framework.admission import Shape
from ensketch.framework.exact import ExactSamples, distance_units, mean_square_scale
from ensketch.framework.job import Job
from ensketch.framework.labelling import Variables, labelled
from ensketch.framework.wording import counted
from ensketch.projection.verdict import percent
from ensketch.sketch.model import Sketch
from ensketch_storage.errors import InputError


def need(shape: Shape, options: AnalogueOptions) -> Need:
    n = min(options.n, shape.n)
    lists = max(CANDIDATES.least, CANDIDATE_BYTES * shape.n)
    finding = shortlist_need(shape.k, shape.itemsize)
    if shape.source:
        finding |= chosen_need(shape.source.matrix)
    return finding + Need(lists) + shape.result_need(6 * n if options.query is None else 2, 0, 0)


def compute(job: Job, options: AnalogueOptions) -> xr.Dataset:
    sketch, n = job.sketch, min(options.n, job.sketch.n_samples)
    if options.candidates and options.candidates < n:
        raise InputError(f"candidates={options.candidates} is fewer than the n={n} analogues.")
    queries = Queries.of(sketch, options.query, options.own_climatology)
    rules = Eligibility.of(sketch, queries, options.exclude, options.window)
    exact = job.source and ExactSamples(sketch, job.source, queries.new)
    if exact:
        with closing(exact):
            found = by_source(exact, queries, rules, n, options.candidates)
    else:
        found = by_sketch(sketch, queries, rules, n)
    available = np.isfinite(found.squares).sum(axis=1)
    if not available.min():
        lacking = _query_name(sketch, queries, int(available.argmin()))
        raise InputError(
            f"No sample can be an analogue of {lacking} with "
            f"exclude={rules.exclude} and window={rules.window}."
        )
    result = _result(sketch, queries, found, int(available.min()))
    result.attrs |= {"exclude": rules.exclude, "samples_read": exact.samples_read if exact else 0}
    sentences = [_answer(result), _rules(result, queries, rules, options.n)]
    sentences.append(_certainty(found, sketch) if exact else _unchecked(sketch))
    return result.assign_attrs(summary=" ".join(filter(None, sentences)))


def _query_name(sketch: Sketch, queries: Queries, number: int) -> str:
    plain = f"map {number}" if queries.new else f"sample {queries.samples[number]}"
    return named(queries.coords, number, sketch.time_step) or plain


def _result(sketch: Sketch, queries: Queries, found: Ranking, n: int) -> xr.Dataset:
    scale, both, rows = mean_square_scale(sketch), ("query", "rank"), found.samples[:, :n]
    distances = np.sqrt(scale * found.squares[:, :n])
    names = [named(sketch.coords, row, sketch.time_step) or f"sample {row}" for row in rows[0]]
    variables: Variables = {
        "index": (both, rows, "row of the sketch"),
        "distance": (both, distances, "root-mean-square difference"),
        "certain": ("query", found.certain, "no other sample can be nearer"),
        "candidates": ("query", found.candidates, "samples compared exactly"),
        "typical_distance": ((), np.sqrt(scale * max(0, found.typical)), "to any sample"),
        "first_analogue": ("rank", np.array(names), "analogues of the first query"),
        "first_distance": ("rank", distances[0], "their distances"),
    }
    result = labelled(variables, query=np.arange(len(rows)), rank=1 + np.arange(n))
    for name in ("distance", "typical_distance", "first_distance"):
        result[name].attrs |= distance_units(sketch)
    index = xr.Variable(both, rows)
    coords = {apart(name, result.variables): each[index] for name, each in sketch.coords.items()}
    for name, each in queries.coords.items():
        coords[f"query_{name}"] = xr.Variable("query", each.data, each.attrs)
    if queries.new is None:
        coords["query_index"] = xr.Variable("query", queries.samples, {"long_name": "query's row"})
    return result.assign_coords(coords).assign_attrs(first_query=_query_name(sketch, queries, 0))


def _answer(result: xr.Dataset) -> str:
    best, count = result["distance"].values[:, 0], result.sizes["query"]
    units = f" {result['distance'].attrs.get('units', '')}".rstrip()
    typical = f"against {float(result['typical_distance']):.3g}{units} for a sample taken at random"
    if count == 1:
        return (
            f"The best analogue of {result.attrs['first_query']} is "
            f"{result['first_analogue'].values[0]}. It differs by {best[0]:.3g}{units} rms, "
            f"{typical}."
        )
    return (
        f"The best analogues of {count:,} queries differ from them by {np.median(best):.3g}{units} "
        f"rms in the median ({best.min():.3g} to {best.max():.3g}), {typical}."
    )


def _rules(result: xr.Dataset, queries: Queries, rules: Eligibility, asked: int) -> str:
    sentences, n = [], result.sizes["rank"]
    if queries.new is None and rules.exclude:
        steps = counted(rules.exclude, "time step")
        sentences.append(f"Samples within {steps} of a query in its own member are left out.")
    if rules.window is not None:
        sentences.append(f"Analogues lie within {rules.window} days of its day of the year.")
    if n < asked:
        sentences.append(f"The lists stop at {n:,}, as a query has no more samples to choose from.")
    return " ".join(sentences)


def _certainty(found: Ranking, sketch: Sketch) -> str:
    if found.exhaustive:
        return (
            f"Every list is certain: all {sketch.n_samples:,} samples were compared exactly, "
            "since the sketch would have ruled out too few."
        )
    count, certain = len(found.certain), int(found.certain.sum())
    compared = (
        f"{found.candidates.mean():,.0f} of {sketch.n_samples:,} samples were compared exactly"
        f"{' for each query, on average' * (count > 1)}"
    )
    eps = "the exact sketch" if sketch.exact else f"the sketch's tolerance of {percent(found.eps)}"
    if found.stretch > found.eps:
        return (
            f"No list is certain: {compared}, and the sketch overstated one squared distance by "
            f"{percent(found.stretch)}, which is beyond {eps}."
        )
    if certain == count:
        lists = "The list is" if count == 1 else "Every list is"
        return f"{lists} certain: {compared}, and {eps} rules out the rest."
    return (
        f"{certain:,} of {count:,} lists are certain: {compared}, and for the others {eps} does "
        "not rule out the rest."
    )


def _unchecked(sketch: Sketch) -> str:
    if sketch.exact:
        return "The distances are exact, but for the rounding of the sketch."
    return (
        "The ranking is the sketch's and is not certain: its squared distances may be off by "
        f"{percent(sketch.eps)}."
    )

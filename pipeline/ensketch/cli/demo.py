"""`ensketch demo`."""

from pathlib import Path

from ensketch.cli.computing import DEFAULTS, Computing
from ensketch.cli.project import sketch_facts, sketch_status

_EPS = 0.25
_MODES = 6


def demo(*, out: str = "ensketch-demo", computing: Computing = DEFAULTS) -> int:
    """Generate an ensemble with hidden regimes, project it, find them, and write a report.

    Example: `ensketch demo --out ensketch-demo`

    Parameters
    ----------
    out
        The folder for the data, the sketch and the report: about 90 MB.
    """
    from sklearn.cluster import KMeans
    from sklearn.metrics import adjusted_rand_score

    import ensketch as es
    from ensketch.reporting.page import checked_page, report

    def tell(text: str) -> None:
        if not computing.json:
            print(text, end="\n\n", flush=True)

    folder = Path(out).expanduser()
    with computing.session():
        truth = es.write_example(folder)
        page = checked_page(folder / "demo.report.html")
        planted, count = truth["label"].values.ravel(), truth.sizes["regime"]
        tell(f"1. Generated an ensemble in {folder}, with {count} regimes beneath strong noise.")

        ensemble = es.open_ensemble(truth.attrs["files"], "tas", anomaly="month")
        sketch = es.project(ensemble, eps=_EPS, store=folder / "demo.zarr")
        tell(f"2. Projected it, and checked its distances.\n{sketch!r}")

        eofs = es.eof(sketch, _MODES)
        clusters = KMeans(count, n_init=4, random_state=0).fit_predict(eofs["scores"].values)
        missed = adjusted_rand_score(planted, clusters)
        tell(
            f"3. {eofs.attrs['summary']}\n   k-means on their scores agrees with the planted "
            f"regimes at {missed:z.2f} (adjusted Rand index: 0 is chance, 1 is perfect)."
        )

        regimes = es.regimes(sketch)
        found = adjusted_rand_score(planted, regimes["label"].values)
        tell(f"4. {regimes.attrs['summary']}\n   They agree with the planted ones at {found:.2f}.")
    report(sketch, page)

    shares = eofs["explained_variance_ratio"].values
    facts = sketch_facts(sketch) | {
        "planted_regimes": count,
        "eof": {"explained_variance_ratio": shares, "adjusted_rand_index": missed},
        "regimes": {"n_regimes": int(regimes["n_regimes"]), "adjusted_rand_index": found},
        "report": str(page),
    }
    computing.show(facts, f"5. Open the report: {page}")
    return sketch_status(sketch)

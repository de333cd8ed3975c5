"""Find the four North Atlantic winter regimes in daily sea-level pressure, and draw them.

python examples/weather_regimes.py slp_daily_natl_2001-2010.nc [--var slp] [--out regimes.png]
"""

import argparse

from sklearn.metrics import adjusted_rand_score

import ensketch as es


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", help="daily fields, with time, lat and lon")
    parser.add_argument("--var", default="slp")
    parser.add_argument("--out", default="regimes.png")
    options = parser.parse_args()

    winters = es.open_ensemble(options.path, options.var, season="DJF", anomaly="month")
    sketch = es.project(winters)
    found = es.regimes(sketch, n_regimes=4)
    print(found.attrs["summary"])
    print(found[["share", "persistence"]].to_pandas().round(2))
    others = [es.regimes(sketch, 4, patterns=False, seed=seed) for seed in range(1, 5)]
    least = min(adjusted_rand_score(found["label"], each["label"]) for each in others)
    print(f"Least adjusted Rand index with four other seeds: {least:.2f}")
    shares = [
        f"{number}: {share:.0%} of days" for number, share in enumerate(found["share"].values)
    ]
    maps = found["patterns"].assign_coords(regime=shares)
    maps.attrs["long_name"] = "Winter regimes: anomaly of sea-level pressure"
    es.plot_maps(maps, shared_scale=True).savefig(options.out, dpi=100)


if __name__ == "__main__":
    main()

"""Every feature through every interface, beside its peers, at sizes that are drawn afresh.

Ratios are the other's time over ours. All sections take about an hour and 35 GB of disk.
"""

import argparse
import secrets

import numpy as np

import features
import projection
from harness import machine, scratch

SECTIONS = projection.SECTIONS | features.SECTIONS

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", default=list(SECTIONS), help=", ".join(SECTIONS))
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10**6), help="of the sizes")
    options = parser.parse_args()
    print(f"{machine()}; sizes from seed {options.seed}")
    rng = np.random.default_rng(options.seed)
    with scratch() as folder:
        for name in options.sections:
            print(f"\n## {name}", flush=True)
            SECTIONS[name](folder, rng)

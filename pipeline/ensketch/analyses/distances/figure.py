"""The tree of the groups, and their distances in its order."""

import numpy as np
import xarray as xr
from matplotlib.figure import Figure
from scipy.cluster.hierarchy import leaves_list

from ensketch.figures.sheet import BLUE, caption, described, literal, require, sheet

_MOST_NAMED = 60


def plot_distances(result: xr.Dataset) -> Figure:
    """Draw a dendrogram by average linkage, beside the table of distances.

    Parameters
    ----------
    result
        What `distances` returned.

    Returns
    -------
    matplotlib.figure.Figure
        It shows itself in a notebook, and `savefig` writes it to a file.

    Examples
    --------
    >>> figure = es.plot_distances(es.distances(es.lorenz63(200), by=np.arange(200) // 40))
    >>> figure.axes[0].get_xlabel()
    'rms difference of mean states'
    """
    require(result, "linkage", "distances")
    tree, count = result["linkage"].values, result.sizes["group"]
    order, label = leaves_list(tree), described(result["distance"])
    figure, (band,) = sheet(float(np.clip(1.6 + 0.17 * count, 4, 10)))
    branches, table = band.subplots(1, 2, sharey=True)
    places, heights = [*np.argsort(order)], np.r_[np.zeros(count), tree[:, 2]]
    for (a, b), height in zip(tree[:, :2].astype(int), tree[:, 2], strict=True):
        x = heights[a], height, height, heights[b]
        branches.plot(x, np.repeat([places[a], places[b]], 2), color=BLUE, lw=1.2)
        places.append((places[a] + places[b]) / 2)
    branches.set_xlim(left=0)
    values = result["distance"].values[np.ix_(order, order)]
    image = table.imshow(
        np.ma.array(values, mask=np.eye(count, dtype=bool)), cmap="viridis", aspect="auto"
    )
    band.colorbar(image, ax=table, label=label)
    named = np.arange(0, count, -(-count // _MOST_NAMED))
    names = [literal(name) for name in result["group"].values[order][named]]
    branches.set_yticks(named, names, fontsize=9)
    short = max(map(len, names)) <= 12
    table.set_xticks(named, names if short else [""] * len(names), fontsize=9, rotation=90)
    caption(branches, f"Which {result.attrs['groups']} are alike", label)
    caption(table, "Distances, in the same order")
    return figure

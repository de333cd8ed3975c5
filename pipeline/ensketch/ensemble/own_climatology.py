"""New data that is to lose its own climatology, and not the sketch's."""

from dataclasses import dataclass, replace

import numpy as np

from ensketch.array_types import Array
from ensketch.engine.scan import Census
from ensketch.ensemble.climatology import Climatology
from ensketch.ensemble.grouping import coordinate_for
from ensketch.ensemble.masks import complete_rows
from ensketch.ensemble.model import Ensemble
from ensketch.ensemble.options import Choice, period
from ensketch_storage.errors import InputError

_COLUMNS = 64  # that are in float64 at once


@dataclass(frozen=True)
class OwnClimatology:
    data: object
    base_period: Choice | None

    def applied(
        self, new: Ensemble, like: Climatology | None, base_period: Choice | None
    ) -> Ensemble:
        """The data, opened as `new`, with anomalies of the same kind as a sketch's."""
        if like is None:
            raise InputError(
                "The sketch holds no anomalies, so new data cannot take its own climatology; "
                "make the sketch with anomaly= (--anomaly)."
            )
        options = replace(
            new.options,
            anomaly=list(like.steps),
            anomaly_by=[name for name in like.by if coordinate_for(new.samples, name)],
            base_period=self.base_period or base_period,
        )
        own = replace(new, options=options, last_fit=[])
        _ = own.keeping(own.kept).anomaly  # one that cannot be fitted is an error before the pass
        return own


def own_climatology(data: object, *, base_period: object = None) -> OwnClimatology:
    """Mark new data to lose its own climatology, as observations beside a biased model should.

    The anomalies are of the sketch's kind, and are fitted to `data`: separately for those
    coordinates of the sketch's `anomaly_by` that it has. Weights, mask and scaling are the
    sketch's.

    Parameters
    ----------
    data
        Anything that `Sketch.transform` takes.
    base_period
        The first and last date of the fit. By default the sketch's; ":" is all of `data`.

    Returns
    -------
    OwnClimatology
        To pass as the new data of `Sketch.transform`, `eof_scores`, `apply_bcm`, `apply_regimes`
        or `analogues`.

    Examples
    --------
    >>> import numpy as np, ensketch as es
    >>> x = np.random.default_rng(0).standard_normal((30, 500))
    >>> sketch = es.project(es.open_ensemble(x, anomaly="mean"), k=40)
    >>> np.allclose(sketch.transform(es.own_climatology(x + 5)), sketch.projection)
    True
    """
    return OwnClimatology(data, period(base_period))


def finished_rows(new: Ensemble, values: Array, census: Census) -> tuple[Ensemble, Array]:
    """New samples without the empty and lone ones, and their `values` less any own climatology.

    `values` is a linear map of each row of `new`, and is overwritten. `census` is that pass's.
    """
    new = new.keeping(complete_rows(new, census))
    if anomaly := new.anomaly:
        for left in range(0, values.shape[1], _COLUMNS):
            columns = values[:, left : left + _COLUMNS]
            columns[...] = anomaly.remove(columns.astype(np.float64))
    return new, values if len(new.kept) == len(values) else values[new.kept]

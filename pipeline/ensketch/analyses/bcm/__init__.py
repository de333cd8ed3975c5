"""BCM neurons as projection pursuit."""

from ensketch.analyses.bcm.options import LEVEL, BcmOptions
from ensketch.framework.analysis import Analysis, Table
from ensketch.framework.function import public_function

ANALYSIS = Analysis(
    name="bcm",
    command="bcm",
    options=BcmOptions,
    example="--n-neurons 3 --eta 0.1",
    table=Table(
        "neuron",
        {
            "risk": ("risk", ".4g"),
            "training_index": ("training index", ".2f"),
            "held_out_index": ("held out", ".2f"),
            "gaussian_index": ("if Gaussian", ".2f"),
            "p_value": ("p", ".2g"),
        },
        footer="Risk: the cost that training lowers. The index measures lopsidedness: on the "
        "training samples, on held-out ones, and as it would be for Gaussian noise.",
    ),
    title="Lopsided directions",
    guide="Each neuron is one direction in the data. Training lowers its cost (the BCM risk). It "
    "can fit noise too, so a direction counts only where the blue bar, from samples that took no "
    "part in training, stands well above the black line, which is the mean for Gaussian noise. "
    "The histograms show the samples along each direction, and the maps the anomaly that goes "
    "with it.",
    found=lambda result: bool((result["p_value"] < LEVEL).any() or not result["held_out"].any()),
)
bcm = public_function(ANALYSIS, BcmOptions, __name__)

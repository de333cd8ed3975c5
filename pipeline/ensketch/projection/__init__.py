"""From an Ensemble to a Sketch."""

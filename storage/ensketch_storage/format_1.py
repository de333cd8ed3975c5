"""What a store of format 1 does not record."""

RESULTS = ("audit", "eof", "mssa", "correlation_dimension", "bcm", "regimes")
"""The groups in which its analyses were saved."""

"""Principal axes, their refinement against the source, and whitening."""

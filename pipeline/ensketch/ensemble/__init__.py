"""From sources on disk to one labelled matrix."""

"""The Sketch, what ties results to it, and its stored form."""

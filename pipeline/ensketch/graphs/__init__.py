"""Dask graphs over unlabelled blocks."""

"""Dask clusters on workstations and batch systems."""

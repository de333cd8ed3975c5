"""Tiles, the one reader, sweeps, the memory budget and progress. Nothing here has labels."""

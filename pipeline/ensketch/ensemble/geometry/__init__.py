"""The areas and places of cells on the sphere."""

"""Analyses: labelled data in, a Dataset out."""

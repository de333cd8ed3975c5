"""Sources in, sketch stores out."""

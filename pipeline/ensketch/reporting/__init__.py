"""The page that gathers the results of a sketch."""

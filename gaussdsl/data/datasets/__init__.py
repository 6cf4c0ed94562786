"""Sources, opened and stacked into a dataset, and the guard against counting their rows twice."""

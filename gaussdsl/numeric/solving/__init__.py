"""From a bound model to the posterior of each independent part, with its hyperparameters settled.

`conditional` solves a part's blocks at given hyperparameters. `fits` maximises that evidence, `integrals`
integrates it, and `parts` and `plates` hold the outcome.
"""

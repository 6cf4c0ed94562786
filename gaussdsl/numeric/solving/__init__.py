"""From a problem to the posterior of each independent part, with its hyperparameters settled."""

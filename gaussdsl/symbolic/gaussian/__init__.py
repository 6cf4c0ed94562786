"""Linear Gaussian graphs: elimination over plates, and the recursions of chains."""

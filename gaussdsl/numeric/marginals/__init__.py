"""The posterior of one variable, and each kind of distribution that it can have."""

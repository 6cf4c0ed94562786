"""Expressions to arrays, of numbers or of affine functions of the unknowns."""

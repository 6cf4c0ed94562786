"""Formulas as something to compute with: ordinary sympy, exact fractions, and the answer key."""

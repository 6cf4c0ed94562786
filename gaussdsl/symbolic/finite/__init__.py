"""Formulas for variables with finitely many values, which are summed out."""

"""The exact rules in numbers: Gaussian, conjugate and direct blocks, solved in many worlds at once."""

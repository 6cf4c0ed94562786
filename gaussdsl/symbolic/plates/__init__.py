"""The posterior of a Gaussian block with no latent recursion.

`posterior` substitutes back through the elimination, or uses `covariance_form` where one observation bears on
a few unknowns. Where neither applies, `joint_precision` gives what does exist.
"""

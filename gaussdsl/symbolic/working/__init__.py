"""What `--steps` shows of a Gaussian elimination.

`elimination` names each density by `likelihoods`, and calls on `completing_square` and `partition`.
`predictive` adds a new draw. They are all written with `kernels`.
"""

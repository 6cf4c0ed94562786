"""Formulas for a linear Gaussian block.

`rows` turns its statements into rows `error = noise`, with the help of `vectors`. Then one of two algorithms
solves them, and both use `pooling` to reduce a plate of data to its sufficient statistics:

- variable elimination over plates: `plate_elimination` with its `updates`, and then `plate_posterior`, which
  uses `conditioning` instead where one observation bears on a few unknowns;
- the Kalman filter and smoother for a recursion: `chain_state_space`, `chain_kalman` with its
  `chain_steady_state` and `chain_working`, and then `chain_posterior`.

`answers` writes up the result of either. Where neither applies, `full_conditionals` gives what does exist.

`plate_working` gives the steps of an elimination. It names each density by `likelihoods`, and calls on
`square_working` and `partition_working`. `predictive_working` adds a new draw. They share `kernels`.
"""

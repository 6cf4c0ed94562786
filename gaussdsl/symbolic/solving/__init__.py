"""A plan solved in symbols.

`solver` hands each block to its solver in `blocks`, and adds the `derived` quantities, `covariances` and
`fitting`. `conditionals` runs the same solvers with each unknown's Markov blanket as data.
"""

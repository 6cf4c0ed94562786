"""The algebra of a linear Gaussian block, which `plates` and `chains` share.

`rows` turns its statements into rows `error = noise`, with the help of `vectors`. `pooling` reduces a plate
of rows to its sufficient statistics. `elimination` removes one unknown at a time, by one of the `updates`.
`answers` writes up a posterior.
"""

"""The posterior of a Gaussian recursion: its `state_space` form, the `kalman` filter, and the smoother."""

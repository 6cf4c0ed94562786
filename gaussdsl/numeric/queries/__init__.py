"""What is asked of a solved model: marginals, derived quantities, joint laws, draws and Bayes factors.

Start at `result.py`, which imports the rest only when it is needed. `derived.py` lists the routes to a
derived quantity's posterior.
"""

"""Sums over finite variables: tables of log probabilities to the evidence, the marginals and draws."""

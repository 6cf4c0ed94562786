"""The symbolic back end: from a plan to formulas, for any sample size."""

"""The back end in numbers: from a bound model and its plan to a result, in numpy."""

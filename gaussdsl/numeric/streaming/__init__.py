"""Rows that share their unknowns compress to a summary, and two summaries merge."""

"""The example models and their data."""

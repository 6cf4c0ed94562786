"""The parts of a report, and of what a notebook shows."""

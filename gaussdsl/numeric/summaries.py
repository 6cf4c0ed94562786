"""Rows compressed."""


class Summary:
    pass

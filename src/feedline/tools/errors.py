"""Telling a mistaken request from bad data."""


class UsageError(ValueError):
    """The arguments are at fault, and not the data."""

"""Telling a mistaken request from bad data."""


class UsageError(ValueError):
    """The arguments are at fault, and not the data."""


class ScriptError(ValueError):
    """A user's script failed. Its message speaks of Python arguments, and not of the command's options."""

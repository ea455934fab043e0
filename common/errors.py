"""Errors that are shown to the user as a message, never as a traceback."""


class WalkawayError(Exception):
    """The base of every error that walkaway raises on purpose."""

    exit_code = 2


class InputError(WalkawayError):
    """Bad usage or input. The message names the file, the place and the mend."""


class CallError(WalkawayError):
    """A job has no value, and no exception of its own that could be raised in its place."""

"""Errors that are shown to the user as a message, never as a traceback."""


class WalkawayError(Exception):
    """The base of every error that walkaway raises on purpose."""

    exit_code = 2


class InputError(WalkawayError):
    """The input or the usage is wrong. The message says where the mistake is and how to fix it."""


class CallError(WalkawayError):
    """A job has no value, and no exception of its own that could be raised in its place."""


class DamageError(WalkawayError):
    """A stored file is missing or broken. The message names it."""


DAMAGE_ADVICE = "Restore it from a backup, or save what is left with `walkaway salvage NEW_FOLDER`."

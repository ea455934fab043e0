"""What can go wrong with stored history."""

from walkaway.common.errors import WalkawayError


class TooOldError(WalkawayError):
    """A newer release has written something that this one would misread. No file and no node is at fault."""


class IllegalEventError(Exception):
    """An event that the state before it does not allow."""


class PackedAwayError(Exception):
    """A tombstone stands where a commit was, so the commit is in a pack."""

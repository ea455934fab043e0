"""A path of 1.0, which a process of that release may import after an upgrade."""

from walkaway.schedulers.local import LocalScheduler

__all__ = ["LocalScheduler"]

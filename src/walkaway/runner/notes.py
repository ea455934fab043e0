"""A path of 1.0, which a process of that release may import after an upgrade."""

from walkaway.runner.execute.job_events import emit

__all__ = ["emit"]

"""A path of 1.0, which a process of that release may import after an upgrade."""

from walkaway.api.public import Run, Workflow, open

__all__ = ["Run", "Workflow", "open"]

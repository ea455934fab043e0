"""A path of 1.0, which a process of that release may import after an upgrade."""

from walkaway.schedulers.slurm.scheduler import SlurmScheduler

__all__ = ["SlurmScheduler"]

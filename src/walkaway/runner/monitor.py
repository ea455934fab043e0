"""A path of 1.0, which a process of that release may import after an upgrade."""

from walkaway.machine.samplers import MachineSampler, ProcessSampler, Summary

__all__ = ["MachineSampler", "ProcessSampler", "Summary"]

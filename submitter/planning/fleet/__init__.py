"""Decisions about runners and allocations: how many to order, which to trust, and which to send away."""

"""Decisions about jobs alone: which exist, which are ready, and which run again."""

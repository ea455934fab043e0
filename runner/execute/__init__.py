"""The real machine under a runner: processes, their environment and output, scratch folders and hooks."""

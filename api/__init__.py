"""Submitting, changing and following a workflow, for the command line and for Python. It prints nothing."""

"""Python functions as jobs: pickling them, the worker process that runs them, and reading their values."""

"""The command line: options, help and terminal output. The work itself is in `api` and `reports`."""

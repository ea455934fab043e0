"""The events on the shared filesystem: their format, writing and reading them, and folding them to state."""

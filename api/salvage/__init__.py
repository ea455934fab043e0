"""Rebuilds a workflow from a damaged folder: read what is left, work out what it proves, write that anew."""

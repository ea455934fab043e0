"""Finding jobs by name or glob, without spelling out the names of a sweep."""

from walkaway.workflow.names.index import NameIndex

__all__ = ["NameIndex"]  # A running process of 1.0 imports it from here.

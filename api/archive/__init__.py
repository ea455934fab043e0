"""`archive`: writing a finished folder as one file, and deleting the folder afterwards."""

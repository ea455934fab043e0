"""Job definitions and settings as they are stored. Every field here is part of the on-disk format."""

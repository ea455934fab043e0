"""Packs of old commits, and the snapshot that saves folding them again."""

"""Decisions about which runner gets which job."""

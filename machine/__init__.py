"""This Linux host: its processes, control groups, capacity and measurements."""

"""The state of a workflow, and the rule by which each event changes it. Nothing here writes a file."""

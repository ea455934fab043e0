"""Whatever grants nodes. `base` has the interfaces, and `registry` finds the back end of a workflow."""

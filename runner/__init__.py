"""The process that runs jobs on one node. It reads only the events that name it, and never folds history."""

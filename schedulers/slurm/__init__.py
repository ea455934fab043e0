"""The Slurm back end: all that knows Slurm's commands, options, variables and words."""

"""A path of 1.0. The Slurm back end is in walkaway.schedulers.slurm."""

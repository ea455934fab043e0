"""Turns a script that was written for `sbatch --array` into a workflow with a job for each task."""

"""What `doctor` and `epilog` do: checks of a filesystem and of Slurm, and the removal of scratch folders."""

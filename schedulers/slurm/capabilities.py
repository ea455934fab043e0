"""What the planner may count on with Slurm."""

from walkaway.schedulers.base import Capabilities

CAPABILITIES = Capabilities(
    name="Slurm",
    submit_command="sbatch",
    has_queue=True,
    has_standby=True,
    has_arrays=True,
    has_walltime=True,
    excludes_hosts=True,
    sees_all_hosts=True,
)

"""HPC configs, submitter parameters and submission groups."""

import os
from typing import Any, ClassVar, Literal

from walkaway.common.errors import InputError
from walkaway.common.values import to_count
from walkaway.workflow.jade.files import FilePath, load_data
from walkaway.workflow.jade.model import Model, read_list

BATCH_SIZE_DEFAULT = 500
WALLTIME_DEFAULT = "4:00:00"

# JADE's defaults, which suit NREL's clusters. Files that leave these fields out rely on them.
_LOAD_SINGULARITY = "module load singularity-container"
_RUN_SINGULARITY = (
    "singularity run -B /nopt,/usr/lib64/libreadline.so.6,/usr/lib64/libhistory.so.6,"
    "/usr/lib64/libtinfo.so.5,/var/run/munge,/usr/lib64/libmunge.so.2,/usr/lib64/libmunge.so.2.0.0,"
    "/run/munge -B /scratch:/scratch -B /projects:/projects"
)
_INSIDE_SINGULARITY = (
    f"{_LOAD_SINGULARITY}\n"
    "export LD_LIBRARY_PATH=/usr/lib64:/nopt/slurm/current/lib64/slurm:$LD_LIBRARY_PATH\n"
    "export PATH=$PATH:/nopt/slurm/current/bin"
)


class SlurmConfig(Model):
    OLD_NAMES: ClassVar[dict[str, str]] = {"allocation": "account"}

    account: str
    partition: str | None = None
    reservation: str | None = None
    qos: str | None = None
    walltime: str = WALLTIME_DEFAULT
    gres: str | None = None
    mem: str | None = None
    tmp: str | None = None
    nodes: int | None = None
    ntasks: int | None = None
    ntasks_per_node: int | None = None

    def _finish(self, prefix: str) -> None:
        if self.nodes is None and self.ntasks is None and self.ntasks_per_node is None:
            self.nodes = 1
        _check_counts(self, prefix, "nodes", "ntasks", "ntasks_per_node")


class FakeHpcConfig(Model):
    walltime: str


class LocalHpcConfig(Model):
    pass


class HpcConfig(Model):
    hpc_type: Literal["slurm", "local", "fake"]
    job_prefix: str = "job"
    hpc: Any

    def _finish(self, prefix: str) -> None:
        if self.hpc_type == "local":
            self.hpc = LocalHpcConfig()
        else:
            self.hpc = (SlurmConfig if self.hpc_type == "slurm" else FakeHpcConfig).read(
                self.hpc, f"{prefix}hpc"
            )

    @property
    def slurm(self) -> SlurmConfig | None:
        return SlurmConfig.read(self.hpc, "hpc") if self.hpc_type == "slurm" else None


class ResourceMonitorStats(Model):
    cpu: bool = True
    disk: bool = False
    memory: bool = True
    network: bool = False
    process: bool = False
    include_child_processes: bool = True
    recurse_child_processes: bool = False


class SingularityParams(Model):
    enabled: bool = False
    container: str | None = None
    load_command: str = _LOAD_SINGULARITY
    run_command: str = _RUN_SINGULARITY
    setup_commands: str = _INSIDE_SINGULARITY

    def _finish(self, prefix: str) -> None:
        if self.enabled and not self.container:
            raise InputError(f"{prefix}container is missing. Name the image, or set enabled to false.")

    def check_image(self, where: str) -> None:
        if self.container and "://" not in self.container and not os.path.exists(self.container):
            raise InputError(f"{where}: the container {self.container!r} does not exist. Check the path.")


class SubmitterParams(Model):
    OLD_NAMES: ClassVar[dict[str, str]] = {"num_processes": "num_parallel_processes_per_node"}
    OMITTED_AT_DEFAULT = ("node_setup_script", "node_shutdown_script")

    generate_reports: bool = True
    hpc_config: HpcConfig
    max_nodes: int | None = None
    num_parallel_processes_per_node: int | None = None
    per_node_batch_size: int = BATCH_SIZE_DEFAULT
    node_setup_script: str | None = None
    node_shutdown_script: str | None = None
    poll_interval: float = 10.0
    resource_monitor_interval: int | None = 10
    resource_monitor_type: Literal["aggregation", "periodic", "none"] = "aggregation"
    resource_monitor_stats: ResourceMonitorStats = ResourceMonitorStats()
    try_add_blocked_jobs: bool = True
    time_based_batching: bool = False
    dry_run: bool = False
    verbose: bool = False
    singularity_params: SingularityParams | None = None
    distributed_submitter: bool = True

    def _finish(self, prefix: str) -> None:
        _check_counts(self, prefix, "max_nodes", "num_parallel_processes_per_node")
        if not self.time_based_batching:
            _check_counts(self, prefix, "per_node_batch_size")


class SubmissionGroup(Model):
    name: str
    submitter_params: SubmitterParams


def _check_counts(model: Model, prefix: str, *names: str) -> None:
    for name in names:
        if (value := getattr(model, name)) is not None:
            to_count(value, prefix + name)


def local_hpc_config() -> HpcConfig:
    return HpcConfig(hpc_type="local", hpc={})


def load_hpc_config(path: FilePath) -> HpcConfig:
    return HpcConfig.read(load_data(path), os.fspath(path), ": ")


def load_submitter_params(path: FilePath) -> SubmitterParams:
    return SubmitterParams.read(load_data(path), os.fspath(path), ": ")


def load_submission_groups(path: FilePath) -> list[SubmissionGroup]:
    """An output folder's submitter_groups.json, or a file for `resubmit-jobs -s`."""
    origin = os.fspath(path)
    items = read_list(load_data(path), origin)
    return [SubmissionGroup.read(item, f"{origin}: [{index}]") for index, item in enumerate(items)]

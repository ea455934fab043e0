"""The environment of `submit`, kept so that every generation of allocations starts from the same one."""

import os
import re
from collections.abc import Mapping

from walkaway.common.job_variables import GPU_VARIABLES, SRUN_VARIABLES, user_environment
from walkaway.eventstore.format.layout import Layout
from walkaway.schedulers.environment_file import write_environment

# By these a client finds the controller, and proves who it is.
CLIENT_VARIABLES = (
    "SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT", "SLURM_SACK_SOCKET", "SLURM_SACK_KEY", "SLURM_SACK_JWKS",
)  # fmt: skip
# Every other SLURM_* may describe some job, and mislead the next one. SLURM_CLUSTERS would send a job's own
# srun elsewhere, so the workflow's cluster is given as an option instead.
_OF_THE_CLUSTER = frozenset({*CLIENT_VARIABLES, "SLURM_MPI_TYPE"})
_JOB_PREFIXES = ("SLURM_", "SLURMD_")
_JOB_VARIABLES = frozenset({"SRUN_DEBUG", *SRUN_VARIABLES})
_TEMPORARY_FOLDER_VARIABLE = re.compile(r"(^|_)(TMP|TEMP|SCRATCH)(_?DIR)?$")
_MADE_BY_MKTEMP = re.compile(r"/tmp\.[A-Za-z0-9]{10}/?$")
_SRUN_WRAPPER_FOLDER = re.compile(r"/walkaway\.[^/]+/bin$")
# Defaults for sbatch that would break the protocol, and that no option of ours cancels.
_HARMFUL_DEFAULTS = frozenset({
    "SBATCH_ARRAY_INX", "SBATCH_CLUSTERS", "SBATCH_ERROR", "SBATCH_WAIT",
    "SBATCH_REQUEUE",  # Slurm 26.05 refuses the value 1 before it reads our --no-requeue.
})  # fmt: skip


def without_job_variables(environ: Mapping[str, str]) -> dict[str, str]:
    """The part of an environment that is right for a new allocation."""
    dropped = _JOB_VARIABLES | _HARMFUL_DEFAULTS
    if "SLURM_JOB_ID" in environ or "WALKAWAY_WORKFLOW" in environ:
        dropped |= {*GPU_VARIABLES, *_folders_of_this_job(environ)}
    kept = {
        name: value
        for name, value in user_environment(environ).items()
        if name in _OF_THE_CLUSTER or not (name in dropped or name.startswith(_JOB_PREFIXES))
    }
    if "SLURM_HINT" in environ and "SLURM_JOB_ID" not in environ:  # Then it is the user's own choice.
        kept["SLURM_HINT"] = environ["SLURM_HINT"]
    if "WALKAWAY_SRUN" in environ and "PATH" in kept:
        folders = kept["PATH"].split(":")
        kept["PATH"] = ":".join(folder for folder in folders if not _SRUN_WRAPPER_FOLDER.search(folder))
    return kept


def _folders_of_this_job(environ: Mapping[str, str]) -> list[str]:
    """TMPDIR and its like, where they name a folder that goes away with the job that we are in."""
    ids = {environ.get("SLURM_JOB_ID"), environ.get("SLURM_ARRAY_JOB_ID")}
    roots = tuple(f"{environ[name]}/" for name in ("SLURM_TMPDIR", "WALKAWAY_SCRATCH") if environ.get(name))
    names = []
    for name, path in environ.items():
        if _TEMPORARY_FOLDER_VARIABLE.search(name) and os.path.isabs(path):
            has_id = not ids.isdisjoint(re.findall("[0-9]+", path))
            if has_id or f"{path}/".startswith(roots) or _MADE_BY_MKTEMP.search(path):
                names.append(name)
    return names


def save_environment(layout: Layout, environ: Mapping[str, str]) -> None:
    write_environment(layout, without_job_variables(environ))

"""The variables that we set for a job or a hook, and how to get the user's own environment back.

A job may submit a workflow. The jobs of that workflow must not take our values for the user's choices.
"""

import locale
import os
from collections.abc import Mapping

# Lists the defaults that we gave this job, as NAME=VALUE words.
DEFAULTS_VARIABLE = "WALKAWAY_DEFAULTS"
# These say which job a process belongs to.
JOB_VARIABLES = frozenset((
    DEFAULTS_VARIABLE, "WALKAWAY_ATTEMPT", "WALKAWAY_CPUS", "WALKAWAY_HOST_FILE", "WALKAWAY_HOSTS",
    "WALKAWAY_JOB_DIR", "WALKAWAY_JOB_NAME", "WALKAWAY_MARK", "WALKAWAY_NOTES", "WALKAWAY_OUTPUT",
    "WALKAWAY_SCRATCH", "WALKAWAY_TASKS", "WALKAWAY_WORKFLOW", "JADE_COMPUTE_NODE_NAMES", "JADE_JOB_NAME",
    "JADE_OUTPUT_DIR", "JADE_RUNTIME_OUTPUT", "JADE_SUBMISSION_GROUP",
))  # fmt: skip
# These say which GPUs and nodes a job holds. They stay true for a local run that the job starts.
GPU_VARIABLES = (
    "CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL",
    "ZE_AFFINITY_MASK",
)  # fmt: skip
SRUN_VARIABLES = ("WALKAWAY_SRUN", "WALKAWAY_OTHER_HOSTS")

_LOCALES_THAT_PYTHON_SETS = ("C.UTF-8", "C.utf8", "UTF-8")


def is_job_or_hook(environ: Mapping[str, str]) -> bool:
    """Whether some workflow has started this process."""
    return "WALKAWAY_WORKFLOW" in environ or "WALKAWAY_HOOK" in environ


def user_environment(environ: Mapping[str, str]) -> dict[str, str]:
    """This process's environment, without what Python and the job or hook around it have added."""
    defaults = set(environ.get(DEFAULTS_VARIABLE, "").split())
    ours = set(JOB_VARIABLES)
    if "WALKAWAY_HOOK" in environ:
        ours.update(name for name in environ if name.startswith("WALKAWAY_") and name not in SRUN_VARIABLES)
    # A default that the job has changed is the user's own value by now.
    kept = {
        name: value
        for name, value in environ.items()
        if name not in ours and f"{name}={value}" not in defaults
    }
    _restore_locale(kept)
    return kept


def _restore_locale(environ: dict[str, str]) -> None:
    """Python sets LC_CTYPE when it starts in the C locale (PEP 538), which changes what grep and sort do."""
    value = environ.get("LC_CTYPE")
    if value not in _LOCALES_THAT_PYTHON_SETS or value != locale.setlocale(locale.LC_CTYPE):
        return
    try:
        with open("/proc/self/environ", "rb") as file:  # The kernel shows it as it was at the start.
            entries = os.fsdecode(file.read()).split("\0")
    except OSError:
        return
    del environ["LC_CTYPE"]
    for entry in entries:
        if entry.startswith("LC_CTYPE="):
            environ["LC_CTYPE"] = entry.removeprefix("LC_CTYPE=")

"""The few of a site's settings, and of its Slurm's abilities, that change what walkaway does."""

import re
from collections.abc import Mapping

from walkaway.schedulers.slurm.commands import call, cluster_options, query_environment

TIMEOUT_S = 30.0
OOM_KILL_STEP_SINCE = (24, 11)


def read_config(environ: Mapping[str, str], cluster: str | None) -> dict[str, str]:
    """The settings of slurm.conf by name. It is empty if Slurm does not tell."""
    argv = ["scontrol", *cluster_options(cluster), "show", "config"]
    answer = call(argv, query_environment(environ), timeout_s=TIMEOUT_S)
    return dict(re.findall(r"^(\w+) *= *(.*)$", answer.out, re.MULTILINE))


def may_preempt(config: Mapping[str, str]) -> bool:
    return config.get("PreemptType") not in ("preempt/none", "(null)")


def may_check_accounts(config: Mapping[str, str]) -> bool:
    return config.get("AccountingStorageType") not in ("accounting_storage/none", "(null)")


def knows_oom_kill_step(environ: Mapping[str, str]) -> bool:
    """This asks srun, because a site's wrapper around sbatch may take any call for a submission."""
    answer = call(["srun", "--version"], query_environment(environ), timeout_s=TIMEOUT_S)
    version = re.search(r"^slurm\S* (\d+)\.(\d+)", answer.out, re.MULTILINE)
    return version is not None and (int(version[1]), int(version[2])) >= OOM_KILL_STEP_SINCE

"""`walkaway doctor`: does this filesystem, and this Slurm, give walkaway what it needs?"""

import functools
import os
import shutil
from collections.abc import Iterator
from typing import Any

import click

from walkaway.admin.checks import CheckResult, check_folder
from walkaway.cli.options import allocation_options, cluster_option, format_option, output_option
from walkaway.cli.output import print_rows
from walkaway.common.values import to_seconds
from walkaway.workflow.model.settings import Group
from walkaway.workflow.spec.options import Options


@click.command()
@output_option
@cluster_option
@allocation_options
@click.option("--job", is_flag=True, help="Also test a compute node, with a real job of a few seconds.")
@click.option(
    "--job-timeout",
    default="10m",
    show_default=True,
    metavar="DURATION",
    help="How long to wait for that job.",
)
@format_option
@click.pass_context
def doctor(
    ctx: click.Context, /, output: str, job: bool, job_timeout: str, format: str, **given: Any
) -> None:
    """Test this filesystem and this Slurm for what walkaway needs.

    Give it the folder and the allocation options that you would give to submit. It says how to fix
    each problem. It leaves nothing behind, and exits with 1 if a check fails.

    \b
    Examples:
      walkaway doctor -o /scratch/ann/output
      walkaway doctor -A proj -t 4:00:00 --job
    """
    from walkaway.api.user_config import cluster_from_variables

    options = Options.of(**given)
    group = Group(**options.group_changes())
    job_timeout_s = to_seconds(job_timeout, "--job-timeout")
    for_slurm = job or options.has_allocation_option or shutil.which("sbatch") is not None
    cluster = options.cluster_name()
    if for_slurm and cluster is None and (found := cluster_from_variables()):
        cluster = str(found.value)
    folder = os.path.abspath(output)
    results = list(_run_checks(folder, group, cluster, for_slurm, job_timeout_s if job else None))
    print_rows([result._asdict() for result in results], format)
    ctx.exit(1 if _any_failed(results) else 0)


def _any_failed(results: list[CheckResult]) -> bool:
    return any(result.status == "failed" for result in results)


def _run_checks(
    folder: str, group: Group, cluster_name: str | None, for_slurm: bool, job_timeout_s: float | None
) -> Iterator[CheckResult]:
    from walkaway.admin import cluster, probe, storage

    here = check_folder(folder)
    yield from here
    yield from storage.check_storage(folder, for_slurm=for_slurm)
    if not for_slurm:
        yield CheckResult("slurm version", "skipped", "sbatch is not on the PATH, so workflows run locally")
        return

    slurm = [cluster.check_version()]
    if not _any_failed(slurm):
        slurm.append(cluster.check_queue(folder, cluster_name))
    if not _any_failed(slurm):
        slurm += cluster.check_request(folder, group, cluster_name)
        slurm += cluster.check_settings(group, cluster_name)
    yield from slurm

    if job_timeout_s is None:
        yield CheckResult("test job", "skipped", "not asked for", "Add --job to test a compute node.")
    elif _any_failed(here + slurm):
        yield CheckResult("test job", "skipped", "it cannot pass yet", "Fix the failures above first.")
    else:
        yield from probe.check_compute_node(
            folder, group, cluster_name, job_timeout_s, functools.partial(click.echo, err=True)
        )

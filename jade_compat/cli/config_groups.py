"""The `config` commands that work on HPC configs, submitter parameters and submission groups."""

import os
from typing import Any

import click

from walkaway.common.errors import InputError
from walkaway.jade.cli.common import EXISTING_FILE, EXISTING_FOLDER, examples, warn
from walkaway.jade.cli.submitter_flags import params_from_flags, submitter_options
from walkaway.jade.files import GROUPS_FILE
from walkaway.workflow.jade.document import read_config
from walkaway.workflow.jade.files import dump_data, load_data
from walkaway.workflow.jade.params import (
    WALLTIME_DEFAULT,
    HpcConfig,
    SubmissionGroup,
    load_submission_groups,
    load_submitter_params,
)


@click.command(epilog=examples("config hpc -a my-project -p short -w 1:30:00", "config hpc -t local"))
@click.option("-c", "--config-file", default="hpc_config.toml", show_default=True, help="The file to write.")
@click.option(
    "-t",
    "--hpc-type",
    type=click.Choice(["slurm", "local", "fake"]),
    default="slurm",
    show_default=True,
    help="local and fake both run on this machine.",
)
@click.option("-a", "--account", default="", help="The account to charge.")
@click.option("-p", "--partition", help="Slurm's partition.")
@click.option("-q", "--qos", help="Slurm's quality of service.")
@click.option(
    "-w", "--walltime", default=WALLTIME_DEFAULT, show_default=True, help="Each allocation's limit."
)
@click.option("-m", "--mem", help="Memory a node must have, like 80GB.")
@click.option("--tmp", help="Local disk space a node must have, like 500GB.")
def hpc(config_file: str, hpc_type: Any, **slurm: str | None) -> None:
    """Write the file that says what to ask Slurm for."""
    table = slurm if hpc_type == "slurm" else {"walltime": slurm["walltime"]}
    dump_data(HpcConfig(hpc_type=hpc_type, hpc=table).to_data(), config_file)
    click.echo(f"Wrote the HPC config {config_file}.")


@click.command(
    epilog=examples(
        "config submitter-params -b 100 -q 36", "config submitter-params -t -q 36 -c by-time.json"
    )
)
@click.option(
    "-c", "--config-file", default="submitter_params.json", show_default=True, help="The file to write."
)
@submitter_options()
def submitter_params(config_file: str, **flags: Any) -> None:
    """Save submitter flags, for `submit-jobs -s` or a submission group."""
    dump_data(params_from_flags(flags).to_data(), config_file)
    click.echo(f"Wrote the submitter parameters {config_file}.")


@click.command(epilog=examples("config add-submission-group submitter_params.json gpu config.json"))
@click.argument("params_file", type=EXISTING_FILE)
@click.argument("name")
@click.argument("config_file", type=EXISTING_FILE)
def add_submission_group(params_file: str, name: str, config_file: str) -> None:
    """Add a group of submitter parameters to a config, in place.

    A job joins the group by naming it in its submission_group field.
    """
    group = SubmissionGroup(name=name, submitter_params=load_submitter_params(params_file))
    data = load_data(config_file)
    config = read_config(data, config_file)
    for warning in config.warnings:
        warn(warning)
    if any(other.name == group.name for other in config.submission_groups):
        raise InputError(f"{config_file} has a submission group {group.name!r} already. Choose another name.")
    # All else stays as the user wrote it, keys that we do not know included.
    data["submission_groups"] = [*(data.get("submission_groups") or []), group.to_data()]
    dump_data(data, config_file)
    click.echo(f"Added the submission group {group.name!r} to {config_file}.")


@click.command(epilog=examples("config save-submission-groups output -c groups.json"))
@click.argument("output_dir", type=EXISTING_FOLDER)
@click.option(
    "-c", "--config-file", default="submission_groups.json", show_default=True, help="The file to write."
)
@click.option("-f", "--force", is_flag=True, help="Replace the file if it exists.")
def save_submission_groups(output_dir: str, config_file: str, force: bool) -> None:
    """Copy a run's submission groups, to edit for `resubmit-jobs -s`."""
    if os.path.exists(config_file) and not force:
        raise InputError(f"{config_file} exists. Name another file with -c, or replace it with --force.")
    source = os.path.join(output_dir, GROUPS_FILE)
    if not os.path.exists(source):
        raise InputError(f"{output_dir} has no {GROUPS_FILE}. Name the output folder of `submit-jobs`.")
    dump_data([group.to_data() for group in load_submission_groups(source)], config_file)
    click.echo(f"Wrote the submission groups to {config_file}.")

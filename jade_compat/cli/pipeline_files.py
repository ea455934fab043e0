"""The `pipeline` commands that run nothing."""

import os
import shlex
from typing import Any

import click

from walkaway.common.errors import InputError
from walkaway.jade.cli.common import EXISTING_FILE, examples, output_option, verbose_option
from walkaway.jade.cli.submitter_flags import params_from_flags, submitter_options
from walkaway.jade.files import holds_workflow
from walkaway.workflow.jade.commands import shell_command
from walkaway.workflow.jade.pipeline import (
    LOG_FILE,
    STATE_FILE,
    dump_pipeline,
    load_pipeline,
    pipeline_of_commands,
    pipeline_of_files,
    stage_folder,
)


@click.command(
    epilog=examples(
        "pipeline create -f prepare.json -f simulate.json",
        "pipeline create -a 'python stage1.py' -a 'python stage2.py' --local",
    )
)
@click.option("-f", "--config-files", multiple=True, type=EXISTING_FILE, help="A stage's config. May repeat.")
@click.option(
    "-a",
    "--auto-config-commands",
    multiple=True,
    help="A command that writes config-stage<N>.json just before stage N. May repeat.",
)
@click.option("-c", "--config-file", default="pipeline.json", show_default=True, help="The file to write.")
@submitter_options(
    *("hpc_config", "local", "per_node_batch_size", "max_nodes", "num_parallel_processes_per_node"),
    *("poll_interval", "enable_singularity", "container", "reports", "verbose"),
)
def create(
    config_files: tuple[str, ...], auto_config_commands: tuple[str, ...], config_file: str, **flags: Any
) -> None:
    """Write a pipeline, with a stage for each -f or each -a.

    The submitter flags hold for every stage whose config has no groups of its own.
    """
    if bool(config_files) == bool(auto_config_commands):
        raise InputError("Give the stages either as config files, with -f, or as commands, with -a.")
    if os.path.realpath(config_file) in map(os.path.realpath, config_files):
        raise InputError(f"{config_file} is a stage's config. Name another file for the pipeline with -c.")
    for command in auto_config_commands:
        shell_command(command, "-a")  # A stray quote would otherwise show only hours later.
    params = params_from_flags(flags)
    if config_files:
        pipeline = pipeline_of_files(config_files, params)
    else:
        pipeline = pipeline_of_commands(auto_config_commands, params)
    dump_pipeline(pipeline, config_file)
    click.echo(f"Wrote a pipeline of {len(pipeline.stages)} stages to {config_file}.")


@click.command(epilog=examples("pipeline status -o output"))
@output_option
@verbose_option
def status(output: str) -> None:
    """Show which stage a pipeline has reached."""
    path = os.path.join(output, STATE_FILE)
    if not os.path.exists(path):
        raise InputError(
            f"{output} has no {STATE_FILE}. Name the output folder of `pipeline submit` with -o."
        )
    pipeline = load_pipeline(path)
    click.echo(f"Is complete: {pipeline.is_complete}\nCurrent stage number: {pipeline.stage_num}")
    if pipeline.is_complete or pipeline.stage_num > len(pipeline.stages):
        return
    folder = stage_folder(output, pipeline.stage_num)
    if holds_workflow(folder):
        click.echo(f"\nFor its jobs, run: walkaway jade show-status -o {shlex.quote(folder)}")
    else:
        click.echo(
            f"\nThis stage has not started. If {os.path.join(output, LOG_FILE)} shows an error, fix it and "
            f"run:\nwalkaway jade pipeline submit-next-stage {shlex.quote(output)} "
            f"--stage-num {pipeline.stage_num} --return-code 0"
        )

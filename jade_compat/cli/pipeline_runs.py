"""The `pipeline` commands that start stages."""

import os

import click

from walkaway.cli.output import say
from walkaway.common.errors import InputError
from walkaway.eventstore.log.job_output import make_log_folder
from walkaway.jade import pipelines, runs
from walkaway.jade.cli.common import EXISTING_FILE, examples, folder_argument, output_option, verbose_option
from walkaway.jade.files import holds_workflow
from walkaway.workflow.jade.commands import shell_command
from walkaway.workflow.jade.pipeline import load_pipeline, stage_folder


@click.command(epilog=examples("pipeline submit pipeline.json -o output"))
@click.argument("pipeline_file", type=EXISTING_FILE)
@output_option
@click.option("-f", "--force", is_flag=True, help="Stop what runs in the output folder, and empty it.")
@verbose_option
def submit(pipeline_file: str, output: str, force: bool) -> None:
    """Start a pipeline. Each stage starts the next, so on Slurm you can log out."""
    pipeline = load_pipeline(pipeline_file)
    runs.check_output_is_free(
        output, force, [pipeline_file, *(stage.config_file for stage in pipeline.stages)]
    )
    if pipeline.stage_num > len(pipeline.stages):
        raise InputError(f"{pipeline_file} is the state of a complete pipeline. Set its stage_num to 1.")
    for stage in pipeline.stages:
        shell_command(stage.auto_config_cmd or "", f"{pipeline_file}: stage {stage.stage_num}")
    runs.clear_output(output)
    make_log_folder(os.path.abspath(output))
    pipeline.path, pipeline.is_complete = output, False
    pipelines.save_state(output, pipeline)
    _continue_pipeline(output)


@click.command(epilog=examples("pipeline submit-next-stage output --stage-num 2 --return-code 0"))
@folder_argument
@click.option("--stage-num", type=int, required=True, help="The stage to start: the current one or the next.")
@click.option("--return-code", type=int, required=True, help="What to record for the stage before it.")
@verbose_option
def submit_next_stage(output: str, stage_num: int, return_code: int) -> None:
    """Start a stage that did not start by itself, after a cancel or a faulty config."""
    pipeline = pipelines.load_state(output)
    if pipeline.is_complete or stage_num - pipeline.stage_num not in (0, 1):
        place = "complete" if pipeline.is_complete else f"at stage {pipeline.stage_num}"
        raise InputError(f"The pipeline in {output} is {place}, so stage {stage_num} is not due.")
    if holds_workflow(before := stage_folder(output, stage_num - 1)):
        state = runs.state_of(before)
        if not state.finished:
            raise InputError(f"Stage {stage_num - 1} is not complete. Wait for it, or cancel it.")
        output = os.path.abspath(output)
        os.chdir(state.settings.cwd)  # The pipeline's paths are relative to where it was submitted.
        if pipeline.path and os.path.realpath(pipeline.path) == os.path.realpath(output):
            output = pipeline.path
    pipelines.end_stage(output, stage_num - 1, return_code)
    _continue_pipeline(output)


def _continue_pipeline(output: str) -> None:
    first = pipelines.load_state(output).stage_num
    pipelines.start_stage(output)
    pipelines.stay_with_local_stages(output, first)
    pipeline = pipelines.load_state(output)
    say(
        "The pipeline is complete."
        if pipeline.is_complete
        else f"The pipeline is at stage {pipeline.stage_num}."
    )

"""Runs a pipeline. The last export of each stage starts the next, so the engine repeats it after a kill.

Every step here may therefore run twice. pipeline.json is written before the stage that it names is launched,
and a stage's store can be created only once.
"""

import contextlib
import itertools
import os
import shutil
import subprocess
import time

from walkaway.cli.output import say
from walkaway.common.errors import InputError, WalkawayError
from walkaway.eventstore.format.layout import Layout
from walkaway.eventstore.log.job_output import open_log
from walkaway.jade import runs
from walkaway.jade.files import holds_workflow, local_time, remove, replacing
from walkaway.jade.outputs.outcomes import Outcomes
from walkaway.schedulers.environment_file import load_environment
from walkaway.submitter.from_command import is_covered
from walkaway.workflow.jade.commands import shell_command
from walkaway.workflow.jade.document import load_config, use_default_group
from walkaway.workflow.jade.pipeline import (
    LOG_FILE,
    STATE_FILE,
    PipelineConfig,
    PipelineStage,
    dump_pipeline,
    load_pipeline,
    stage_folder,
)


def load_state(output: str) -> PipelineConfig:
    return load_pipeline(os.path.join(output, STATE_FILE))


def save_state(output: str, pipeline: PipelineConfig) -> None:
    dump_pipeline(pipeline, os.path.join(output, STATE_FILE))


def end_stage(output: str, stage_num: int, return_code: int) -> None:
    pipeline = load_state(output)
    if pipeline.stage_num == stage_num:
        pipeline.stages[stage_num - 1].return_code = return_code
        pipeline.stage_num += 1
        pipeline.is_complete = stage_num == len(pipeline.stages)
        save_state(output, pipeline)
        _log(output, f"Stage {stage_num} ended with code {return_code}.")


def start_next_stage(output: str, stage_num: int) -> None:
    """Called as a stage closes, wherever that is."""
    folder = stage_folder(output, stage_num)
    view = runs.read_run(folder)
    state = view.state
    if not (state.closing or state.finished):
        return  # It was reopened meanwhile, and will close again.
    if state.canceled:
        _log(output, f"Stage {stage_num} was canceled, so no further stage starts.")
        return
    end_stage(output, stage_num, int(bool(Outcomes(view).missing)))
    if load_state(output).stage_num != stage_num + 1:
        return  # An earlier stage was resubmitted.
    if not state.local:
        with contextlib.suppress(OSError, ValueError):
            submitted_with = load_environment(Layout(folder))  # This node's own would mislead the next.
            os.environ.clear()
            os.environ.update(submitted_with)
    start_stage(output)
    if not state.local:
        stay_with_local_stages(output, stage_num + 1)  # They would die with this allocation.


def start_stage(output: str) -> None:
    """Sees to it that the current stage has been launched."""
    pipeline = load_state(output)
    if pipeline.stage_num > len(pipeline.stages):
        return
    folder = stage_folder(output, pipeline.stage_num)
    try:
        if not holds_workflow(folder):
            _launch(output, pipeline)
        elif (state := runs.state_of(folder)).requests or not is_covered(state):
            runs.JadeClient(folder).resume()
    except (WalkawayError, OSError) as error:
        _log(output, f"Stage {pipeline.stage_num} could not start: {error}")
        raise


def _launch(output: str, pipeline: PipelineConfig) -> None:
    number = pipeline.stage_num
    stage, folder = pipeline.stages[number - 1], stage_folder(output, number)
    env = {
        "JADE_PIPELINE_OUTPUT_DIR": output,
        "JADE_PIPELINE_STATUS_FILE": os.path.join(output, STATE_FILE),
        "JADE_PIPELINE_STAGE_ID": str(number),
    }
    kept = os.path.join(output, f"config-stage{number}{os.path.splitext(stage.config_file)[1]}")
    generates = bool(stage.auto_config_cmd) and stage.config_file != kept
    if generates:
        _generate(stage, env, output)
    config = load_config(stage.config_file)
    use_default_group(config, stage.submitter_params)
    submission = runs.check_run(config, folder, env=env, then=(f"--pipeline={output}", f"--stage={number}"))
    if runs.is_dry(config):
        runs.print_plan(submission)
        return
    if generates:
        with replacing(kept) as temporary:
            shutil.copyfile(stage.config_file, temporary)
        stage.config_file = kept
    stage.path = folder
    save_state(output, pipeline)
    _log(output, f"Stage {number} starts in {folder}.")
    runs.start_run(config, submission)


def _generate(stage: PipelineStage, env: dict[str, str], output: str) -> None:
    where = f"Stage {stage.stage_num}: auto_config_cmd"
    line = shell_command(stage.auto_config_cmd or "", where)
    remove(stage.config_file)
    _log(output, f"{where} runs: {stage.auto_config_cmd}")
    outer = {name: value for name, value in os.environ.items() if not name.startswith("WALKAWAY_")}
    code = subprocess.run(["/bin/sh", "-c", line], env=outer | env, stdin=subprocess.DEVNULL).returncode
    if code or not os.path.exists(stage.config_file):
        problem = f"exited with {code}" if code else f"did not write {stage.config_file}"
        raise InputError(f"{where} {stage.auto_config_cmd!r} {problem}. Correct the command.")


def stay_with_local_stages(output: str, first: int) -> None:
    """Returns when the pipeline has ended or a stage is on Slurm."""
    for number in itertools.count(first):
        folder = stage_folder(output, number)
        if not (holds_workflow(folder) and runs.state_of(folder).local):
            return
        say(f"Stage {number} is running in {folder}.")
        runs.stay_with_local_run(folder)


def _log(output: str, message: str) -> None:
    with open(open_log(os.path.join(output, LOG_FILE)), "a", errors="replace") as file:
        file.write(f"{local_time(time.time())[:19]} {message}\n")

"""Pipeline files: job configs that run one after another."""

import os
from collections.abc import Sequence

from walkaway.common.errors import InputError
from walkaway.common.text import parse_json, read_text
from walkaway.workflow.jade.files import FilePath, format_json, write_text
from walkaway.workflow.jade.model import Model
from walkaway.workflow.jade.params import SubmitterParams

STATE_FILE = "pipeline.json"
LOG_FILE = "pipeline_submit.log"


class PipelineStage(Model):
    auto_config_cmd: str | None = None
    config_file: str
    stage_num: int
    path: str | None = None
    return_code: int | None = None
    submitter_params: SubmitterParams


class PipelineConfig(Model):
    path: str | None = None
    stage_num: int  # The current one. One past the last when the pipeline is complete.
    stages: list[PipelineStage]
    is_complete: bool = False

    def _finish(self, prefix: str) -> None:
        if not self.stages:
            raise InputError(f"{prefix}stages is empty. Add one with `walkaway jade pipeline create`.")
        for index, stage in enumerate(self.stages):
            if stage.stage_num != index + 1:
                raise InputError(
                    f"{prefix}stages[{index}].stage_num is {stage.stage_num}. It must be {index + 1}."
                )
        if not 1 <= self.stage_num <= len(self.stages) + 1:
            raise InputError(f"{prefix}stage_num {self.stage_num} names no stage. Set it to 1 for a new run.")


def stage_folder(output: FilePath, stage_num: int) -> str:
    return os.path.join(output, f"output-stage{stage_num}")


def pipeline_of_files(config_files: Sequence[str], params: SubmitterParams) -> PipelineConfig:
    stages = [
        PipelineStage(config_file=path, stage_num=number, submitter_params=params)
        for number, path in enumerate(config_files, 1)
    ]
    return PipelineConfig(stage_num=1, stages=stages)


def pipeline_of_commands(auto_config_cmds: Sequence[str], params: SubmitterParams) -> PipelineConfig:
    """Each command must write config-stage<N>.json when its stage's turn comes."""
    files = [f"config-stage{number}.json" for number in range(1, len(auto_config_cmds) + 1)]
    pipeline = pipeline_of_files(files, params)
    for stage, command in zip(pipeline.stages, auto_config_cmds, strict=True):
        stage.auto_config_cmd = command
    return pipeline


def load_pipeline(path: FilePath) -> PipelineConfig:
    """The file is JSON whatever its name: JADE's own examples call it pipeline.toml."""
    origin = os.fspath(path)
    return PipelineConfig.read(parse_json(read_text(origin), origin), origin, ": ")


def dump_pipeline(pipeline: PipelineConfig, path: FilePath) -> None:
    write_text(path, format_json(pipeline.to_data()))

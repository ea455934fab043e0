"""A JADE job config as it stands in its file."""

import itertools
import os
from dataclasses import dataclass, field
from typing import Any

from walkaway.common.errors import InputError
from walkaway.common.values import suggest
from walkaway.workflow.jade.files import FilePath, load_data
from walkaway.workflow.jade.model import InvalidConfiguration, Model, read_list, read_object, read_string
from walkaway.workflow.jade.params import SubmissionGroup, SubmitterParams

CONFIGURATION_MODULE = "jade.extensions.generic_command.generic_command_configuration"
CONFIGURATION_CLASS = "GenericCommandConfiguration"
EXTENSION = "generic_command"
FORMAT_VERSION = "v0.2.0"
DEFAULT_GROUP = "default"
HOOKS = ("setup_command", "teardown_command", "node_setup_command", "node_teardown_command")

_PASSED_ON = ("job_global_config", "job_post_process_config")


class Job(Model):
    OMITTED_AT_DEFAULT = (
        *("use_multi_node_manager", "spark_config"),
        *("append_job_name", "append_output_dir", "ext"),
    )

    name: str | None = None
    use_multi_node_manager: bool = False
    spark_config: dict[str, Any] | None = None  # Kept as written. Submitting refuses it if it is enabled.
    command: str
    blocked_by: set[str] = set()  # noqa: RUF012 (Model copies defaults)
    cancel_on_blocking_job_failure: bool = False
    estimated_run_minutes: int | None = None
    submission_group: str = DEFAULT_GROUP
    append_job_name: bool = False
    append_output_dir: bool = False
    ext: dict[str, Any] = {}  # noqa: RUF012
    job_id: int | None = None
    extension: str = EXTENSION

    def _finish(self, prefix: str) -> None:
        if not self.command:
            raise InputError(f"{prefix}command is empty. Give a command, or remove the job.")
        if self.extension != EXTENSION:
            raise _extension_refused(f"{prefix}extension", self.extension)
        if self.use_multi_node_manager:
            self.append_output_dir = True

    @property
    def label(self) -> str:
        """What `blocked_by` and the results call it."""
        return self.name or str(self.job_id)


@dataclass(kw_only=True)
class JadeConfig:
    origin: str = "config"
    jobs: list[Job] = field(default_factory=list)
    submission_groups: list[SubmissionGroup] = field(default_factory=list)
    hooks: dict[str, str | None] = field(default_factory=lambda: dict.fromkeys(HOOKS))
    user_data: dict[str, Any] = field(default_factory=dict)
    passed_on: dict[str, Any] = field(default_factory=dict)  # Keys that command jobs do not use.
    warnings: list[str] = field(default_factory=list)

    def to_data(self) -> dict[str, Any]:
        return {
            "jobs_directory": None,
            "configuration_module": CONFIGURATION_MODULE,
            "configuration_class": CONFIGURATION_CLASS,
            "format_version": FORMAT_VERSION,
            "user_data": self.user_data,
            "submission_groups": [group.to_data() for group in self.submission_groups],
            **self.hooks,
            **self.passed_on,
            "jobs": [job.to_data() for job in self.jobs],
        }

    def positions(self) -> dict[str, int]:
        """Each job's index by its name, which must be unique."""
        positions: dict[str, int] = {}
        for index, job in enumerate(self.jobs):
            if (first := positions.setdefault(job.label, index)) != index:
                raise InvalidConfiguration(
                    f"{self.origin}: jobs[{first}] and jobs[{index}] are both called {job.label!r:.80}. "
                    "Give each its own name; a job without one is called by its job_id."
                )
        return positions


def load_config(path: FilePath) -> JadeConfig:
    return read_config(load_data(path), os.fspath(path))


def read_config(content: object, origin: str) -> JadeConfig:
    data = read_object(content, origin)
    _check_kind(data, origin)
    groups = read_list(data.get("submission_groups") or [], f"{origin}: submission_groups")
    config = JadeConfig(
        origin=origin,
        jobs=_read_jobs(data, origin),
        submission_groups=[
            SubmissionGroup.read(group, f"{origin}: submission_groups[{index}]")
            for index, group in enumerate(groups)
        ],
        hooks={
            name: None if data.get(name) is None else read_string(data[name], f"{origin}: {name}")
            for name in HOOKS
        },
        user_data=read_object(data.get("user_data") or {}, f"{origin}: user_data"),
        passed_on={name: data[name] for name in _PASSED_ON if data.get(name) is not None},
    )
    config.positions()
    if "class" in data and data.get("format_version") is None:
        _drop_append_flags(config)
    known = [*JadeConfig().to_data(), *_PASSED_ON, "job_names", "class", "extension"]
    for key in data:
        if key not in known and (hint := suggest(key, known)):
            config.warnings.append(f"{origin}: the key {key!r:.80} is ignored.{hint}")
    return config


def _check_kind(data: dict[str, Any], origin: str) -> None:
    if "stages" in data and "jobs" not in data:
        raise InputError(f"{origin} is a JADE pipeline. Start it with `walkaway jade pipeline submit`.")
    for key, wanted in (
        ("configuration_class", CONFIGURATION_CLASS),
        ("configuration_module", CONFIGURATION_MODULE),
        ("class", CONFIGURATION_CLASS),
        ("extension", EXTENSION),
    ):
        if data.get(key) is not None and (given := read_string(data[key], f"{origin}: {key}")) != wanted:
            raise _extension_refused(f"{origin}: {key}", given)


def _extension_refused(where: str, name: str) -> InputError:
    return InputError(
        f"{where}: {name!r:.120} is a custom JADE extension, and walkaway runs only {EXTENSION} jobs. "
        "Write one command a line and make a config with `walkaway jade config create`."
    )


def _read_jobs(data: dict[str, Any], origin: str) -> list[Job]:
    if data.get("jobs") is not None:
        items = read_list(data["jobs"], f"{origin}: jobs")
        jobs = [Job.read(item, f"{origin}: jobs[{index}]") for index, item in enumerate(items)]
    elif data.get("job_names") is not None:
        folder = read_string(data.get("jobs_directory"), f"{origin}: jobs_directory")
        paths = [f"{folder}/{name}.json" for name in read_list(data["job_names"], f"{origin}: job_names")]
        jobs = [Job.read(load_data(path), path, ": ") for path in paths]
    else:
        raise InputError(f'{origin} has no list "jobs". Make a config with `walkaway jade config create`.')
    # As in JADE, only jobs without an id move the counter. Any other rule would rename jobs.
    counter = itertools.count(1)
    for job in jobs:
        if job.job_id is None:
            job.job_id = next(counter)
    return jobs


def _drop_append_flags(config: JadeConfig) -> None:
    flagged = [job for job in config.jobs if job.append_job_name or job.append_output_dir]
    for job in flagged:
        job.append_job_name = job.append_output_dir = False
    if flagged:
        config.warnings.append(
            f"{config.origin} is in JADE's old format, where append_job_name and append_output_dir are "
            f'ignored. Add "format_version": "{FORMAT_VERSION}" to use them.'
        )


def use_default_group(config: JadeConfig, params: SubmitterParams) -> None:
    """If the config has no groups, all its jobs join one with these parameters."""
    if not config.submission_groups:
        config.submission_groups = [SubmissionGroup(name=DEFAULT_GROUP, submitter_params=params)]
        for job in config.jobs:
            job.submission_group = DEFAULT_GROUP

"""JADE's Python classes for building and editing a job config."""

import os
import random
import sys
from collections.abc import Iterable, Iterator
from typing import Any, Self, TextIO

from walkaway.common.errors import InputError
from walkaway.common.text import read_text
from walkaway.workflow.jade.document import HOOKS, JadeConfig, Job, load_config, read_config
from walkaway.workflow.jade.files import FilePath, dump_data, format_json, format_toml
from walkaway.workflow.jade.model import InvalidConfiguration, read_string
from walkaway.workflow.jade.params import SubmissionGroup


class InvalidParameter(InputError, LookupError):
    """A name that the configuration does not hold, or holds already."""


class GenericCommandParameters:
    """One job. It takes a job's fields in config.json as keywords, and has them as attributes."""

    model: Job

    def __init__(self, **fields: Any) -> None:
        vars(self)["model"] = Job.read(fields, type(self).__name__, ": ")

    @classmethod
    def deserialize(cls, data: dict[str, Any] | Job) -> Self:
        job = cls.__new__(cls)
        vars(job)["model"] = Job.read(data, cls.__name__, ": ")
        return job

    def serialize(self) -> dict[str, Any]:
        return self.model.to_data()

    @property
    def name(self) -> str:
        return self.model.label

    def __getattr__(self, name: str) -> Any:
        if name == "model" or name.startswith("__"):  # copy and pickle ask before there is a model.
            raise AttributeError(name)
        return getattr(self.model, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self.model, name, value)

    def __repr__(self) -> str:
        return f"<GenericCommandParameters: {self.name}>"

    def get_blocking_jobs(self) -> set[str]:
        return self.model.blocked_by

    def set_blocking_jobs(self, blocking_jobs: Iterable[str | int]) -> None:
        self.blocked_by = blocking_jobs

    def remove_blocking_job(self, name: str | int) -> None:
        self.model.blocked_by.remove(str(name))


class GenericCommandConfiguration:
    """Jobs, submission groups and hooks. `dump` writes a file that JADE and walkaway both read."""

    def __init__(
        self,
        *,
        setup_command: str | None = None,
        teardown_command: str | None = None,
        node_setup_command: str | None = None,
        node_teardown_command: str | None = None,
        submission_groups: Iterable[SubmissionGroup | dict[str, Any]] | None = None,
        user_data: dict[str, Any] | None = None,
        job_global_config: dict[str, Any] | None = None,
    ) -> None:
        self.setup_command = setup_command
        self.teardown_command = teardown_command
        self.node_setup_command = node_setup_command
        self.node_teardown_command = node_teardown_command
        self.submission_groups: list[SubmissionGroup] = []
        self._user_data = dict(user_data or {})
        self._passed_on = {} if job_global_config is None else {"job_global_config": job_global_config}
        self._jobs: dict[str, GenericCommandParameters] = {}
        self._next_id = 1
        for group in submission_groups or ():
            self.append_submission_group(group)

    @classmethod
    def auto_config(
        cls,
        inputs: FilePath,
        cancel_on_blocking_job_failure: bool = False,
        minutes_per_job: int | None = None,
        append_job_name: bool = False,
        append_output_dir: bool = False,
        **settings: Any,
    ) -> Self:
        """A job for each line of the file that is not blank. As in JADE, there are no comments."""
        config = cls(**settings)
        for line in read_text(os.fspath(inputs)).split("\n"):
            if line.strip():
                job = GenericCommandParameters(
                    command=line,
                    cancel_on_blocking_job_failure=cancel_on_blocking_job_failure,
                    estimated_run_minutes=minutes_per_job,
                    append_job_name=append_job_name,
                    append_output_dir=append_output_dir,
                )
                config.add_job(job)
        return config

    @classmethod
    def deserialize(cls, filename_or_data: FilePath | dict[str, Any]) -> Self:
        source = filename_or_data
        document = read_config(source, "config") if isinstance(source, dict) else load_config(source)
        config = cls(submission_groups=document.submission_groups, user_data=document.user_data)
        vars(config).update(document.hooks, _passed_on=document.passed_on)
        config.reconfigure_jobs(map(GenericCommandParameters.deserialize, document.jobs))
        return config

    def add_job(self, job: GenericCommandParameters) -> None:
        if job.job_id is None:
            while not job.model.name and str(self._next_id) in self._jobs:
                self._next_id += 1
            job.job_id = self._next_id
            self._next_id += 1
        if job.name in self._jobs:
            raise InvalidConfiguration(f"There is a job called {job.name!r} already. Give each its own name.")
        self._jobs[job.name] = job

    def get_job(self, name: str | int) -> GenericCommandParameters:
        job = self._jobs.get(str(name))
        if job is None or job.name != str(name):  # A job may have been renamed since it was added.
            job = next((job for job in self._jobs.values() if job.name == str(name)), None)
        if job is None:
            raise InvalidParameter(f"There is no job called {name!r}.")
        return job

    def remove_job(self, job: GenericCommandParameters) -> None:
        stored = self.get_job(job.name)
        if self._jobs.get(job.name) is stored:
            del self._jobs[job.name]
        else:
            self.reconfigure_jobs(other for other in self._jobs.values() if other is not stored)

    def iter_jobs(self) -> Iterator[GenericCommandParameters]:
        return iter(self.list_jobs())

    def list_jobs(self) -> list[GenericCommandParameters]:
        return list(self._jobs.values())

    def get_num_jobs(self) -> int:
        return len(self._jobs)

    def clear(self) -> None:
        self._jobs = {}

    def reconfigure_jobs(self, jobs: Iterable[GenericCommandParameters]) -> None:
        """Replaces all the jobs."""
        replacements = list(jobs)
        self.clear()
        for job in replacements:
            self.add_job(job)

    def shuffle_jobs(self) -> None:
        self.reconfigure_jobs(random.sample(self.list_jobs(), len(self._jobs)))

    def show_jobs(self) -> None:
        for job in self._jobs.values():
            print(job)

    def append_submission_group(self, submission_group: SubmissionGroup | dict[str, Any]) -> None:
        group = SubmissionGroup.read(submission_group, "submission group", ": ")
        if any(other.name == group.name for other in self.submission_groups):
            raise InvalidConfiguration(f"There is a submission group called {group.name!r} already.")
        self.submission_groups.append(group)

    def get_submission_group(self, name: str) -> SubmissionGroup:
        for group in self.submission_groups:
            if group.name == name:
                return group
        raise InvalidParameter(f"There is no submission group called {name!r}.")

    def get_default_submission_group(self) -> SubmissionGroup:
        """The first job's group."""
        return self.get_submission_group(
            next((job.submission_group for job in self._jobs.values()), "default")
        )

    def add_user_data(self, key: str, data: Any) -> None:
        if key in self._user_data:
            raise InvalidParameter(f"There is user data under {key!r} already. Call remove_user_data first.")
        self._user_data[key] = data

    def get_user_data(self, key: str) -> Any:
        if key not in self._user_data:
            raise InvalidParameter(f"There is no user data under {key!r}.")
        return self._user_data[key]

    def remove_user_data(self, key: str) -> None:
        self._user_data.pop(key, None)

    def list_user_data_keys(self) -> list[str]:
        return sorted(self._user_data)

    @property
    def job_global_config(self) -> dict[str, Any] | None:
        return self._passed_on.get("job_global_config")

    def serialize(self) -> dict[str, Any]:
        commands = {name: getattr(self, name) for name in HOOKS}
        document = JadeConfig(
            jobs=[job.model for job in self._jobs.values()],
            submission_groups=self.submission_groups,
            hooks={
                name: None if text is None else read_string(text, name) for name, text in commands.items()
            },
            user_data=self._user_data,
            passed_on=self._passed_on,
        )
        document.positions()
        return document.to_data()

    def dump(
        self, filename: FilePath | None = None, stream: TextIO | None = None, indent: int | None = 2
    ) -> None:
        """Writes JSON or TOML, by the file's extension. With no file, JSON goes to `stream` or stdout."""
        if filename is None:
            (stream or sys.stdout).write(format_json(self.serialize(), indent))
        else:
            dump_data(self.serialize(), filename, indent)

    def dumps(self) -> str:
        """As TOML, like JADE's."""
        return format_toml(self.serialize())


def create_config_from_file(filename: FilePath) -> GenericCommandConfiguration:
    return GenericCommandConfiguration.deserialize(filename)

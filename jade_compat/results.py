"""Reads results.json, whether walkaway or JADE wrote it."""

import os
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

import msgspec

from walkaway.common.errors import InputError, WalkawayError
from walkaway.jade.files import RESULTS_FILE, local_time
from walkaway.jade.tables import format_table, printable
from walkaway.workflow.jade.files import FilePath, load_data
from walkaway.workflow.jade.model import InvalidConfiguration

_COLUMNS = ("Job Name", "Return Code", "Status", "Execution Time (s)", "Completion Time", "HPC Job ID")


class ExecutionError(WalkawayError):
    """A job that was expected to have succeeded did not."""


class Result(NamedTuple):
    name: str
    return_code: int
    status: str  # "finished" or "canceled".
    exec_time_s: float
    completion_time: float | None = None
    hpc_job_id: str | None = None

    def is_successful(self) -> bool:
        return self.status == "finished" and self.return_code == 0

    def is_failed(self) -> bool:
        return self.status == "finished" and self.return_code != 0

    def is_canceled(self) -> bool:
        return self.status == "canceled"


class _Record(msgspec.Struct):
    name: str
    return_code: int
    status: str
    exec_time_s: float
    completion_time: float | None = None
    hpc_job_id: str | None = None


class _File(msgspec.Struct):
    results: list[_Record]
    missing_jobs: list[str] = []
    base_directory: str = ""
    jade_version: str = ""
    timestamp: str = ""


def count_results(results: Collection[Result], missing: Collection[str]) -> dict[str, int]:
    return {
        "num_successful": sum(result.is_successful() for result in results),
        "num_failed": sum(result.is_failed() for result in results),
        "num_canceled": sum(result.is_canceled() for result in results),
        "num_missing": len(missing),
    }


class ResultsSummary:
    """The results of a complete run."""

    def __init__(self, output_dir: FilePath) -> None:
        self._output = os.fspath(output_dir)
        path = os.path.join(self._output, RESULTS_FILE)
        if not os.path.exists(path):
            raise InvalidConfiguration(
                f"There is no {path}. It appears when the run is complete; until then, `walkaway jade "
                "show-status` shows how far it is, and `walkaway results` what has ended."
            )
        try:
            self._file = msgspec.convert(load_data(path), _File)
        except (msgspec.ValidationError, InputError) as error:
            raise InvalidConfiguration(
                f"{path} is damaged ({error}). `walkaway jade export` writes it again."
            ) from None
        self._results = {each.name: Result(*msgspec.structs.astuple(each)) for each in self._file.results}
        self.base_directory = self._file.base_directory
        self.missing_jobs = self._file.missing_jobs

    @property
    def results(self) -> Collection[Result]:
        return self._results.values()

    def list_results(self) -> list[Result]:
        return list(self.results)

    def get_result(self, job_name: str) -> Result | None:
        return self._results.get(job_name)

    def get_successful_result(self, job_name: str) -> Result:
        result = self.get_result(job_name)
        if result is None or not result.is_successful():
            raise ExecutionError(f"Job {job_name!r} has no successful result in {self._output}: {result}")
        return result

    def get_successful_results(self) -> list[Result]:
        return [result for result in self.results if result.is_successful()]

    def get_failed_results(self) -> list[Result]:
        return [result for result in self.results if result.is_failed()]

    def get_canceled_results(self) -> list[Result]:
        return [result for result in self.results if result.is_canceled()]

    def get_results_by_type(self) -> dict[str, list[Result]]:
        return {
            "successful": self.get_successful_results(),
            "failed": self.get_failed_results(),
            "canceled": self.get_canceled_results(),
        }

    def get_missing_jobs(self, expected_jobs: Iterable[Any]) -> list[Any]:
        """Those of a config's jobs that have no result."""
        return [job for job in expected_jobs if job.name not in self._results]

    def show_results(self, only_failed: bool = False, only_successful: bool = False) -> None:
        print(self.describe(only_failed, only_successful))

    def describe(
        self, only_failed: bool = False, only_successful: bool = False, job_name: str | None = None
    ) -> str:
        if only_failed and only_successful:
            raise InputError("No job is both failed and successful. Ask for one of the two.")
        rows = (
            (*each[:4], each.completion_time and local_time(each.completion_time), each.hpc_job_id)
            for each in self.results
            if job_name in (None, each.name)
            and not (only_failed and each.is_successful())
            and not (only_successful and not each.is_successful())
        )
        counts = count_results(self.results, self.missing_jobs)
        lines = [
            printable(f"Results from directory: {self._output}"),
            printable(f"JADE Version: {self._file.jade_version}\n{self._file.timestamp}\n", keep="\n"),
            format_table(_COLUMNS, rows) + "\n",
            *(f"Num {name.removeprefix('num_')}: {count}" for name, count in counts.items()),
            f"Missing job names: {self.missing_jobs}",
            f"Total: {sum(counts.values())}",
        ]
        if times_s := [result.exec_time_s for result in self.results]:
            figures = {"Avg": sum(times_s) / len(times_s), "Min": min(times_s), "Max": max(times_s)}
            lines += ["", *(f"{name} execution time (s): {value:.2f}" for name, value in figures.items())]
        return "\n".join(lines)

"""The `config` commands that work on jobs."""

import os
import re
from collections.abc import Iterable, Sequence
from typing import Any

import click

from walkaway.common.errors import InputError
from walkaway.common.values import suggest
from walkaway.jade.cli.common import EXISTING_FILE, examples, warn
from walkaway.jade.configuration import GenericCommandConfiguration
from walkaway.jade.tables import format_table, printable
from walkaway.workflow.jade.document import JadeConfig, Job, load_config
from walkaway.workflow.jade.files import dump_data, is_toml


class Indexes(click.ParamType):  # type: ignore[type-arg]
    """A position from 0, or a range with both ends: {10:14}, {10..14}, 10..14."""

    name = "index"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> range:
        if re.fullmatch(r"-?[0-9]{1,18}", value):
            return range(int(value), int(value) + 1)
        ends = re.fullmatch(
            r"([0-9]{1,18})(?::|\.\.)([0-9]{1,18})", value.removeprefix("{").removesuffix("}")
        )
        if not ends:
            self.fail(f"{value!r} is neither an index nor a range like {{10:14}}.", param, ctx)
        first, last = int(ends[1]), int(ends[2])
        return range(first, last + 1) if first <= last else range(first, last - 1, -1)


def _load(path: str) -> JadeConfig:
    config = load_config(path)
    for warning in config.warnings:
        warn(warning)
    return config


def _pick(config: JadeConfig, ranges: Iterable[range]) -> list[Job]:
    """Each job once, in the order given. A negative index counts from the end."""
    count, indexes = len(config.jobs), []
    for span in ranges:
        for end in (span[0], span[-1]):
            if not -count <= end < count:
                raise InputError(
                    f"{config.origin} has {count} jobs, counted from 0, so none has index {end}."
                )
        indexes += [index % count for index in span]
    return [config.jobs[index] for index in dict.fromkeys(indexes)]


@click.command(epilog=examples("config create commands.txt", "config create commands.txt -m 20 -c runs.json"))
@click.argument("filename", type=click.Path(exists=True, dir_okay=False, allow_dash=True))
@click.option("-c", "--config-file", default="config.json", show_default=True, help="The file to write.")
@click.option("-A", "--append-job-name", is_flag=True, help="Add --jade-job-name=NAME to each command.")
@click.option(
    "-a", "--append-output-dir", is_flag=True, help="Add --jade-runtime-output=DIR to each command."
)
@click.option(
    "-C",
    "--cancel-on-blocking-job-failure",
    is_flag=True,
    help="Cancel a job if one that it waits for fails.",
)
@click.option("-m", "--minutes-per-job", type=click.IntRange(min=0), help="Each job's estimated run time.")
@click.option(
    "--shuffle/--no-shuffle", default=False, help="Put the jobs in random order. They keep their ids."
)
@click.option("--strip-whitespace/--no-strip-whitespace", default=False, help="Write JSON on one line.")
@click.option("-v", "--verbose", is_flag=True, expose_value=False, help="Accepted; has no effect.")
def create(filename: str, config_file: str, shuffle: bool, strip_whitespace: bool, **job_fields: Any) -> None:
    """Make a job config from a file with one command a line.

    Commands run without a shell, so for pipes, redirection or variables write: bash -c '...'
    """
    if filename != "-" and os.path.exists(config_file) and os.path.samefile(filename, config_file):
        raise InputError(f"{config_file} is the file of commands itself. Name another with -c.")
    config = GenericCommandConfiguration.auto_config(filename, **job_fields)
    if comments := [job.name for job in config.iter_jobs() if job.command.startswith("#")]:
        warn(
            f"{filename}: JADE has no comments, so each line that starts with # became a job that will fail "
            f"({len(comments)} in all; the first is job {comments[0]}). Remove those lines."
        )
    if not config.get_num_jobs():
        warn(f"{filename} holds no commands, so the config cannot be submitted.")
    if shuffle:
        config.shuffle_jobs()
    config.dump(config_file, indent=None if strip_whitespace else 2)
    click.echo(f"Wrote {config.get_num_jobs()} jobs to {config_file}.")


@click.command(epilog=examples("config show config.json", "config show config.json -f submission_group -n"))
@click.argument("config_file", type=EXISTING_FILE)
@click.option("-f", "--fields", multiple=True, help="One more field to show. May repeat.")
@click.option("-n", "--no-blocked-by", is_flag=True, help="Leave out the blocked_by column.")
def show(config_file: str, fields: tuple[str, ...], no_blocked_by: bool) -> None:
    """List the jobs of a config."""
    _show_jobs(_load(config_file).jobs, fields, blocked_by=not no_blocked_by)


def _show_jobs(jobs: Sequence[Job], fields: Sequence[str] = (), blocked_by: bool = True) -> None:
    click.echo(f"Num jobs: {len(jobs)}\n")
    extra = [name for name in dict.fromkeys(fields) if name not in ("name", "command")]
    rows = []
    for index, job in enumerate(jobs):
        blockers = [", ".join(job.to_data()["blocked_by"])] if blocked_by else []
        rows.append([index, job.label, job.command, *blockers, *(_field(job, name, "") for name in extra)])
    if rows:
        header = ["index", "name", "command", *(["blocked_by (job names)"] if blocked_by else []), *extra]
        click.echo(format_table(header, rows))


def _field(job: Job, name: str, absent: Any = None) -> Any:
    if name == "name":
        return job.label
    if name == "blocked_by":
        return job.to_data()[name]
    return vars(job).get(name, job.ext.get(name, absent))


def _matches(job: Job, name: str, wanted: str) -> bool:
    value = _field(job, name)
    return str(value) == wanted or (isinstance(value, bool) and str(value).lower() == wanted)


@click.command(
    epilog=examples(
        "config filter config.json 0 -o first.json",
        "config filter config.json {0..4} {10:14} 20 -o some.json",
        "config filter config.json -f submission_group gpu",
    )
)
@click.argument("config_file", type=EXISTING_FILE)
@click.argument("indexes", nargs=-1, type=Indexes())
@click.option(
    "-o", "--output-file", help="Write the chosen jobs to this JSON config instead of listing them."
)
@click.option(
    "-f",
    "--fields",
    nargs=2,
    multiple=True,
    metavar="FIELD VALUE",
    help="Keep jobs with this value. May repeat.",
)
@click.option("-s", "--show-config", is_flag=True, help="List the jobs even with -o.")
def filter_jobs(
    config_file: str,
    indexes: tuple[range, ...],
    output_file: str | None,
    fields: tuple[tuple[str, str], ...],
    show_config: bool,
) -> None:
    """Choose jobs by position, from 0, or by the value of a field.

    A range includes both its ends. A job must meet every condition. FIELD may be a key of `ext`.
    """
    if output_file is not None and is_toml(output_file):
        raise InputError(f"{output_file}: give -o a name that ends in .json.")
    config = _load(config_file)
    if not (total := len(config.jobs)):
        raise InputError(f"{config_file} has no jobs to choose from.")
    known = {*vars(config.jobs[0]), *(key for job in config.jobs for key in job.ext)}
    for name, _ in fields:
        if name not in known:
            raise InputError(f"No job in {config_file} has a field {name!r}.{suggest(name, known)}")
    jobs = _pick(config, indexes) if indexes else config.jobs
    config.jobs = [job for job in jobs if all(_matches(job, name, wanted) for name, wanted in fields)]
    click.echo(f"Kept {len(config.jobs)} of the {total} jobs in {config_file}.")
    if output_file is not None:
        dump_data(config.to_data(), output_file)
        click.echo(f"Wrote them to {output_file}.")
        if gone := sorted(
            {name for job in config.jobs for name in job.blocked_by} - config.positions().keys()
        ):
            warn(f"blocked_by still names jobs that were left out, such as {gone[0]!r}. Edit it to submit.")
    if show_config or output_file is None:
        _show_jobs(config.jobs)


@click.command(
    epilog=examples(
        "config assign-blocked-by config.json 10 -o last-waits-for-all.json",
        "config assign-blocked-by config.json 10 0 1 {5:9}",
    )
)
@click.argument("config_file", type=EXISTING_FILE)
@click.argument("job_index", type=int)
@click.argument("blocking_job_indexes", nargs=-1, type=Indexes())
@click.option(
    "-o", "--output-file", default="updated_config.json", show_default=True, help="The file to write."
)
def assign_blocked_by(
    config_file: str, job_index: int, blocking_job_indexes: tuple[range, ...], output_file: str
) -> None:
    """Make one job wait for others, by default all of them.

    Indexes are positions from 0, as `config show` lists them. The job's earlier blockers are replaced.
    """
    config = _load(config_file)
    (job,) = _pick(config, [range(job_index, job_index + 1)])
    blockers = _pick(config, blocking_job_indexes) or [other for other in config.jobs if other is not job]
    if any(other is job for other in blockers):
        raise InputError(
            f"The job at index {job_index} cannot wait for itself. Leave it out of its blockers."
        )
    job.blocked_by = {other.label for other in blockers}
    dump_data(config.to_data(), output_file)
    click.echo(f"In {output_file}, job {printable(job.label)} waits for {len(blockers)} jobs.")

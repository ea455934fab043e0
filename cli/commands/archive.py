"""`archive`."""

import click

from walkaway.api.archive.create import archive_workflow
from walkaway.cli.lazy import examples
from walkaway.cli.options import output_option
from walkaway.cli.output import say
from walkaway.common.units import counted, format_size
from walkaway.reports.why.advice import and_more

PATHS_SHOWN = 5


@click.command(
    epilog=examples(
        "walkaway archive study.tar.gz",
        "walkaway archive ~/run1.tar.gz -o run1 --delete",
        "walkaway results --failed -o study.tar.gz",
    )
)
@click.argument("file", type=click.Path())
@output_option
@click.option("--delete", is_flag=True, help="Delete the folder, once the archive has been checked.")
def archive(file: str, output: str, delete: bool) -> None:
    """Write a finished workflow's folder as one gzipped tar file, without the saved environment.

    Every command that only reads takes that file as -o FILE. If FILE is this folder's archive already,
    --delete checks it and deletes what is left of the folder.
    """
    done = archive_workflow(output, file, delete=delete)
    if done.files is None:
        say(f"Checked {file}, which was written earlier from this folder.")
    else:
        say(f"Wrote and checked {file}: {counted(done.files, 'file')} in {format_size(done.size_bytes)}.")
    if done.special_files:
        say(f"Warning: sockets, pipes and devices were left out: {_some(done.special_files)}.")
    if done.kept:
        say(
            f"Not all of {output} was deleted. These files are new, have changed since they were archived, "
            f"or could not be deleted: {_some(done.kept)}."
        )
        raise SystemExit(1)
    if delete:
        say(f"Deleted {output}.")


def _some(paths: list[str]) -> str:
    return ", ".join(paths[:PATHS_SHOWN]) + and_more(len(paths) - PATHS_SHOWN)

"""The commands that write output files."""

import os

import click

from walkaway.jade.cli.common import EXISTING_FOLDER, examples, folder_argument


@click.command(epilog=examples("export output"))
@click.argument("output", metavar="[DIR]", type=EXISTING_FOLDER, default="output", envvar="WALKAWAY_OUTPUT")
# Stored workflows call these three, so they must keep their meaning.
@click.option("--step", type=click.Choice(["progress", "results", "reports"]), hidden=True)
@click.option("--pipeline", hidden=True)
@click.option("--stage", type=int, default=1, hidden=True)
def export(output: str, step: str | None, pipeline: str | None, stage: int) -> None:
    """Rebuild JADE's output files from the events. It works on any walkaway run."""
    from walkaway.jade.export import export as write_files
    from walkaway.reports.workflow_view import read

    try:
        write_files(read(output), reports=step in (None, "reports"), afresh=step is None)
    finally:
        if pipeline is not None:  # A report that cannot be written must not hold up the next stage.
            from walkaway.jade.pipelines import start_next_stage

            start_next_stage(pipeline, stage)
    if step is None:
        click.echo(f"Wrote JADE's files in {output}.")


@click.command(epilog=examples("db ingest-results output"))
@folder_argument
def ingest_results(output: str) -> None:
    """Write results.db for a complete run."""
    from walkaway.jade.database import write_database
    from walkaway.jade.events import EventsSummary
    from walkaway.jade.results import ResultsSummary

    write_database(ResultsSummary(output), EventsSummary(output))
    click.echo(f"Wrote {os.path.join(output, 'results.db')}.")


@click.command(epilog=examples("prune-files output"))
@folder_argument
def prune_files(output: str) -> None:
    """Accepted, and deletes nothing: no files are kept for each batch, and events are packed as they come."""
    click.echo(f"Nothing in {output} needs pruning.")

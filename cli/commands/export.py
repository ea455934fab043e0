"""`events export`: the views as Parquet or SQLite."""

import click

from walkaway.cli.lazy import examples
from walkaway.cli.options import output_option
from walkaway.cli.output import say
from walkaway.reports.export import export_views, format_of
from walkaway.reports.workflow_view import read


@click.command(
    epilog=examples(
        "walkaway events export study.sqlite",
        "walkaway events export study.parquet --force",
        "walkaway events export tables --format parquet",
    )
)
@click.argument("path", type=click.Path())
@output_option
@click.option(
    "--format",
    type=click.Choice(["parquet", "sqlite"]),
    help="Write this format.  [default: by the ending of PATH]",
)
@click.option("--force", is_flag=True, help="Replace an earlier export.")
def export(path: str, output: str, format: str | None, force: bool) -> None:
    """Write every view: as a folder with a Parquet file for each, or as one SQLite database."""

    format = format or format_of(path)
    counts = export_views(read(output), path, format, force=force)
    say(f"Wrote {path}: " + ", ".join(f"{view} {count:,}" for view, count in counts.items()))

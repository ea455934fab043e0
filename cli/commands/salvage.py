"""`salvage`."""

import click

from walkaway.api.salvage.command import salvage as salvage_folder
from walkaway.api.salvage.text import describe_salvage
from walkaway.cli.lazy import examples
from walkaway.cli.options import output_option
from walkaway.cli.output import print_lines, say


@click.command(epilog=examples("walkaway salvage saved", "walkaway salvage ~/run1-saved -o /scratch/run1"))
@click.argument("new", type=click.Path())
@output_option
def salvage(new: str, output: str) -> None:
    """Write a whole, paused workflow into the folder NEW, from what is left of a damaged or full one.

    It stops the old workflow's allocations, and never changes the old folder. Every result that can still
    be proved is kept. It lists the damage, and the jobs that will run again.
    """
    print_lines([[(line, "")] for line in describe_salvage(salvage_folder(output, new, say), new)])

"""Lets a command that only reads show what a damaged folder still proves."""

import functools
import sys
from collections.abc import Callable
from typing import Any

from walkaway.cli.output import say
from walkaway.common.errors import DamageError
from walkaway.reports.damage import check_files
from walkaway.reports.workflow_view import WorkflowView, read


def pass_view(command: Callable[..., None]) -> Callable[..., None]:
    """Gives the command a view of the workflow in place of `output`, a partial one if it is damaged."""

    @functools.wraps(command)
    def run(output: str, **options: Any) -> None:
        try:
            view = read(output)
            check_files(view)  # Now, so that no damage is met halfway through the answer.
        except DamageError as error:
            show_partial(output, error, lambda view: command(view, **options))
        else:
            command(view, **options)

    return run


def show_partial(output: str, error: DamageError, show: Callable[[WorkflowView], None]) -> None:
    """It ends the command, with the exit code for damage."""
    from walkaway.api.salvage.partial import partial_view
    from walkaway.reports.why.notices import describe_partial

    with partial_view(output, error) as view:
        try:
            show(view)
            sys.stdout.flush()
        finally:  # The job that was asked for may be among what is lost.
            say(f"Error: {describe_partial(view)}")
    raise SystemExit(error.exit_code)

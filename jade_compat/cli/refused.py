"""JADE's commands for Spark and for extensions, which say what to do instead."""

import click

from walkaway.common.errors import InputError
from walkaway.jade.cli.common import examples
from walkaway.workflow.jade.document import EXTENSION

_ANY_ARGUMENTS = {"ignore_unknown_options": True, "allow_extra_args": True}
_INSTEAD = "Write one command a line and make a config with `walkaway jade config create`."


@click.command(context_settings=_ANY_ARGUMENTS, epilog=examples("config create commands.txt"))
def spark() -> None:
    """Not supported: walkaway does not start Spark clusters."""
    raise InputError(
        "walkaway does not start Spark clusters. Start Spark from a job with use_multi_node_manager."
    )


@click.command(context_settings=_ANY_ARGUMENTS, epilog=examples("config create commands.txt"))
def extensions() -> None:
    """Not supported: every job is a command."""
    raise InputError(f"walkaway has no custom extensions, only {EXTENSION}. {_INSTEAD}")


@click.command(epilog=examples(f"auto-config {EXTENSION} commands.txt"))
@click.argument("extension")
@click.argument("inputs", nargs=-1)
@click.option("-c", "--config-file", default="config.json", show_default=True, help="The file to write.")
@click.option("-p", "--job-post-process-config-file", "post_process", help="Not supported.")
@click.option("-v", "--verbose", is_flag=True, expose_value=False, help="Accepted; has no effect.")
@click.pass_context
def auto_config(
    ctx: click.Context, extension: str, inputs: tuple[str, ...], config_file: str, post_process: str | None
) -> None:
    """The same as `config create`, for the extension generic_command only."""
    from walkaway.jade.cli.config_jobs import create

    if extension != EXTENSION:
        raise InputError(f"{extension!r} is a custom JADE extension, which walkaway cannot run. {_INSTEAD}")
    if post_process:
        raise InputError("Post-processing belongs to custom extensions. Make it a job with blocked_by.")
    if len(inputs) != 1:
        raise InputError(f"{EXTENSION} takes one file of commands, not {len(inputs)}.")
    ctx.invoke(create, filename=inputs[0], config_file=config_file)

"""`completion`."""

import os

import click
from click.shell_completion import get_completion_class

from walkaway.cli.lazy import examples
from walkaway.common.errors import InputError

SHELLS = ("bash", "zsh", "fish")


@click.command(
    epilog=examples(
        "walkaway completion bash >> ~/.bashrc",
        "walkaway completion zsh >> ~/.zshrc",
        "walkaway completion fish > ~/.config/fish/completions/walkaway.fish",
    )
)
@click.argument("shell", type=click.Choice(SHELLS), required=False)
@click.pass_context
def completion(context: click.Context, shell: str | None) -> None:
    """Print the script that makes the Tab key complete commands and options. The default is your $SHELL."""
    shell = shell or os.path.basename(os.environ.get("SHELL", "bash"))
    script_class = get_completion_class(shell) if shell in SHELLS else None
    if script_class is None:
        raise InputError(f"There is no completion for {shell!r}. Name one of {', '.join(SHELLS)}.")
    print(script_class(context.find_root().command, {}, "walkaway", "_WALKAWAY_COMPLETE").source())

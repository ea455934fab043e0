"""A command group that imports a command only when it is run, and turns our errors into messages."""

import importlib
import os
import sys
from typing import Any

import click

from walkaway.common.errors import WalkawayError

# Name to "module:attribute" and the line that --help shows for it.
CommandTable = dict[str, tuple[str, str]]


def examples(*lines: str) -> str:
    """An epilog that click does not rewrap."""
    return "\b\nExamples:\n" + "\n".join(f"  {line}" for line in lines)


class LazyGroup(click.Group):
    def __init__(self, *args: Any, table: CommandTable, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.table = table

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.table)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.table:
            return None
        module, _, name = self.table[cmd_name][0].partition(":")
        command: click.Command = getattr(importlib.import_module(module), name)
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in self.table and not args[0].startswith("-") and not ctx.resilient_parsing:
            from walkaway.common.values import suggest

            ctx.fail(f"No such command {args[0]!r}.{suggest(args[0], list(self.table))}")
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in self.table.items()])

    def invoke(self, ctx: click.Context) -> Any:
        try:
            result = super().invoke(ctx)
            sys.stdout.flush()
            return result
        except BrokenPipeError:  # As in `results | head`.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            ctx.exit(0)
        except KeyboardInterrupt as interrupt:
            print("\nInterrupted.", *getattr(interrupt, "__notes__", ()), file=sys.stderr, flush=True)
            ctx.exit(1)
        except WalkawayError as error:
            ctx.exit(_print_error(str(error), error.exit_code))
        except OSError as error:
            place = f"{error.filename}: " if error.filename else ""
            ctx.exit(_print_error(f"{place}{error.strerror or error}.", 2))


def _print_error(message: str, exit_code: int) -> int:
    from walkaway.cli.output import say

    say(f"Error: {message}")
    return exit_code

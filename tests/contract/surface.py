"""Everything that users' scripts and older releases can depend on, a line each.

`surface-VERSION.txt` has the lines that a release added, and never changes. List later ones with:
    python -m tests.contract.surface > tests/contract/surface.txt
"""

import inspect
import json
import shutil
import tempfile
from pathlib import Path

import click
from click.testing import CliRunner

import walkaway
import walkaway.jade
from tests.contract import shapes
from tests.contract.internals import LINK_BYTES, STORED_TYPES, describe_views, root_command

HERE = Path(__file__).parent

# Each is run on a copy of the folder `format-1`.
JSON_COMMANDS = (
    "status", "results", "why", "why flaky", "errors", "allocations", "accounting --no-sacct", "stats",
    "replay", "replay --job flaky", "replay --verify",
)  # fmt: skip
OTHER_COMMANDS = ("wait", "logs flaky", "logs no-such-job", "status --no-such-flag", "add no-such-file")
COMMANDS_ON_DAMAGE = ("status", "replay --verify")


def commands(command=root_command, path="walkaway"):
    yield f"command {path}"
    for parameter in command.params:
        if isinstance(parameter, click.Argument):
            yield f"argument {path} {parameter.name.upper()}"
        else:
            yield from (f"flag {path} {flag}" for flag in (*parameter.opts, *parameter.secondary_opts))
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            yield from commands(command.get_command(context, name), f"{path} {name}")


def python_names(module):
    for name in dir(module) if module is walkaway else module.__all__:
        thing, path = getattr(module, name), f"{module.__name__}.{name}"
        yield from _callable(path, thing)
        for member, value in inspect.getmembers(thing) if inspect.isclass(thing) else ():
            behind = getattr(value, "fget", None) or getattr(value, "func", value)  # Either kind of property.
            ours = getattr(behind, "__module__", "") or ""
            if not member.startswith("_") and ours.startswith("walkaway"):
                yield from _callable(f"{path}.{member}", value)


def _callable(path, thing):
    yield f"python {path}"
    function = thing.__init__ if inspect.isclass(thing) else thing
    if inspect.isfunction(function) or inspect.ismethod(function):
        yield from (
            f"python {path}({name})" for name in inspect.signature(function).parameters if name != "self"
        )


def stored():
    for name, kind in STORED_TYPES.items():
        yield from shapes.describe(f"stored {name}", kind)
    yield from (f"link {name} is {byte.decode()}" for name, byte in LINK_BYTES.items())


def answers():
    """The exit codes of commands, and the keys of the JSON that they print."""
    with tempfile.TemporaryDirectory() as folder:
        output = shutil.copytree(HERE / "format-1", Path(folder, "output"))

        def run(line):
            arguments = [*line.split(), "-o", str(output)]
            return CliRunner().invoke(root_command, arguments, catch_exceptions=False)

        for line in JSON_COMMANDS:
            done = run(f"{line} --format json")
            yield f"exit walkaway {line}: {done.exit_code}"
            yield from _keys(f"json walkaway {line}: ", json.loads(done.stdout))
        for line in OTHER_COMMANDS:
            yield f"exit walkaway {line}: {run(line).exit_code}"
        last_commit = max(output.glob("events/control/*/*.jsonl"))
        last_commit.write_bytes(last_commit.read_bytes()[:-5])
        for line in COMMANDS_ON_DAMAGE:
            yield f"exit walkaway {line}, on a damaged folder: {run(line).exit_code}"


def _keys(path, value):
    if isinstance(value, list):
        for item in value:
            yield from _keys(f"{path}[]", item)
    elif isinstance(value, dict):
        for key, item in value.items():
            yield f"{path}.{key}"
            yield from _keys(f"{path}.{key}", item)


def surface():
    columns = (f"column {row['view']}.{row['column']} {row['type']}" for row in describe_views())
    names = (*python_names(walkaway), *python_names(walkaway.jade))
    return {*commands(), *columns, *names, *stored(), *answers()}


def lines_of(pattern):
    return {line for path in HERE.glob(pattern) for line in path.read_text().splitlines()}


if __name__ == "__main__":
    for line in sorted(surface() - lines_of("surface-*.txt")):
        print(line)

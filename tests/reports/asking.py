"""Asks a workflow what a returning user would, and does as it says."""

import contextlib
import json
import os
import pty
import subprocess

from click.testing import CliRunner

from chaos.testbed.harness import wait_for
from tests.shell import COMMAND
from walkaway.cli.main import walkaway

AWKWARD_NAME = "-it's [red] $(a) *"


def submit(shell, jobs, *options, code=0, **top):
    shell.write("flow.json", json.dumps({"jobs": jobs, **top}))
    return shell("submit", "flow.json", "--local", *options, code=code)


def tell(shell, *arguments, code=0):
    """A command that only reads, run in this process to save its start-up."""
    with contextlib.chdir(shell.folder):
        result = CliRunner(env={"WALKAWAY_OUTPUT": None}).invoke(
            walkaway, list(map(str, arguments)), catch_exceptions=False
        )
    assert result.exit_code == code, result.output
    return result


def ask(shell, *arguments):
    return json.loads(tell(shell, *arguments, "--format", "json").stdout)


def query(shell, sql):
    return [tuple(row.values()) for row in ask(shell, "events", "query", sql)]


def until_status(shell, condition, *options):
    def look():
        status = ask(shell, "status", *options)
        return condition(status) and status

    return wait_for(look, "the status")


def words(explanations):
    return " ".join(f"{explanation['text']} {explanation['output']}" for explanation in explanations)


def suggested(explanations, verb):
    commands = (step["command"] for explanation in explanations for step in explanation["steps"])
    return next(command for command in commands if command.split()[1] == verb)


def paste(shell, command):
    done = subprocess.run(
        ["bash", "-c", command], cwd=shell.folder, env=shell.env, capture_output=True, text=True
    )
    assert done.returncode == 0, f"{command}: {done.stderr}"
    return done.stdout


def piped(shell, *arguments):
    return subprocess.Popen([*COMMAND, *arguments], cwd=shell.folder, env=shell.env, stdout=subprocess.PIPE)


def in_terminal(shell, *arguments):
    ours, theirs = pty.openpty()
    env = shell.env | {"TERM": "xterm", "COLUMNS": "100", "LINES": "40"}
    with subprocess.Popen([*COMMAND, *arguments], cwd=shell.folder, env=env, stdout=theirs) as process:
        os.close(theirs)
        shown = b""
        with contextlib.suppress(OSError):  # A terminal reports its end as an error.
            while block := os.read(ours, 65536):
                shown += block
    os.close(ours)
    assert process.returncode == 0
    return shown.decode()

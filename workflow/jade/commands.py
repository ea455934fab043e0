"""JADE starts jobs and hooks without a shell. These are the commands that keep that meaning."""

import shlex
from collections.abc import Sequence

from walkaway.common.errors import InputError
from walkaway.workflow.jade.document import JadeConfig, Job
from walkaway.workflow.jade.params import SingularityParams, SubmissionGroup
from walkaway.workflow.model.settings import Hooks

_OUTPUT = '"$JADE_RUNTIME_OUTPUT"'
_APPEND_OUTPUT = f'exec "$@" --jade-runtime-output={_OUTPUT}'
_MANAGE_THIS_HOST = f'export JADE_OUTPUT_DIR={_OUTPUT} JADE_COMPUTE_NODE_NAMES="$(uname -n)"; exec "$@"'


def job_command(job: Job, output: str | None, nodes: int) -> str:
    """To be split into words and executed. If `output` is unknown, it is looked up as the job starts."""
    command = job.command
    if job.append_job_name:
        command += " " + shlex.quote(f"--jade-job-name={job.label}")
    if job.use_multi_node_manager:
        # JADE's manager takes --jade-runtime-output for itself and hands on variables instead.
        # The runner sets them only for a job on several nodes.
        return command if nodes > 1 else _through(_MANAGE_THIS_HOST, command)
    if not job.append_output_dir:
        return command
    if output is None:
        return _through(_APPEND_OUTPUT, command)
    return f"{command} {shlex.quote(f'--jade-runtime-output={output}')}"


def _through(script: str, command: str) -> str:
    """The command's words reach the script as arguments, so the shell never reads them."""
    return f"sh -c {shlex.quote(script)} sh {command}"


def shell_command(command: str, where: str) -> str:
    """A shell line that runs exactly the words that JADE would split `command` into."""
    try:
        words = shlex.split(command)
    except ValueError:
        raise InputError(f"{where}: {command!r:.120} has an unclosed quote or ends in a backslash.") from None
    return f"exec {shlex.join(words)}"


def container_wrap(singularity: SingularityParams) -> str:
    """Words to put before a job's command. They run it in the image, after the setup lines."""
    words = [singularity.container or ""]
    if singularity.setup_commands:
        words += ["bash", "-c", f'{singularity.setup_commands}\nexec "$@"', "bash"]
    return f"{singularity.run_command} {shlex.join(words)}"


def hooks(config: JadeConfig, groups: Sequence[SubmissionGroup], config_path: str) -> Hooks:
    """`groups` are those that nodes may serve. `config_path` is given to the old node scripts."""
    lines = {
        name: shell_command(command, f"{config.origin}: {name}") if command else None
        for name, command in config.hooks.items()
    }

    def node_hook(command_field: str, script_field: str) -> str | None:
        by_group = {}
        for group in groups:
            by_group[group.name] = lines[command_field]
            if script := getattr(group.submitter_params, script_field):
                line = shell_command(script, f"{config.origin}: {script_field}")
                by_group[group.name] = f"{line} {shlex.quote(config_path)} {_OUTPUT}"
        return _for_own_group(by_group or {"default": lines[command_field]})

    return Hooks(
        setup=lines["setup_command"],
        teardown=lines["teardown_command"],
        node_setup=node_hook("node_setup_command", "node_setup_script"),
        node_teardown=node_hook("node_teardown_command", "node_shutdown_script"),
    )


def _for_own_group(by_group: dict[str, str | None]) -> str | None:
    """A workflow has one hook for all its nodes, so the hook picks the line of the node's group."""
    if not any(by_group.values()):
        return None
    first, line = next(iter(by_group.items()))
    if len(by_group) == 1:  # In a local run the runner knows this group as "default".
        return f"export JADE_SUBMISSION_GROUP={shlex.quote(first)}; {line}"
    if len(set(by_group.values())) == 1:
        return line
    cases = " ".join(f"{shlex.quote(name)}) {line};;" for name, line in by_group.items() if line)
    return f'case "$JADE_SUBMISSION_GROUP" in {cases} esac'

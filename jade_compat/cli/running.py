"""The commands that start, stop and repeat a run."""

import os
from typing import Any

import click

from walkaway.cli.output import say
from walkaway.common.errors import InputError
from walkaway.common.ranges import to_ranges
from walkaway.jade import runs
from walkaway.jade.cli.common import (
    EXISTING_FILE,
    examples,
    folder_argument,
    output_option,
    verbose_option,
    warn,
)
from walkaway.jade.cli.submitter_flags import choose_groups, submitter_options
from walkaway.jade.files import CONFIG_FILE, GROUPS_FILE, OWN_FOLDER, RESULTS_FILE, remove
from walkaway.reports.selection import Selection
from walkaway.reports.summary import progress_line
from walkaway.reports.workflow_view import read
from walkaway.workflow.jade.document import load_config
from walkaway.workflow.jade.files import dump_data
from walkaway.workflow.jade.params import load_submission_groups

CANCEL_TIMEOUT_S = 600.0


@click.command(epilog=examples("submit-jobs config.json -b 100 -n 10", "submit-jobs config.json --local"))
@click.argument("config_file", type=EXISTING_FILE)
@output_option
@click.option("-f", "--force", is_flag=True, help="Stop what runs in the output folder, and empty it.")
@click.option("-s", "--submitter-params", type=EXISTING_FILE, help="The file from `config submitter-params`.")
@submitter_options()
def submit_jobs(
    config_file: str, output: str, force: bool, submitter_params: str | None, **flags: Any
) -> None:
    """Start a config's jobs. On Slurm this returns at once; a local run stays until the end.

    The config's own submission groups win over -s, and -s wins over the flags.
    """
    runs.check_output_is_free(output, force, [config_file, *filter(None, [submitter_params])])
    config = load_config(config_file)
    choose_groups(config, flags, submitter_params)
    submission = runs.check_run(config, output)
    if runs.is_dry(config):
        runs.print_plan(submission)
        return
    runs.clear_output(output)
    runs.start_run(config, submission)
    if submission.settings.backend == "local":
        raise SystemExit(runs.stay_with_local_run(output))
    say("Submitted, and safe to leave. `walkaway jade show-status` shows how it goes.")


@click.command(epilog=examples("try-submit-jobs output"))
@folder_argument
@verbose_option
def try_submit_jobs(output: str) -> None:
    """Revive a stalled or paused run. It is always safe, and a healthy run never needs it."""
    was_complete = runs.state_of(output).finished
    state = runs.JadeClient(output).resume()
    if state.paused:
        raise InputError(f"The run is still paused. {state.paused.detail}")
    say(f"The run {'is complete' if state.finished else 'goes on'}, with {progress_line(state)}.")
    if state.finished and not was_complete:
        raise SystemExit(runs.exit_code_of(output, state))


@click.command(epilog=examples("resubmit-jobs output", "resubmit-jobs output -s submission_groups.json"))
@folder_argument
@click.option("--failed/--no-failed", default=True, show_default=True, help="Failed and canceled jobs.")
@click.option("--missing/--no-missing", default=True, show_default=True, help="Jobs without a result.")
@click.option("--successful/--no-successful", default=False, show_default=True, help="Jobs that passed.")
@click.option(
    "-s", "--submission-groups-file", type=EXISTING_FILE, help="From `config save-submission-groups`, edited."
)
@verbose_option
def resubmit_jobs(
    output: str, failed: bool, missing: bool, successful: bool, submission_groups_file: str | None
) -> None:
    """Run some jobs of a complete run again, with all that are blocked by them."""
    from walkaway.jade.outputs.outcomes import Outcomes

    state = runs.state_of(output)
    if not state.finished:
        raise InputError(
            f"The run in {output} is not complete. Wait for it, revive it with `walkaway jade "
            "try-submit-jobs`, or use `walkaway resubmit`, which also works mid-run."
        )
    client, outcomes = runs.JadeClient(output), Outcomes(read(output))
    jobs = [
        job for job, result in outcomes.results.items() if (successful if result.is_successful() else failed)
    ]
    if missing:
        jobs += outcomes.missing
    _warn_if_edited(output)
    if submission_groups_file is not None:
        _regroup(client, output, submission_groups_file)
    if not jobs:
        say("No job is to be resubmitted.")
        return
    remove(os.path.join(output, RESULTS_FILE))  # Scripts take it for the sign that a run is complete.
    client.run_again(to_ranges(jobs))
    say(f"Resubmitted {len(jobs):,} of {len(outcomes.names):,} jobs, and all that they block.")
    if state.local:
        raise SystemExit(runs.stay_with_local_run(output))


def _warn_if_edited(output: str) -> None:
    import filecmp

    copies = (os.path.join(output, CONFIG_FILE), os.path.join(output, OWN_FOLDER, CONFIG_FILE))
    if all(map(os.path.exists, copies)) and not filecmp.cmp(*copies, shallow=False):
        warn(
            f"{copies[0]} was edited, but jobs run as they were submitted. To change one, use `walkaway add`."
        )


def _regroup(client: runs.JadeClient, output: str, groups_file: str) -> None:
    config = load_config(os.path.join(output, OWN_FOLDER, CONFIG_FILE))
    groups = load_submission_groups(groups_file)
    old, new = ([group.name for group in each] for each in (config.submission_groups, groups))
    if sorted(old) != sorted(new):
        raise InputError(f"{groups_file} has the groups {new}, and the run has {old}. Keep the same names.")
    config.origin, config.submission_groups = groups_file, groups
    client.regroup(config)
    dump_data([group.to_data() for group in groups], os.path.join(output, GROUPS_FILE))


@click.command(epilog=examples("cancel-jobs output"))
@folder_argument
@click.option(
    "--complete/--no-complete", default=True, show_default=True, help="Stay until the reports exist."
)
@verbose_option
def cancel_jobs(output: str, complete: bool) -> None:
    """Stop a run. Jobs that had not ended count as missing, so staying for the end exits with 1."""
    if runs.state_of(output).finished:
        say("The run is complete already.")
        return
    say(f"Canceled {runs.JadeClient(output).cancel(Selection()):,} jobs.")
    if complete:
        raise SystemExit(runs.exit_code_of(output, runs.wait_for_end(output, CANCEL_TIMEOUT_S)))


@click.command(epilog=examples("wait -o output -t 120"))
@output_option
@click.option("-p", "--poll-interval", type=float, expose_value=False, help="Accepted; has no effect.")
@click.option("-t", "--timeout", type=click.FloatRange(min=0), help="Give up after this many minutes.")
def wait(output: str, timeout: float | None) -> None:
    """Block until a run is complete. Exits with 1 at the timeout, or if the run pauses or stalls."""
    runs.state_of(output)
    state = runs.wait_for_end(output, None if timeout is None else 60 * timeout)
    say(f"Complete, with {progress_line(state)}.")

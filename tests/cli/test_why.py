import json
import os
import signal
import subprocess
from typing import get_args

import pytest

from tests.reports.asking import AWKWARD_NAME, ask, paste, query, submit, suggested, tell, until_status, words
from tests.shell import until
from walkaway.eventstore.format.events import ExitReason, PauseCause, Paused
from walkaway.reports.why.advice import quote
from walkaway.reports.why.notices import notices
from walkaway.reports.why.workflow import EXITS
from walkaway.reports.workflow_view import read

NEEDS_FILE = "test -e mended || { echo 'no input' >&2; exit 3; }"


def test_a_cancel_leads_to_the_failure_and_to_commands_that_work(shell):
    jobs = [
        {"name": AWKWARD_NAME, "command": NEEDS_FILE, "retries": 1},
        {"name": "middle", "command": "true", "after": [AWKWARD_NAME]},
        {"name": "last", "command": "true", "after": ["middle"]},
    ]
    submit(shell, jobs, "-o", "my run", code=1)
    explanations = ask(shell, "why", "last", "-o", "my run")
    for part in ("needs the success of middle (canceled)", "exit code 3", "retries = 1", "no input"):
        assert part in words(explanations)
    assert paste(shell, suggested(explanations, "logs")) == "no input\n"
    shell.write("mended", "")
    paste(shell, suggested(explanations, "resubmit"))
    tell(shell, "wait", "-o", "my run")
    assert "succeeded" in words(ask(shell, "why", "last", "-o", "my run"))


def test_a_timeout_is_doubled(shell):
    submit(
        shell, [{"name": "a", "command": "test $WALKAWAY_ATTEMPT = 2 || sleep 60", "timeout": "2s"}], code=1
    )
    explanations = ask(shell, "why", "a")
    assert "timed out. Its timeout is 0:00:02" in words(explanations)
    paste(shell, suggested(explanations, "resubmit"))
    tell(shell, "wait")
    assert query(shell, "select timeout_seconds from jobs") == [(4,)]


def test_waiting_jobs(shell):
    jobs = [
        {"name": "first", "command": until("go"), "cpus": 3, "priority": 1},
        {"name": "wide", "command": "true", "cpus": 2},
        {"name": "post", "command": "true", "after": ["wide"]},
        {"name": "late-{i}", "command": "true", "after": ["post"], "sweep": {"i": "1..50"}},
    ]
    submit(shell, jobs, "-j4", "--max-materialize", 8, "--detach")
    until_status(shell, lambda status: status["jobs"]["running"])
    assert "has been running" in words(ask(shell, "why", "first"))
    assert "max_materialize is 8" in words(ask(shell, "why", "late-50"))
    explanations = ask(shell, "why", "post")
    assert "waits for wide (ready)" in words(explanations)
    for text in (words(explanations), words(ask(shell, "why"))):
        assert "needs 2 CPUs, and no runner has more than 1 CPU free" in text
    paste(shell, suggested(explanations, "set"))
    until_status(shell, lambda status: status["jobs"]["succeeded"] == 52)


def test_a_job_that_the_user_canceled(shell):
    submit(shell, [{"name": "a", "command": until("go")}], "--detach")
    shell("cancel", "a")
    tell(shell, "wait", code=1)
    explanations = ask(shell, "why", "a")
    assert "canceled by `walkaway cancel`" in words(explanations)
    shell.write("go", "")
    paste(shell, suggested(explanations, "resubmit"))
    tell(shell, "wait")


def test_the_pause_at_max_failures(shell):
    jobs = [
        {"name": "a", "command": NEEDS_FILE},
        {"name": "b", "command": "true", "after_any": ["a"], "estimate": "1m"},
    ]
    submit(shell, jobs, "--max-failures", 1, code=3)
    explanations = ask(shell, "why")
    assert "max_failures is 1" in words(explanations)
    assert "The workflow is paused" in words(ask(shell, "why", "b"))
    shell.write("mended", "")
    paste(shell, suggested(explanations, "resubmit"))
    tell(shell, "wait")


def test_the_pause_after_a_failed_setup(shell):
    # A submit that sees its setup fail leaves nothing behind, so this one must not see it.
    setup = f"echo up > up; {until('go')}; {NEEDS_FILE}"
    shell.write("flow.json", json.dumps({"setup": setup, "jobs": [{"name": "a", "command": "true"}]}))
    with shell.start("submit", "flow.json", "--local") as submitting:
        shell.wait_for_file("up")
        submitting.kill()
        shell.write("go", "")
    shell("resume", code=3)
    explanations = ask(shell, "why")
    assert "setup exited with 3" in words(explanations)
    assert "no input" in words(explanations)
    shell.write("mended", "")
    paste(shell, suggested(explanations, "resume"))
    tell(shell, "wait")


def test_the_pause_after_nodes_could_not_be_prepared(shell):
    submit(shell, [{"name": "a", "command": "true"}], node_setup=NEEDS_FILE, code=3)
    explanations = ask(shell, "why")
    assert "paused:no_progress" in [explanation["topic"] for explanation in explanations]
    assert "could not prepare the node" in words(explanations)
    assert "node_setup, exit code 3: no input" in paste(shell, suggested(explanations, "errors"))
    assert ask(shell, "status")["failed_hooks"][0]["hook"] == "node_setup"
    shell.write("mended", "")
    paste(shell, suggested(explanations, "resume"))
    tell(shell, "wait")


def test_the_pause_after_a_signal(shell):
    submit(shell, [{"name": "a", "command": until("go")}], "--detach")
    until_status(shell, lambda status: status["jobs"]["running"])
    os.kill(query(shell, "select pid from runners")[0][0], signal.SIGTERM)
    tell(shell, "wait", code=3)
    explanations = ask(shell, "why", "a")
    assert "attempt 1 ended" in words(explanations)
    assert "Ctrl-C or a signal" in words(explanations)
    shell.write("go", "")
    paste(shell, suggested(explanations, "resume"))
    tell(shell, "wait")


def test_every_cause_has_words_and_a_command(shell):
    submit(shell, [{"name": "a", "command": "true"}])
    view = read(shell.folder / "output")
    view.state.finished = None
    for cause in get_args(PauseCause):
        view.state.paused = Paused(cause, "Something happened.")
        [explanation] = notices(view, "paused", [])
        assert explanation.topic == f"paused:{cause}"
        assert {step.command.split()[1] for step in explanation.steps} & {"resume", "set"}
    assert set(EXITS) == {*get_args(ExitReason), "damage"}  # The `runners` view adds this one.


@pytest.mark.parametrize("word", [AWKWARD_NAME, "a\nb'\\!\x1b", "é\u202e", "\udcff"], ids=ascii)
def test_a_quoted_word_is_printable_and_reaches_the_program(word):
    assert quote(word).isprintable()
    assert subprocess.check_output(["bash", "-c", f"printf %s {quote(word)}"]) == os.fsencode(word)

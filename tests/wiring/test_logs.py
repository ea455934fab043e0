import logging
import os
import subprocess
import sys
import threading

import pytest

from tests.desk import Desk, many
from walkaway.schedulers.slurm.commands import call
from walkaway.wiring.logs import LEVEL_VARIABLE, log, log_to_user

PROGRAM = """
import sys
from walkaway.wiring import log_file, logs
log_file.FLUSH_WAIT_S = float(sys.argv[2])
log_file.log_to_file("runner 0-a", sys.argv[1])
logs.log.debug("detail")
logs.log.info("100% sure")
"""


@pytest.fixture(autouse=True)
def usual_level(monkeypatch):
    monkeypatch.delenv(LEVEL_VARIABLE, raising=False)
    level = log.level
    yield
    log.setLevel(level)


def run_program(path, level="", flush_wait_s=60):
    command = [sys.executable, "-P", "-c", PROGRAM, str(path), str(flush_wait_s)]
    env = os.environ | {LEVEL_VARIABLE: level}
    return subprocess.run(command, env=env, capture_output=True, text=True, check=True).stderr


@pytest.mark.parametrize(("level", "messages"), [("", ["100% sure"]), ("DEBUG", ["detail", "100% sure"])])
def test_the_file_and_stderr_get_the_same_lines(tmp_path, level, messages):
    stderr = run_program(tmp_path / "new/runner.log", level)
    assert (tmp_path / "new/runner.log").read_text() == stderr
    assert [line.partition(" runner 0-a: ")[2] for line in stderr.splitlines()] == messages


def test_a_log_that_hangs_does_not_keep_the_process_alive(tmp_path):
    os.mkfifo(tmp_path / "runner.log")
    run_program(tmp_path / "runner.log", flush_wait_s=0.1)


def test_a_command_shows_only_its_own_warnings(capsys):
    shown = []
    with log_to_user(shown.append):
        logging.getLogger("walkaway.submitter.loop").warning("refused: %s", "limit")
        log.info("taking the lease")
        other = threading.Thread(target=log.warning, args=["of another call"])
        other.start()
        other.join()
    assert (shown, capsys.readouterr().err) == (["refused: limit"], "")


def test_the_debug_level_shows_each_commits_events(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv(LEVEL_VARIABLE, "debug")
    with log_to_user(print):
        Desk(tmp_path, many(1))
    assert "control commit 2: [LeaseAcquired(" in capsys.readouterr().err


def test_the_debug_level_shows_each_scheduler_command(monkeypatch, capsys):
    monkeypatch.setenv(LEVEL_VARIABLE, "debug")
    with log_to_user(print):
        call(["echo", "hi"], os.environ)
    assert capsys.readouterr().err == "calling echo hi\necho exited with 0, and printed 'hi\\n'\n"


def test_an_unknown_level_is_named(monkeypatch):
    monkeypatch.setenv(LEVEL_VARIABLE, "loud")
    shown = []
    with log_to_user(shown.append):
        assert shown == ["WALKAWAY_LOG_LEVEL=loud is ignored. It must be one of: debug, info, warning."]

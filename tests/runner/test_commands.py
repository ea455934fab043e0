import os
import subprocess

import pytest

from tests.runner.real_node import make_rig_fixture, rig_fixture  # noqa: F401
from walkaway.runner.execute.commands import Interpreter
from walkaway.workflow.model.jobs import Context

PATH = {b"PATH": b"/usr/bin:/bin"}
COMMANDS = [
    "true", "false", "echo a  b\tc", "echo -e a", "echo --version", "echo a\u00a0b é",
    "A=1 printenv A", "exit 7",
    "./bare one", "./unrunnable", "./", "no-such-program", "-x", "echo ~ {a,b} *are", "echo a #b", "pwd", "",
    "type cd", "echo a\necho b", "printf %s-%s a b", "expr 1 + 2", "%1", "echo a=b ^c",
]  # fmt: skip


def test_commands_mean_what_they_do_in_bash(rig):
    (rig.folder / "bare").write_text("[[ $1 ]] && echo no first line, $1\n")
    (rig.folder / "bare").chmod(0o755)
    (rig.folder / "unrunnable").write_text("")
    for command in COMMANDS:
        bash = subprocess.run(["bash", "-c", "--", command], cwd=rig.folder, capture_output=True, text=True)
        ended = rig.run(command)
        seen = (ended.exit_code, rig.log(ended.job), rig.log(ended.job, "err"))
        assert seen == (bash.returncode, bash.stdout, bash.stderr), command


def test_only_plain_commands_skip_the_shell():
    plain = Interpreter(PATH, shell=True)
    program, words = plain.direct("sleep 0.1", 0)
    assert (os.path.basename(program), words) == (b"sleep", ["sleep", "0.1"])
    assert plain.direct("true", 0)
    for word in subprocess.check_output(["bash", "-c", "compgen -bk"], text=True).split():
        assert word in ("true", "false", "echo") or plain.direct(word, 0) is None, word
    assert Interpreter(PATH | {b"BASH_FUNC_sleep%%": b"() { :; }"}, True).direct("sleep 1", 0) is None
    assert Interpreter(PATH | {b"BASH_ENV": b"/home/me/env"}, True).direct("sleep 1", 0) is None
    assert Interpreter(PATH | {b"BASH_ENV": b"/usr/share/lmod/lmod/init/bash"}, True).direct("sleep 1", 0)


def test_without_a_shell_words_stay_literal(rig):
    assert rig.output("echo '$HOME  x' > *", context=Context(shell=False)) == "$HOME  x > *"


@pytest.mark.parametrize(
    ("command", "context", "code", "said"),
    [
        ("no-such-program", Context(shell=False), 127, "no-such-program"),
        ("true", Context(cwd="missing"), 127, "working folder"),
        ("echo 'open", Context(shell=False), 126, "quotation"),
        ("echo a\0b", Context(), 126, "null"),
        ("true", Context(env=(("A=B", "c"),)), 126, "variable name"),
    ],
)
def test_a_job_that_cannot_start_fails_alone(rig, command, context, code, said):
    before = os.getcwd()
    ended = rig.run(command, context=context)
    assert ended.exit_code == code
    assert said in rig.log(ended.job, "err")
    assert rig.output("echo next") == "next"
    assert os.getcwd() == before


def test_a_command_longer_than_one_argument_may_be(rig):
    assert rig.output(f"echo {'x' * 200_000} | wc -c") == "200001"


def test_a_program_that_moves_is_found_again(make_rig, tmp_path):
    rig = make_rig(env=(("PATH", f"{tmp_path}/a:{tmp_path}/b"),))
    (tmp_path / "a").mkdir()
    (tmp_path / "a/tool").write_text("#!/bin/sh\necho $0\n")
    (tmp_path / "a/tool").chmod(0o755)
    assert rig.output("tool") == f"{tmp_path}/a/tool"
    (tmp_path / "a").rename(tmp_path / "b")
    assert rig.output("tool") == f"{tmp_path}/b/tool"


@pytest.mark.parametrize(
    ("command", "code", "printed"),
    [
        ("sleep 0.7 && echo done &", 0, "done\n"),
        ("(sleep 0.1; exit 3) & # it's a comment\n", 3, ""),
        ("set -e; sleep 0.7 && echo slow & exit 3 &", 3, "slow\n"),
        ("(sleep 0.7; echo slow) & echo quick | (cat; exit 4) &", 4, "quick\nslow\n"),
        ("set -euo posix; echo piped | cat &", 0, "piped\n"),
        (r"echo \&", 0, "&\n"),
        ("echo '&'; false # &", 1, "&\n"),
    ],
)
def test_a_command_that_ends_in_the_background_is_waited_for(rig, command, code, printed):
    ended = rig.run(command)
    assert (ended.exit_code, rig.log(ended.job), rig.log(ended.job, "err")) == (code, printed, "")
    assert ended.leftovers == 0


def test_leftovers_are_counted_and_named_in_the_jobs_stderr(rig):
    ended = rig.run("sleep 100 & setsid sleep 100 & true")
    assert (ended.exit_code, ended.leftovers) == (0, 2)
    assert "2 had to be killed" in rig.log(ended.job, "err")

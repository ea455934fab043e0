import subprocess
import sys

import pytest

from tests.shell import until

ASCII_LOCALE = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
SUBMIT = """
import walkaway
workflow = walkaway.Workflow()
workflow.add("echo Fu\\xeb > out", name="zo\\xeb")
try:
    workflow.submit(local=True).wait()
except walkaway.WalkawayError as error:
    print(error)
"""


@pytest.fixture
def ascii_shell(shell):
    shell.env |= ASCII_LOCALE
    return shell


def test_a_locale_that_is_not_utf8_changes_no_name_command_or_path(ascii_shell):
    shell = ascii_shell
    (shell.folder / "Köln").mkdir()
    shell.write(
        "flow.toml",
        'setup = "echo Süd > made"\n[[jobs]]\nname = "zoë"\ncwd = "Köln"\n'
        'command = "echo Fuë $WALKAWAY_JOB_NAME $LC_ALL $PYTHONUTF8"\n',
    )
    shell("submit", "flow.toml", "--local", "-o", "Ausgabe-ü")
    assert shell.read("made") == "Süd\n"
    assert shell("logs", "zoë", "-o", "Ausgabe-ü").stdout == "Fuë zoë C 0\n"
    assert "zoë" in shell("results", "-o", "Ausgabe-ü").stdout


def test_text_that_the_chosen_output_encoding_lacks_is_escaped(shell):
    shell("submit", shell.write("flow.toml", '[[jobs]]\nname = "zoë"\ncommand = "true"\n'), "--local")
    shell.env["PYTHONIOENCODING"] = "ascii"
    assert shell("events", "query", "select name from jobs", "--format", "csv").stdout == "name\nzo\\xeb\n"


def submit_from_python(shell, folder):
    command = [sys.executable, "-c", SUBMIT]
    return subprocess.run(command, cwd=folder, env=shell.env, capture_output=True, text=True, check=True)


def test_python_in_such_a_locale_runs_the_same_job(ascii_shell):
    submit_from_python(ascii_shell, ascii_shell.folder)
    assert ascii_shell.read("out") == "Fuë\n"


def test_python_in_such_a_locale_refuses_a_folder_that_it_would_misspell(ascii_shell):
    folder = ascii_shell.folder / "Köln"
    folder.mkdir()
    assert "python -X utf8" in submit_from_python(ascii_shell, folder).stdout
    assert not list(folder.iterdir())


def test_python_in_such_a_locale_ignores_another_workflow_whose_folder_it_cannot_spell(ascii_shell):
    shell = ascii_shell
    shell("submit", "-", "--local", "--detach", "-o", "Köln", input=f"echo > started; {until('done')}")
    shell.wait_for_file("started")
    try:
        submit_from_python(shell, shell.folder)
    finally:
        shell.write("done", "")
        shell("wait", "-o", "Köln")
    assert shell.read("out") == "Fuë\n"

"""The pipeline in examples/, and what makes its jobs stale."""

import os
import shutil
from pathlib import Path

from tests.reports.asking import ask, submit, words
from tests.runner.real_node import until
from tests.shell import Shell
from walkaway.reports.staleness import stale_jobs
from walkaway.reports.workflow_view import read
from walkaway.submitter.effects.packer import Packer, PackSizes

EXAMPLE = Path(__file__).parents[2] / "examples/pipeline"


def stale(folder, packed=False):
    view = read(folder / "output")
    if packed:
        packer = Packer(view.history, PackSizes(commits=1, commits_per_runner=0, final_commits=1))
        packer.step(may_start=True)
        until(packer.collect)
        assert view.history.packed
    found = stale_jobs(view, ((0, len(view.state.job_states)),))
    return {view.definitions.catalog.name_of(job): tuple(why) for job, why in found.items()}


def test_the_record_decides(shell):
    folder = shell.folder
    shutil.copytree(EXAMPLE, folder, dirs_exist_ok=True)
    shell("submit", "pipeline.toml", "--local")
    assert shell.read("results/top.txt") == "the 10\nand 3\nin 3\n"
    assert stale(folder) == {}
    assert shell.query("select role, path, size_bytes from files where job = 'top' and role = 'output'") == [
        ("output", "results/top.txt", 18)
    ]

    os.utime(folder / "texts/thaw.txt", (1, 1))
    before = (folder / "texts/flood.txt").stat()
    shell.write("texts/flood.txt", "Dry.")
    os.utime(folder / "texts/flood.txt", ns=(before.st_atime_ns, before.st_mtime_ns))
    (folder / "results/total.txt").unlink()
    assert stale(folder) == {
        "count-flood": ("input", "texts/flood.txt"),
        "count-thaw": ("input", "texts/thaw.txt"),
        "total": ("output", "results/total.txt"),
        "top": ("input", "results/total.txt"),
    }
    assert "stale now, because its input 'texts/thaw.txt'" in words(ask(shell, "why", "count-thaw"))
    assert stale(folder, packed=True) == stale(folder)


def test_a_relocated_project_is_judged_by_its_own_files(tmp_path):
    old, new = tmp_path / "old", tmp_path / "new"
    old.mkdir()
    (old / "in").touch()
    submit(Shell(old), [{"name": "a", "command": "touch out", "inputs": f"{old}/in", "outputs": "out"}])
    shutil.copytree(old, new, symlinks=True)
    Shell(new)("set", "--relocate")
    (old / "in").unlink()
    assert stale(new) == {}
    os.utime(new / "in", (1, 1))
    assert stale(new) == {"a": ("input", f"{new}/in")}


def test_a_failure_names_its_missing_file(shell):
    shell.write("in", "")
    jobs = [
        {"name": "lazy", "command": "rm in", "outputs": "it's out"},
        {"name": "late", "command": "true", "inputs": "in", "after_any": "lazy"},
    ]
    submit(shell, jobs, code=1)
    assert """did not write its output "it's out".""" in words(ask(shell, "why", "lazy"))
    assert "its input 'in' was missing" in words(ask(shell, "why", "late"))
    assert "its input 'in' is missing" in shell("errors", code=None).stdout
    assert shell.query("select missing_files from attempts order by job") == [(["in"],), (["it's out"],)]
    assert stale(shell.folder) == {}

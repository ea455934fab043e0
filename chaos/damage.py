"""Removes, truncates and zeroes each file of a small real workflow in turn, and then finishes the work.

The workflow is paused halfway, after a retry, an `add` and an `update`. Each trial follows the advice that
walkaway prints, and nothing else.
"""

import contextlib
import json
import os
import shlex
import shutil
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Sequence
from multiprocessing import get_context
from pathlib import Path

from click.testing import CliRunner

from chaos.checker import Violation, read_runs, recorded_command
from chaos.outcome import Outcome
from walkaway.cli.main import walkaway

HARMS: dict[str, Callable[[Path], object]] = {
    "removed": Path.unlink,
    "truncated": lambda path: _replace(path, path.read_bytes()[: path.stat().st_size // 2]),
    "zeroed": lambda path: _replace(path, bytes(path.stat().st_size)),
}
SHAPES = ("loose", "packed")
NO_EFFECT, SALVAGED = "had no effect", "were salvaged"
JOBS = ("flaky", "once", "part-1", "part-2", "part-3", "halt", "later-1", "later-2", "last", "added")
_PACK_OFTEN = """
from walkaway.submitter.effects import packer
class TinySizes(packer.PackSizes, frozen=True):
    commits: int = 8
    commits_per_runner: int = 0
packer.PackSizes = TinySizes
"""


def _replace(path: Path, data: bytes) -> None:
    path.unlink()  # Tombstones are links to one file.
    path.write_bytes(data)


class BrokenError(Exception):
    """A trial cannot go on."""


def _run(*arguments: str, codes: Sequence[int] = (0,)) -> tuple[int, str]:
    """In this process, which saves most of the time. Runners and submitters are real processes."""
    result = CliRunner().invoke(walkaway, arguments)
    crashed = result.exception is not None and not isinstance(result.exception, SystemExit)
    if crashed or result.exit_code not in codes:
        command = shlex.join(arguments)
        raise BrokenError(f"`{command}` exits with {result.exit_code}: {result.output} {result.exception!r}")
    return result.exit_code, result.output


class Project:
    """Its folder is put back as it was before each trial, at the same path, so that it is no copy."""

    def __init__(self, root: Path, shape: str) -> None:
        self.folder, self._saved = root / "project", root / "saved"
        (self.folder / "records").mkdir(parents=True)
        os.chdir(self.folder)
        self._write_workflow("true")
        (root / "sitecustomize.py").write_text(_PACK_OFTEN if shape == "packed" else "")
        os.environ["PYTHONPATH"] = str(root)
        _run("submit", "flow.json", "--local", codes=(3,))
        del os.environ["PYTHONPATH"]
        (self.folder / "more.json").write_text(json.dumps({"jobs": [self._job("added")]}))
        _run("add", "more.json")
        self._write_workflow("echo edited")
        _run("update")
        shutil.copytree(self.folder, self._saved)
        files = (path for path in (self.folder / "output").rglob("*") if path.is_file())
        self.files = sorted(str(path.relative_to(self.folder)) for path in files)

    def _job(self, name: str, body: str = "true", **keys: object) -> dict[str, object]:
        return {"name": name, "command": recorded_command(self.folder / "records", body), **keys}

    def _write_workflow(self, last: str) -> None:
        jobs = [
            self._job("flaky", "! mkdir failed-before", retries=1),
            self._job("once", rerun=False, after=["flaky"]),
            self._job("part-{n}", "echo part {n}", sweep={"n": "1..3"}),
            self._job("halt", f"{shlex.quote(sys.executable)} -m walkaway pause", after=["once", "part-*"]),
            self._job("later-{n}", sweep={"n": "1..2"}, after=["halt"]),
            self._job("last", last, after=["later-*"]),
        ]
        workflow = {"setup": "echo >> setups", "poll": 0.2, "monitor": "none", "jobs": jobs}
        (self.folder / "flow.json").write_text(json.dumps(workflow | {"groups": {"default": {"slots": 2}}}))

    def trial(self, file: str, harm: str) -> str:
        """Returns how it ended."""
        os.chdir(self._saved)
        shutil.rmtree(self.folder)
        shutil.copytree(self._saved, self.folder)
        os.chdir(self.folder)
        HARMS[harm](self.folder / file)
        answers = [_run(command, codes=(0, 2)) for command in ("status", "results", "why")]
        if any(code and "This answer is partial" not in printed for code, printed in answers):
            raise BrokenError(f"a reading command gives no partial answer: {answers}")
        if not any(code for code, _ in answers):
            self._finish("output", may_repeat="")
            return NO_EFFECT
        before = self._contents()
        advice = _run("salvage", "new")[1]
        if self._contents() != before:
            raise BrokenError("salvage has changed the old folder")
        if "walkaway update FILE" in advice:
            _run("update", "flow.json", "-o", "new")
            if "added" not in _run("results", "-o", "new")[1]:
                _run("add", "more.json", "-o", "new")
            advice += " added"  # Its definition was lost, and with that any record of its result.
        self._finish("new", may_repeat=advice)
        return SALVAGED

    def _contents(self) -> dict[Path, bytes]:
        return {path: path.read_bytes() for path in Path("output").rglob("*") if path.is_file()}

    def _finish(self, output: str, may_repeat: str) -> None:
        for _ in range(3):  # The job that pauses the workflow may run again.
            if _run("resume", "--wait", "-o", output, codes=(0, 1, 3))[0] != 3:
                break
        rows = json.loads(_run("results", "--format", "json", "-o", output)[1])
        states = {row["name"]: row["state"] for row in rows}
        successes = Counter(run.job for run in read_runs("records") if run.exit_code == 0)
        if states != dict.fromkeys(JOBS, "succeeded") or set(successes) != set(JOBS):
            raise BrokenError(f"the work is not finished: {states}, and these ran: {successes}")
        if repeated := [
            job for job in JOBS if successes[job] > 1 and (job == "once" or job not in may_repeat)
        ]:
            raise BrokenError(f"{repeated} ran again, which salvage did not say: {may_repeat}")
        if Path("setups").read_text() != "\n":
            raise BrokenError("setup ran again")
        _run("replay", "--verify", "-o", output)


def _strike(shape: str, every: int) -> list[Outcome]:
    outcomes = []
    with tempfile.TemporaryDirectory() as root, contextlib.chdir(root):
        project = Project(Path(root), shape)
        trials = [(file, harm) for file in project.files for harm in HARMS]
        for file, harm in trials[::every]:
            name, fault = f"{shape}: {file} {harm}", f"a file is {harm}"
            outcome = Outcome("damage", fault, name, "python -m chaos damage", 1)
            try:
                outcome.note = project.trial(file, harm)
            except BrokenError as error:
                outcome.violations.append(Violation("P9", str(error)))
            outcomes.append(outcome)
    return outcomes


def run_damage(progress: Callable[[Outcome, int, int], None], every: int = 1) -> list[Outcome]:
    """With `every` above 1, only a sample."""
    with get_context("spawn").Pool(len(SHAPES)) as pool:
        found = pool.starmap(_strike, [(shape, every) for shape in SHAPES])
    outcomes = [outcome for each in found for outcome in each]
    for done, outcome in enumerate(outcomes, 1):
        progress(outcome, done, len(outcomes))
    return outcomes

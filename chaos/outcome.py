"""What one run under a fault came to, and the audit that ends every run with real processes."""

import contextlib
import json
import os
import shutil
import tempfile
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

from chaos.checker import Violation, check_folder, read_runs
from walkaway.eventstore.history.reader import History
from walkaway.eventstore.log.store import open_store


@dataclass
class Outcome:
    part: str  # The table's first column,
    fault: str  # and its second.
    name: str
    rerun: str  # The command that repeats this run alone.
    injected: int | None = None  # 0: the run never came to its fault. None: it had none to come to.
    violations: list[Violation] = field(default_factory=list)
    note: str = ""
    kept: Path | None = None
    seconds: float = 0.0
    runs: int = 1

    def story(self) -> str:
        lines = [f"{self.part}: {self.name}", *(f"  {violation}" for violation in self.violations)]
        return "\n".join([*lines, *[f"  kept in {self.kept}"] * bool(self.kept), f"  rerun: {self.rerun}"])


def shared_bytecode(cache: Path) -> dict[str, str]:
    """Every process would otherwise compile walkaway anew wherever bytecode is turned off."""
    return {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(cache)}


def own_scratch(folder: Path) -> dict[str, str]:
    """A runner that finds abandoned scratch ends its orphans, and would hide another run's fault."""
    (folder / "scratch").mkdir(exist_ok=True)
    return {"TMPDIR": str(folder / "scratch"), "LOCAL_SCRATCH": ""}


def keep(*folders: Path) -> Path:
    """Copies a failed run's folders to where they outlast the testbed."""
    kept = Path(tempfile.mkdtemp(prefix="walkaway-chaos-failed-"))
    for folder in folders:
        with contextlib.suppress(OSError):
            shutil.copytree(
                folder, kept, symlinks=True, ignore=shutil.ignore_patterns("cache"), dirs_exist_ok=True
            )
    return kept


def audit(output: Path, records: Path, may_be_lost: Collection[str] = ()) -> list[Violation]:
    """The checker, `replay --verify`, no traceback in any log, and every job a success.

    Those in `may_be_lost` have rerun = false, so a fault may rightly fail them. It redirects this
    process's output, so threads hand it to a pool of processes.
    """
    violations = check_folder(output, read_runs(records))
    code, printed = _walkaway("replay", "--verify", "-o", str(output))
    if code:
        violations.append(Violation("P5", f"replay --verify exits with {code}: {printed}"))
    if not violations:
        violations += _unsuccessful(output, may_be_lost)
    for log in [*output.glob("slurm/*/*.out"), *output.glob("logs/*/*/runner.log")]:
        violations += tracebacks(log.read_text(errors="replace"), os.path.relpath(log, output))
    return violations


def _unsuccessful(output: Path, may_be_lost: Collection[str]) -> list[Violation]:
    if History(open_store(output)).state.finished == "succeeded":  # The checker has held this to the jobs.
        return []
    query = "select name, state, reason from jobs where state != 'succeeded'"
    code, printed = _walkaway("events", "query", query, "--format", "json", "-o", str(output))
    if code:
        return [Violation("P5", f"events query exits with {code}: {printed}")]
    return [
        Violation("P3", "job {name} is {state}: {reason}".format(**job))
        for job in json.loads(printed)
        if not (job["name"] in may_be_lost and "rerun = false" in (job["reason"] or ""))
    ]


def tracebacks(text: str, where: str) -> list[Violation]:
    _, found, rest = text.partition("Traceback (most recent call last):\n")
    error = next((line for line in rest.splitlines() if not line.startswith(" ")), "")
    return [Violation("crash", f"a traceback in {where}: {error}")] if found else []


def _walkaway(*arguments: str) -> tuple[int, str]:
    """In this process, since starting Python and DuckDB would cost more than the check."""
    from click.testing import CliRunner

    from walkaway.cli.main import walkaway

    result = CliRunner().invoke(walkaway, arguments)
    if result.exit_code:
        return result.exit_code, f"{result.output.strip()} {result.exception!r}"
    return 0, result.stdout

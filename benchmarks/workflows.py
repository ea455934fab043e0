"""Looking at a real workflow from outside: its processes, their memory, and whether its jobs were done."""

import contextlib
import json
import os
import shutil
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import psutil

from benchmarks.bench import WALKAWAY, Bench, require
from chaos.testbed.harness import wait_for

NO_OP = "/bin/true {}"
STOP_PATIENCE_S = 120
WATCH_GAP_S = 0.1
# In a process of its own, because every command that we measure inherits our peak of memory.
_COUNT_UNCACHED = """
import sys
from walkaway.reports.workflow_view import read
cache = read(sys.argv[1]).tables.cache
print(sum(len(cache.wanted(view)) - len(cache.usable(view)) for view in ("jobs", "attempts")))
"""


def query(bench: Bench, output: Path, sql: str) -> list[dict[str, Any]]:
    done = bench.run(WALKAWAY, "events", "query", "-o", output, "--format", "json", sql)
    rows: list[dict[str, Any]] = json.loads(done.stdout.read_text())
    return rows


def require_succeeded(bench: Bench, output: Path, jobs: int) -> None:
    found = query(bench, output, "select state, count(*) as jobs from jobs group by 1")
    require(
        found == [{"state": "succeeded", "jobs": jobs}], f"{output} should have {jobs} successes: {found}"
    )


def uncached_blocks(bench: Bench, output: Path) -> int:
    """How many files the query cache could have, and lacks."""
    return int(bench.run(sys.executable, "-c", _COUNT_UNCACHED, output).stdout.read_text())


def processes_of(output: Path, module: str = "") -> list[psutil.Process]:
    """The runners and submitters that walkaway started for this folder. Each has it in its one argument."""
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            words = process.cmdline()
            if words and json.dumps(str(output)) in words[-1] and f"walkaway.cli.{module}" in " ".join(words):
                found.append(process)
    return found


def peak_bytes(pid: int) -> int:
    """The kernel's high-water mark of one process's resident memory; 0 once it has ended."""
    with contextlib.suppress(OSError):
        for line in Path(f"/proc/{pid}/status").read_text().splitlines():
            if line.startswith("VmHWM:"):
                return int(line.split()[1]) * 1024
    return 0


class RunnerWatch:
    """Call it again and again while a local workflow runs."""

    def __init__(self, output: Path) -> None:
        self.peak_bytes = 0
        self._output = output
        self._pids: list[int] = []

    def __call__(self) -> None:
        if peaks := list(filter(None, map(peak_bytes, self._pids))):
            self.peak_bytes = max(self.peak_bytes, *peaks)
        else:
            self._pids = [process.pid for process in processes_of(self._output, "runner_process")]
        time.sleep(WATCH_GAP_S)


def stop(output: Path) -> None:
    """End the folder's local runner as Ctrl-C would, which leaves the work unfinished."""

    def all_gone() -> bool:
        for runner in processes_of(output, "runner_process"):
            with contextlib.suppress(psutil.Error):
                runner.terminate()
        return not processes_of(output)

    wait_for(all_gone, f"the processes of {output} to end", STOP_PATIENCE_S, poll_s=WATCH_GAP_S)


@contextlib.contextmanager
def stopping(output: Path) -> Iterator[Path]:
    try:
        yield output
    finally:
        stop(output)


def clone(bench: Bench, output: Path, *, cache: bool = True) -> Path:
    """A copy of the store to change. Its files are immutable, so hard links will do."""

    def link_or_copy(source: str, target: str) -> None:
        try:
            os.link(source, target)
        except OSError:
            shutil.copy(source, target)

    copy = bench.folder() / "output"
    for name in ("events", "jobs"):
        shutil.copytree(output / name, copy / name, copy_function=link_or_copy)
    bench.run(WALKAWAY, "set", f"--relocate={copy.parent}", "-o", copy)
    if not cache:
        shutil.rmtree(copy / "events/query-cache", ignore_errors=True)
    return copy

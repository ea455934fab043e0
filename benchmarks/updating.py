"""What `update` costs when little or nothing has changed."""

import json
from pathlib import Path
from typing import Any

from benchmarks.bench import MB, MILLION, WALKAWAY, Bench, require, times, write_commands
from benchmarks.finished import require_succeeded, stopping
from benchmarks.table import Row


def nothing_to_do(bench: Bench) -> None:
    """`walkaway update` of 10,000 finished jobs that copy a file, against `python -c "import duckdb"`."""
    folder, count = bench.folder(), bench.scaled(10_000)
    (folder / "in").mkdir()
    for number in range(count):
        (folder / f"in/{number}.txt").write_text("text")
    files = {"inputs": ["in/{n}.txt"], "outputs": ["out/{n}.txt"], "sweep": {"files": "in/{n}.txt"}}
    flow = _write_jobs(folder, {"name": "copy-{n}", "command": "cp in/{n}.txt out/{n}.txt", **files})
    with stopping(folder / "output") as output:
        bench.run(WALKAWAY, "submit", flow, "--local", cwd=folder)
    require_succeeded(bench, output, count)

    def update() -> float:
        seconds = bench.run(WALKAWAY, "update", cwd=folder).seconds
        require("Nothing to do" in (bench.work / "stderr").read_text(), "The update found work.")
        return seconds

    medians_s = bench.interleave({"update": update, "duckdb": lambda: bench.python_s("import duckdb")})
    measure = f"`update` with nothing to do among {count:,} file jobs, time against importing duckdb"
    bench.add(times(measure, medians_s["update"], medians_s["duckdb"], 6))


def large(bench: Bench) -> None:
    """`walkaway update` of a paused local workflow, once each: one line of a million commands, and one value
    of a sweep of 1,000 values times 10,000 numbers. What it adds under jobs/ shows how much is spelled out.
    """
    folder, count = bench.folder(), bench.scaled(MILLION)
    path = write_commands(folder / "jobs.txt", "sleep 100 {}", count)
    edited = path.read_text().replace(f"sleep 100 {count // 2}\n", "true\n")
    _change_one(bench, f"one of {count:,} commands", path, edited, "1 new; 1 removed")

    folder, numbers = bench.folder(), bench.scaled(10_000)
    sweep = {"case": [f"c{case}" for case in range(1000)], "i": f"1..{numbers}"}
    path = _write_jobs(folder, {"name": "{case}-{i}", "command": "sleep 100 # {case} {i}", "sweep": sweep})
    edited = path.read_text().replace('"c500"', '"other"')
    _change_one(bench, f"one value of a sweep of {1000 * numbers:,}", path, edited, f"{numbers:,} new")


def _change_one(bench: Bench, what: str, path: Path, edited: str, expected: str) -> None:
    folder = path.parent
    with stopping(folder / "output") as output:
        bench.run(WALKAWAY, "submit", path, "--local", "--detach", "-j", 1, cwd=folder)
        bench.run(WALKAWAY, "pause", cwd=folder)
        path.write_text(edited)
        before = set(output.glob("jobs/*/"))
        timed = bench.run(WALKAWAY, "update", cwd=folder)
        require(expected in (bench.work / "stderr").read_text(), f"The update did not find {expected}.")
        (batch,) = set(output.glob("jobs/*/")) - before
        written_mb = sum(file.stat().st_size for file in batch.rglob("*.json")) / MB
        bench.run(WALKAWAY, "cancel", cwd=folder)
    detail = f"in {timed.seconds:.2f} s, with {timed.peak_bytes / MB:.0f} MB of memory"
    bench.add(Row(f"`update` of {what}, definitions written", written_mb, "MB", 1, "under", detail))


def _write_jobs(folder: Path, *jobs: dict[str, Any]) -> Path:
    (folder / "flow.json").write_text(json.dumps({"jobs": jobs}))
    return folder / "flow.json"

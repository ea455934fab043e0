"""The commands that read a finished million jobs: their speed, and whether a small login node will do."""

import contextlib
import os
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import psutil

from benchmarks.bench import MB, WALKAWAY, Argument, Bench, BenchmarkError, require, times
from benchmarks.finished import finished_run, million_jobs
from benchmarks.large import FLOOR, GROUP_BYS, READING_COMMANDS
from benchmarks.table import Row
from benchmarks.workflows import clone
from tests.cluster.confined import own_memory_group

MEMORY_LIMIT_BYTES = 2000 * MB
THREADS_MAX = 12
WATCH_GAP_S = 0.02
QUERIES = GROUP_BYS | {
    "jobs by group and attempts": "select group_name, attempts, state, count(*) from jobs group by all",
    "jobs by command": "select command[:11], count(*) from jobs group by 1",
    "attempts by minute": "select date_trunc('minute', ended), sum(cpu_seconds) from attempts group by 1",
}
ALL_READING_COMMANDS = READING_COMMANDS | {
    "results as JSON": ("results", "--format", "json"),
    "results --where": ("results", "--where", "exit_code <> 0"),
    "logs": ("logs", "2"),
    "allocations": ("allocations",),
    "accounting --by job": ("accounting", "--no-sacct", "--by", "job", "--format", "csv"),
    "events tail": ("events", "tail"),
    "a query that sorts every event": (
        "events",
        "query",
        "from events order by data::varchar offset 1999990",
    ),
    "events export to Parquet": ("events", "export", "--force", "export.parquet"),
    "events export to SQLite": ("events", "export", "--force", "export.sqlite"),
    "replay --job": ("replay", "--job", "2"),
    "replay --sql": ("replay", "--sql"),
    "replay --verify": ("replay", "--verify"),
}
WITHOUT_CACHE = ("events query", "results", "report")


def reading(bench: Bench) -> None:
    """Six group-bys, `results` as CSV into a file, `report`, `stats` and `replay`, on the million."""
    output, _ = finished_run(bench, million_jobs(bench))
    commands = {f"A query of {name}": (("events", "query", sql), 4) for name, sql in QUERIES.items()}
    commands |= {
        f"`{name}`": (READING_COMMANDS[name], 15) for name in ("results", "report", "stats", "replay")
    }

    def seconds(words: tuple[str, ...]) -> float:
        (bench.work / "stdout").unlink(missing_ok=True)  # Or ext4 would flush a large file on its close.
        return bench.run(WALKAWAY, *words, "-o", output).seconds

    contenders: dict[str, Callable[[], float]] = {FLOOR: partial(bench.python_s, FLOOR)}
    medians_s = bench.interleave(
        contenders | {name: partial(seconds, each[0]) for name, each in commands.items()}
    )
    for name, (_, limit) in commands.items():
        bench.add(times(f"{name}, time against `{FLOOR}`", medians_s[name], medians_s[FLOOR], limit))


def small_node(bench: Bench) -> None:
    """Every reading command on the million, once, under two limits of 2 GB: a cgroup's and `ulimit -v`.

    Three of them also run on a copy that has no query cache, as a folder of 1.0 has none. It needs cgroup v1.
    """
    output, _ = finished_run(bench, million_jobs(bench))
    bare = clone(bench, output, cache=False)
    runs = {f"`{name}`": (*words, "-o", output) for name, words in ALL_READING_COMMANDS.items()}
    runs |= {f"`{name}` with no cache": (*READING_COMMANDS[name], "-o", bare) for name in WITHOUT_CACHE}
    threads = 0

    def count_threads() -> None:
        nonlocal threads
        for child in psutil.Process().children():
            with contextlib.suppress(psutil.Error):
                threads = max(threads, child.num_threads())
        time.sleep(WATCH_GAP_S)

    with _limits() as limited:
        for name, words in runs.items():
            measure, limit_mb = f"Peak memory of {name}", MEMORY_LIMIT_BYTES / MB
            try:
                timed = bench.run(*limited, WALKAWAY, *words, meanwhile=count_threads)
                bench.add(
                    Row(measure, timed.peak_bytes / MB, " MB", limit_mb, detail=f"{timed.seconds:.1f} s")
                )
            except BenchmarkError as error:
                bench.add(Row(measure, None, " MB", limit_mb, detail=str(error)))
    bench.add(Row("The most threads that any of them had", threads, "", THREADS_MAX))


@contextlib.contextmanager
def _limits() -> Iterator[tuple[Argument, ...]]:
    """What to put before a command. The cgroup lies inside our own, and so under its limits."""
    own = own_memory_group()
    require(own, "this benchmark needs the right to make a memory cgroup, of version 1")
    group = Path(own, f"walkaway-bench-{os.getpid()}")
    group.mkdir()
    try:
        (group / "memory.limit_in_bytes").write_text(str(MEMORY_LIMIT_BYTES))
        script = f'echo $$ > "$0" && ulimit -v {MEMORY_LIMIT_BYTES // 1024} && exec "$@"'
        yield ("sh", "-c", script, group / "cgroup.procs")
    finally:
        group.rmdir()

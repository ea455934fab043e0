"""Short Python calls, against the standard library's pool and dask.distributed."""

import sys
from pathlib import Path

from benchmarks import peers
from benchmarks.bench import LONG_TIMEOUT_S, MB, MILLION, Bench, Timed, require, times
from benchmarks.table import Row

PROGRAM = Path(__file__).with_name("run_calls.py")


def calls(bench: Bench) -> None:
    """10,000 calls that square a number, on two slots, timing the whole program from its start to its exit.

    The two executors get one `submit` for each call. `map` and dask get the whole list.
    Every value is checked.
    """
    count, file_counts = bench.scaled(10_000), []
    dask = peers.dask(bench)

    def executor() -> float:
        folder = bench.folder()
        seconds = _run(bench, "executor", count, folder).seconds
        file_counts.append(sum(1 for _ in (folder / "output").rglob("*")))
        return seconds

    medians_s = bench.interleave(
        {
            "Executor": executor,
            "ProcessPoolExecutor": lambda: _run(bench, "pool", count, bench.folder()).seconds,
            "map": lambda: _run(bench, "map", count, bench.folder()).seconds,
            "dask.distributed": lambda: dask(count),
        },
        {"dask.distributed": 1},
    )
    bench.add(
        times(
            "Executor against ProcessPoolExecutor", medians_s["Executor"], medians_s["ProcessPoolExecutor"], 3
        ),
        Row("Files and folders that the Executor leaves, at most", max(file_counts), "", 1000, "under"),
        times("map against dask.distributed", medians_s["map"], medians_s["dask.distributed"], 1),
    )


def million_calls(bench: Bench) -> None:
    """`map` over a million numbers and over a tenth of that, once each, until every value is checked."""
    count = bench.scaled(MILLION, least=20)
    tenth, whole = (_run(bench, "map", each, bench.folder()) for each in (count // 10, count))
    bench.add(
        times("A million calls against 100,000", whole.seconds, tenth.seconds, 12),
        Row("Peak memory of the program that submits and reads them", whole.peak_bytes // MB, "MB"),
    )


def _run(bench: Bench, way: str, count: int, folder: Path) -> Timed:
    timed = bench.run(
        sys.executable, "-P", PROGRAM, way, count, peers.SLOTS, cwd=folder, timeout_s=LONG_TIMEOUT_S
    )
    right = timed.stdout.read_text().strip()
    require(right == str(count), f"{way} gave {right} of {count} values")
    return timed

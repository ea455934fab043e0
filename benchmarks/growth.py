"""Shapes of workflow whose cost could grow faster than their jobs, each at one size and at ten times that."""

import json
import statistics
import sys
from collections.abc import Callable
from math import isqrt
from typing import Any

from benchmarks.bench import CHECKOUT, MB, Bench, require
from benchmarks.table import Row

GROWTH_MAX = 12
Jobs = list[dict[str, Any]]


def interleaved(bench: Bench) -> None:
    """Listed jobs a-1, b-1, a-2, b-2 and so on, where each b waits for a-*.

    This and the next six benchmarks compile a JSON file, expand every chunk and resolve every distinct gate,
    in one process, and run no job. They compare the medians of three runs at two sizes.
    This and the next also take a real submitter, with a scripted runner, as far as materializing every job
    and handing out the first, once with room for all and once with --max-materialize 1000.
    """

    def jobs(count: int) -> Jobs:
        return [job for i in range(count // 2) for job in (_job(f"a-{i}"), _job(f"b-{i}", after=["a-*"]))]

    _compare(bench, "Interleaved all-to-all", jobs, 10_000)
    _compare(bench, "Interleaved, submitter", jobs, 10_000, program=_submitter())
    _compare(bench, "Interleaved, submitter, 1,000 at a time", jobs, 10_000, program=_submitter(1000))


def strided(bench: Bench) -> None:
    """Two sweeps over i and c, where b-{i}-{c} waits for a-*-{c}, which is every second job of the first."""

    def jobs(count: int) -> Jobs:
        sweep = {"i": f"1..{count // 4}", "c": ["x", "y"]}
        return [_job("a-{i}-{c}", sweep=sweep), _job("b-{i}-{c}", sweep=sweep, after=["a-*-{c}"])]

    _compare(bench, "Strided sweeps", jobs, 40_000)
    # The default limit lies between the two sizes, so under it only the larger would have to run its jobs.
    _compare(bench, "Strided, submitter", jobs, 40_000, program=_submitter(1_000_000))
    _compare(bench, "Strided, submitter, 1,000 at a time", jobs, 40_000, program=_submitter(1000))


def globs(bench: Bench) -> None:
    """Listed jobs: three for each case N, and one that waits for them by the glob sim-*-cN."""

    def jobs(count: int) -> Jobs:
        cases = range(count // 4)
        simulations = [_job(f"sim-{seed}-c{case}") for case in cases for seed in range(3)]
        return simulations + [_job(f"sum-c{case}", after=[f"sim-*-c{case}"]) for case in cases]

    _compare(bench, "Globs with no distinct prefix", jobs, 10_000)


def grid_globs(bench: Bench) -> None:
    """The same for a square of models and cases, with the glob sim-mM-*-cN."""

    def jobs(count: int) -> Jobs:
        points = [divmod(point, isqrt(count // 4)) for point in range(count // 4)]
        simulations = [_job(f"sim-m{m}-{seed}-c{c}") for m, c in points for seed in range(3)]
        return simulations + [_job(f"sum-m{m}-c{c}", after=[f"sim-m{m}-*-c{c}"]) for m, c in points]

    _compare(bench, "Such globs with two values", jobs, 10_000)


def swept_globs(bench: Bench) -> None:
    """The jobs of `globs` as two sweeps over a list of cases, with the glob *-{case}-*."""

    def jobs(count: int) -> Jobs:
        cases = [f"c{case}" for case in range(count // 4)]
        return [
            _job("sim-{case}-{seed}", sweep={"case": cases, "seed": "1..3"}),
            _job("sum_{case}", sweep={"case": cases}, after=["*-{case}-*"]),
        ]

    _compare(bench, "Such globs between sweeps", jobs, 10_000)


def only(bench: Bench) -> None:
    """--only 'j*12345' on a sweep j{a}."""

    def jobs(count: int) -> Jobs:
        return [_job("j{a}", sweep={"a": f"12345..{12344 + count}"})]

    _compare(bench, "`--only` with a glob", jobs, 5_000_000, "j*12345")


def long_command(bench: Bench) -> None:
    """A sweep whose command has 5 kB."""

    def jobs(count: int) -> Jobs:
        return [{"command": "true {a} " + "x" * 5000, "sweep": {"a": f"1..{count}"}}]

    _compare(bench, "A 5 kB command in a sweep", jobs, 4_000)


def _job(name: str, **keys: Any) -> dict[str, Any]:
    return {"name": name, "command": "true", **keys}


def _submitter(max_materialize: int | None = None) -> tuple[str, ...]:
    limit = [str(max_materialize)] if max_materialize else []
    return ("benchmarks.materialize_all", *limit)


def _compare(
    bench: Bench,
    shape: str,
    jobs: Callable[[int], Jobs],
    size: int,
    *only: str,
    program: tuple[str, ...] = ("benchmarks.expand_all",),
) -> None:
    module, *arguments = program
    small = bench.scaled(size, least=40) // 4 * 4
    counts = small, 10 * small
    runs: dict[int, list[dict[str, float]]] = {count: [] for count in counts}
    for count in counts:
        (bench.work / f"{count}.json").write_text(json.dumps({"jobs": jobs(count)}))
    for count in counts * min(bench.runs, 3):
        path = bench.work / f"{count}.json"
        timed = bench.run(sys.executable, "-m", module, path, *arguments, *only, cwd=CHECKOUT)
        runs[count].append(json.loads(timed.stdout.read_text()))
        expected = -(-count // 100_000) if only else count
        require(runs[count][-1]["jobs"] == expected, f"{path.name} did not give {expected:,} jobs")
    for key, label, unit, divisor in (
        ("cpu_s", "CPU", "s", 1),
        ("peak_bytes", "memory", "MB", MB),
        ("disk_bytes", "disk", "MB", MB),
    ):
        few, many = (statistics.median(run[key] for run in runs[count]) / divisor for count in counts)
        detail = f"{few:.3g} {unit} for {counts[0]:,} jobs, {many:.3g} {unit} for {counts[1]:,}"
        bench.add(Row(f"{shape}: {label}", many / few, "x", GROWTH_MAX, detail=detail))

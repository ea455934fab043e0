"""How fast walkaway starts, and starts jobs, on this machine."""

import json
import random
import time
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

import walkaway
from benchmarks import peers
from benchmarks.bench import WALKAWAY, Bench, require, times, write_commands
from benchmarks.table import Row
from benchmarks.workflows import NO_OP, require_succeeded, stopping

WARM_UP_JOBS = 2
ADD_RUNS_FACTOR = 4
HELP_RUNS_FACTOR = 6  # They are short, so they are noisy and cheap.
SLOW_RUNS_MAX = {"HyperQueue": 3, "JADE": 1, "GNU parallel": 1, "Parsl": 1}


def no_ops(bench: Bench) -> None:
    """10,000 distinct `/bin/true N` on two slots: the whole of `submit --local`, against each peer's command.

    Each tool first runs two jobs untimed. The three slowest peers get one run each, and HyperQueue three.
    """
    jobs = bench.scaled(10_000)
    rivals = {
        "xargs": peers.xargs,
        "HyperQueue": peers.hyperqueue,
        "JADE": peers.jade,
        "GNU parallel": peers.gnu_parallel,
        "Parsl": peers.parsl,
    }

    def ours(count: int) -> float:
        return _submit(bench, write_commands(bench.folder() / "jobs.txt", NO_OP, count), count)

    medians_s, absent = _race(bench, ours, rivals, jobs, SLOW_RUNS_MAX)
    measure = f"{jobs:,} no-op jobs on two slots, time against xargs"
    if "xargs" in absent:
        bench.add(Row(measure, None, "x", 1.15, detail=absent["xargs"]))
    else:
        bench.add(times(measure, medians_s["walkaway"], medians_s["xargs"], 1.15))
    for name in list(rivals)[1:]:
        bench.add(_speed_up(f"The same, times faster than {name}", name, medians_s, absent, None))


def chain(bench: Bench) -> None:
    """200 no-op jobs, each after the one before, on two slots: the whole command, start-up included."""
    jobs = bench.scaled(200)

    def ours(count: int) -> float:
        links = [
            {"name": f"link-{number}", "command": NO_OP.format(number), "after": [f"link-{number - 1}"]}
            for number in range(count)
        ]
        del links[0]["after"]
        path = bench.folder() / "chain.json"
        path.write_text(json.dumps({"jobs": links}))
        return _submit(bench, path, count)

    medians_s, absent = _race(bench, ours, {"HyperQueue": lambda b: peers.hyperqueue(b, "chain")}, jobs, {})
    measure = f"A chain of {jobs} no-op jobs, times faster than HyperQueue"
    bench.add(_speed_up(measure, "HyperQueue", medians_s, absent, 5))


def add(bench: Bench) -> None:
    """`Run.add` of one no-op job to a live local run, from the call until the submitter has applied it.

    One job sleeps, to keep the run alive. Each call follows a random pause, so it meets the polls anywhere.
    """
    bench.runs *= ADD_RUNS_FACTOR

    def one_job(command: str) -> walkaway.Workflow:
        workflow = walkaway.Workflow()
        workflow.add(command)
        return workflow

    with stopping(bench.folder() / "output") as output:
        run = one_job("sleep 600").submit(output, local=True, jobs_per_node=peers.SLOTS)

        def add_one() -> float:
            time.sleep(random.uniform(0.2, 1.2))
            began_s = time.perf_counter()
            require(run.add(one_job("true")) == 1, "The job was not added.")
            return time.perf_counter() - began_s

        add_one()
        median_s = bench.interleave({"add": add_one})["add"]
    bench.add(Row("`Run.add` on a live local run", median_s, "s", 0.1, "under"))


def start_up(bench: Bench) -> None:
    """The installed `walkaway --help`, against `python -c "import click, msgspec"`."""
    bench.runs *= HELP_RUNS_FACTOR
    floor = "import click, msgspec"
    medians_s = bench.interleave(
        {"--help": lambda: bench.run(WALKAWAY, "--help").seconds, floor: lambda: bench.python_s(floor)}
    )
    bench.add(times(f"`--help`, time against `{floor}`", medians_s["--help"], medians_s[floor], 1.5))


def _submit(bench: Bench, workflow: Path, jobs: int) -> float:
    with stopping(workflow.with_name("output")) as output:
        timed = bench.run(WALKAWAY, "submit", workflow, "--local", "-j", peers.SLOTS, "-o", output)
    require_succeeded(bench, output, jobs)
    return timed.seconds


def _race(
    bench: Bench,
    ours: peers.Run,
    rivals: Mapping[str, Callable[[Bench], peers.Run]],
    jobs: int,
    runs_max: Mapping[str, int],
) -> tuple[dict[str, float], dict[str, str]]:
    """The medians, and why some peers have none."""
    absent: dict[str, str] = {}

    def attempt(name: str, run: peers.Run) -> float:
        try:
            return run(jobs)
        except peers.PEER_ERRORS as error:
            absent[name] = f"{name} failed: {error}"
            return 0.0

    ours(WARM_UP_JOBS)
    contenders = {"walkaway": partial(ours, jobs)}
    for name, prepare in rivals.items():
        try:
            run = prepare(bench)
            run(WARM_UP_JOBS)
            contenders[name] = partial(attempt, name, run)
        except peers.PEER_ERRORS as error:
            absent[name] = f"{name} cannot run here: {error}"
    medians_s = bench.interleave(contenders, runs_max)
    for name in absent:
        bench.result.samples_s.pop(name, None)
    return medians_s, absent


def _speed_up(
    measure: str, peer: str, medians_s: dict[str, float], absent: dict[str, str], limit: float | None
) -> Row:
    if peer in absent:
        return Row(measure, None, "x", limit, "at least", absent[peer])
    ours_s, theirs_s = medians_s["walkaway"], medians_s[peer]
    return Row(measure, theirs_s / ours_s, "x", limit, "at least", f"{ours_s:.3f} s against {theirs_s:.3f} s")

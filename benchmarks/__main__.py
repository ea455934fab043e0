"""Measure walkaway against its targets, and print the figures as Markdown. Exits with 1 unless all are met.

Give it an idle machine. The first run also installs the peers and runs a million jobs, which it keeps.
"""

import argparse
import compileall
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import msgspec

import walkaway
from benchmarks import (
    busy_cluster,
    changing,
    growth,
    large,
    launching,
    machine,
    python_calls,
    reading,
    simulated,
    testbeds,
    updating,
)
from benchmarks.bench import CHECKOUT, Bench, BenchmarkError
from benchmarks.table import Result, figures, report
from chaos.testbed.harness import FOREIGN_PREFIXES, TestbedError
from chaos.testbed.own_home import use_temporary_home

HERE = CHECKOUT / "benchmarks"
BENCHMARKS: dict[str, Callable[[Bench], None]] = {
    "million": large.million,
    "no-ops": launching.no_ops,
    "chain": launching.chain,
    "add": launching.add,
    "late-add": changing.late_add,
    "update": updating.nothing_to_do,
    "update-large": updating.large,
    "requests": changing.requests,
    "calls": python_calls.calls,
    "million-calls": python_calls.million_calls,
    "submit": large.submit,
    "large-sweep": large.large_sweep,
    "array-script": large.array_script,
    "status": large.status,
    "reading": reading.reading,
    "small-node": reading.small_node,
    "takeover": large.takeover,
    "help": launching.start_up,
    "memory": large.memory,
    "scaling": large.scaling,
    "interleaved": growth.interleaved,
    "strided": growth.strided,
    "globs": growth.globs,
    "grid-globs": growth.grid_globs,
    "swept-globs": growth.swept_globs,
    "only": growth.only,
    "long-command": growth.long_command,
    "shared-fs": testbeds.shared_filesystem,
    "slurm": testbeds.slurm,
    "busy-slurm": busy_cluster.busy_slurm,
    "maintenance": busy_cluster.maintenance,
    "simulated": simulated.fleets,
    "ten-million": simulated.ten_million,
    "queue-mixes": busy_cluster.mixes,
}


def parse(arguments: list[str] | None) -> argparse.Namespace:
    methods = "\n\n".join(f"{name}\n    {(run.__doc__ or '').strip()}" for name, run in BENCHMARKS.items())
    parser = argparse.ArgumentParser(
        "python -m benchmarks",
        description=__doc__,
        epilog=methods,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help="Benchmarks, as listed below. Default: all.")
    add("--scale", type=float, default=1.0, metavar="S", help="Multiply the sizes. Targets are for 1.")
    add("--runs", type=int, default=5, metavar="N", help="Of each command, at most. Default: 5.")
    add("--million", type=Path, metavar="DIR", help="The output folder of a million finished no-op jobs.")
    add("--jade-venv", type=Path, default=Bench.jade_venv, metavar="DIR", help="Made if it lacks JADE.")
    add("--cache", type=Path, default=HERE / "cache", metavar="DIR", help="For the kept runs and work files.")
    add("--results", type=Path, default=HERE / "results", metavar="DIR", help="For each benchmark's JSON.")
    add("--saved", action="store_true", help="Run nothing, and print the newest saved results.")
    options = parser.parse_args(arguments)
    if unknown := [name for name in options.names if name not in BENCHMARKS]:
        parser.error(f"there is no benchmark {unknown[0]!r}; choose from {', '.join(BENCHMARKS)}")
    if not 0 < options.scale <= 1 or options.runs < 1:
        parser.error("--scale must be above 0 and at most 1, and --runs at least 1")
    if options.million and not (options.million / "events").is_dir():
        parser.error(f"--million: {options.million} is not an output folder")
    return options


def measure(name: str, options: argparse.Namespace) -> Result:
    kind = "simulated" if name in ("simulated", "ten-million", "queue-mixes") else "measured"
    result = Result(name, kind, options.scale, conditions=machine.conditions())  # type: ignore[arg-type]
    cache, began_s = options.cache.resolve(), time.monotonic()
    cache.mkdir(parents=True, exist_ok=True)
    # Work files stay until the benchmark ends, so that deleting one tool's cannot slow the next tool.
    with tempfile.TemporaryDirectory(prefix="work-", dir=cache, ignore_cleanup_errors=True) as work:
        million = options.million and options.million.resolve()
        try:
            BENCHMARKS[name](Bench(result, Path(work), cache, options.runs, million, options.jade_venv))
        except (BenchmarkError, TestbedError, OSError, subprocess.SubprocessError) as error:
            result.error = str(error)
    os.sync()
    result.took_s = time.monotonic() - began_s
    return result


def level_the_field() -> None:
    """pip compiled the peers. An editable install has no bytecode until something writes it."""
    unwanted = (*FOREIGN_PREFIXES, "PYTHONDONTWRITEBYTECODE", "PYTHONUNBUFFERED")
    for name in [name for name in os.environ if name.startswith(unwanted)]:
        del os.environ[name]
    use_temporary_home()
    package = Path(walkaway.__file__).parent
    for folder in (package, *(path for path in package.iterdir() if path.is_symlink())):
        compileall.compile_dir(folder, quiet=1)


def main(arguments: list[str] | None = None) -> int:
    options, results = parse(arguments), []
    if not options.saved:
        level_the_field()
    for name in options.names or BENCHMARKS:
        path = options.results / f"{name}-{options.scale:g}.json"
        if not options.saved:
            print(f"Running {name}", file=sys.stderr)
            results.append(measure(name, options))
            options.results.mkdir(parents=True, exist_ok=True)
            path.write_bytes(msgspec.json.format(msgspec.json.encode(results[-1])))
            print(figures(results[-1:]), end="\n\n", file=sys.stderr)
        elif path.exists():
            results.append(msgspec.json.decode(path.read_bytes(), type=Result))
        else:
            results.append(Result(name, "measured", options.scale, error="It has no saved result."))
    print(report(results, machine.describe(options.cache.resolve())))
    return int(not all(result.passed for result in results))


if __name__ == "__main__":
    sys.exit(main())

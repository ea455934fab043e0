"""Installs the other tools and runs no-op jobs on them. Each run is checked to have done every job."""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks.bench import CHECKOUT, Bench, BenchmarkError, require, write_commands
from benchmarks.workflows import NO_OP
from chaos.jade.tools import RELEASE, install_jade, jade_environment

SLOTS = 2
VENV = CHECKOUT / ".venv-peers"
PROGRAMS = Path(__file__).with_name("peer_programs")
JADE_BEST = ("-p", "0", "--no-reports", "-R", "none")
# What a peer that cannot be installed or run raises.
PEER_ERRORS = (BenchmarkError, OSError, subprocess.CalledProcessError, SystemExit)

# A network with only loopback, for those that listen. Whatever they leave behind ends with its first process.
ISOLATED = (
    "unshare",
    *(["--map-root-user"] if os.geteuid() else []),
    *("--net", "--uts", "--pid", "--fork", "--kill-child", "--mount-proc"),
    *("sh", "-ec", 'PATH=$PATH:/usr/sbin ip link set lo up; hostname localhost; "$@"; exit', "sh"),
)

Run = Callable[[int], float]  # From the number of jobs to the seconds that the whole command took.


def xargs(bench: Bench) -> Run:
    def run(jobs: int) -> float:
        numbers = write_commands(bench.folder() / "numbers", "{}", jobs)
        return bench.run(
            "xargs", "-a", numbers, f"-P{SLOTS}", "-n1", "/bin/true"
        ).seconds  # 123 if any fails.

    bench.result.versions["xargs"] = _first_line(bench, "xargs", "--version")
    return run


def hyperqueue(bench: Bench, *mode: str) -> Run:
    """Its server and worker start inside the timed script, and it keeps each job's output, as by default."""
    bench.result.versions["HyperQueue"] = f"{_install(bench, 'hyperqueue')}, its Python wheel"
    return partial(_run_program, bench, "run_hyperqueue.py", mode)


def parsl(bench: Bench) -> Run:
    bench.result.versions["Parsl"] = f"{_install(bench, 'parsl')}, HighThroughputExecutor with no log file"
    return partial(_run_program, bench, "run_parsl.py", ())


def dask(bench: Bench) -> Run:
    version = _install(bench, "distributed")
    bench.result.versions["dask.distributed"] = f"{version}, a LocalCluster with one thread for each worker"
    return partial(_run_program, bench, "run_dask.py", ())


def gnu_parallel(bench: Bench) -> Run:
    def run(jobs: int) -> float:
        folder = bench.folder()
        commands = write_commands(folder / "commands", NO_OP, jobs)
        timed = bench.run("parallel", f"-j{SLOTS}", "--joblog", "log", "-a", commands, cwd=folder)
        codes = [line.split("\t")[6] for line in (folder / "log").read_text().splitlines()[1:]]
        require(codes == ["0"] * jobs, f"GNU parallel did {codes.count('0')} of {jobs} jobs")
        return timed.seconds

    if not shutil.which("parallel"):
        bench.run("apt-get", "install", "-y", "parallel", env={"DEBIAN_FRONTEND": "noninteractive"})
    bench.result.versions["GNU parallel"] = f"{_first_line(bench, 'parallel', '--version')}, with --joblog"
    return run


def jade(bench: Bench) -> Run:
    """Only `submit-jobs` is timed, not the making of its config."""
    programs = jade_programs(bench)

    def run(jobs: int) -> float:
        folder = bench.folder()
        call = partial(bench.run, programs / "jade", cwd=folder, env=jade_environment(programs, folder))
        call("config", "create", write_commands(folder / "commands", NO_OP, jobs))
        timed = call("submit-jobs", "config.json", "--local", "-q", SLOTS, *JADE_BEST)
        require_jade_succeeded(folder / "output", jobs)
        return timed.seconds

    return run


def jade_programs(bench: Bench) -> Path:
    programs = install_jade(bench.jade_venv)
    bench.result.versions["JADE"] = f"{RELEASE}, with {' '.join(JADE_BEST)}"
    return programs


def require_jade_succeeded(output: Path, jobs: int) -> None:
    summary = json.loads((output / "results.json").read_text())["results_summary"]
    require(summary["num_successful"] == jobs, f"JADE should have {jobs} successes: {summary}")


def _run_program(bench: Bench, name: str, mode: tuple[str, ...], jobs: int) -> float:
    folder, env = bench.folder(), {"PATH": f"{VENV}/bin:{os.environ['PATH']}", "RUST_BACKTRACE": "0"}
    timed = bench.run(
        *ISOLATED, VENV / "bin/python", PROGRAMS / name, jobs, SLOTS, *mode, cwd=folder, env=env
    )
    done = timed.stdout.read_text().split()[-1:]
    require(done == [str(jobs)], f"{name} did {done} of {jobs} jobs")
    return timed.seconds


def _install(bench: Bench, package: str) -> str:
    """Returns its version."""
    python = VENV / "bin/python"
    if not python.exists():
        bench.run(sys.executable, "-m", "venv", VENV)
    if not any(VENV.glob(f"lib/*/site-packages/{package}-*.dist-info")):
        print(f"Installing {package} in {VENV}", file=sys.stderr)
        bench.run(python, "-m", "pip", "install", "-q", package)
    return _first_line(bench, python, "-c", f"import importlib.metadata as m; print(m.version({package!r}))")


def _first_line(bench: Bench, *argv: str | Path) -> str:
    return bench.run(*argv).stdout.read_text().partition("\n")[0]

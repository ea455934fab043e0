"""python -m chaos.testbed.versions [VERSION ...]: the cluster tests and the scenarios on each Slurm."""

import multiprocessing
import os
import re
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

import click
from rich import box
from rich.console import Console
from rich.table import Table

CHECKOUT = Path(__file__).resolve().parents[2]
LOGS = CHECKOUT / "build/slurm-versions"
INSTALLED = "22.05"
VERSIONS = (INSTALLED, "24.11", "26.05")
UNKNOWN = "?"


class Tests(NamedTuple):
    passed: list[str]
    failed: list[str]
    skipped: list[str]  # Each with its reason.


def probe() -> tuple[str, bool]:
    """The version that the controller reports, and whether accounting records a job.

    This also installs the testbeds' packages, which parallel tests must not race to do.
    """
    # The harness reads TESTBED_SLURM when it is imported, so this runs in a new process for each version.
    from chaos.testbed.harness import Cluster

    with Cluster(nodes=1, fs="coherent") as cluster:
        settings = cluster.run("scontrol", "show", "config").stdout
        version = re.findall(r"^SLURM_VERSION += (\S+)", settings, re.MULTILINE)[0]
        cluster.run("srun", "true")
        try:
            cluster.wait_for(lambda: "COMPLETED" in cluster.run("sacct", check=False).stdout, "sacct", 60)
        except TimeoutError:
            return version, False
        return version, True


def run_module(log: Path, *arguments: str) -> int:
    click.echo(f"Running {arguments[0]}; its output goes to {log}", err=True)
    command = [sys.executable, "-m", *arguments]
    with log.open("w") as output:
        return subprocess.run(command, cwd=CHECKOUT, stdout=output, stderr=subprocess.STDOUT).returncode


def read_tests(report: Path) -> Tests:
    tests = Tests([], [], [])
    for case in ElementTree.parse(report).iter("testcase"):
        name = f"{case.get('classname')}::{case.get('name')}"
        if case.find("failure") is not None or case.find("error") is not None:
            tests.failed.append(name)
        elif (skipped := case.find("skipped")) is not None:
            tests.skipped.append(f"{name}: {skipped.get('message')}")
        else:
            tests.passed.append(name)
    return tests


def run_tests(version: str, workers: int) -> tuple[list[str], bool]:
    """The numbers that passed, failed and were skipped, and whether pytest was content."""
    log, report = LOGS / f"{version}-tests.log", LOGS / f"{version}-tests.xml"
    report.unlink(missing_ok=True)
    options = ("-v", "-m", "testbed", "-n", str(workers), "--dist", "loadgroup", f"--junitxml={report}")
    code = run_module(log, "pytest", *options)
    if not report.exists():
        return [UNKNOWN] * 3, False
    tests = read_tests(report)
    for name in tests.failed:
        click.echo(f"Failed on {version}: {name}")
    for name in tests.skipped:
        click.echo(f"Skipped on {version}: {name}")
    return [str(len(names)) for names in tests], code == 0


def read_scenarios(output: str) -> list[str]:
    """The runs and the violations, which are the first and the last figure in the total of chaos's table."""
    total = re.search(r"^ *total +(\d+) .* (\d+) *$", output, re.MULTILINE)
    return list(total.groups()) if total else [UNKNOWN] * 2


def run_scenarios(version: str) -> tuple[list[str], bool]:
    log = LOGS / f"{version}-scenarios.log"
    code = run_module(log, "chaos", "scenarios")
    figures = read_scenarios(log.read_text())
    return figures, code == 0 and UNKNOWN not in figures


def run_version(version: str, workers: int) -> tuple[list[str], bool]:
    """A row of the table, and whether all went well."""
    began_s = time.monotonic()
    os.environ["TESTBED_SLURM"] = "" if version == INSTALLED else version
    try:
        with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as pool:
            found, accounting = pool.submit(probe).result()
    except Exception as error:  # The other versions still get their turn.
        click.echo(f"Slurm {version} did not start: {error}")
        return [version], False
    if not found.startswith(f"{version}."):
        click.echo(f"Slurm {version} was not tested, because the testbed runs {found} in its place.")
        return [version], False
    tests, tests_passed = run_tests(version, workers)
    scenarios, scenarios_passed = run_scenarios(version)
    minutes = f"{(time.monotonic() - began_s) / 60:.0f}"
    row = [found, "yes" if accounting else "no", *tests, *scenarios, minutes]
    return row, accounting and tests_passed and scenarios_passed


@click.command(context_settings={"help_option_names": ["-h", "--help"]})
@click.argument("versions", nargs=-1, type=click.Choice(VERSIONS))
@click.option("--workers", type=click.IntRange(1), default=6, help="How many tests run side by side.")
def main(versions: tuple[str, ...], workers: int) -> None:
    """Run the tests that use the real Slurm, and the fault scenarios, on these versions or on all.

    Exits with 1 if anything failed. It needs root on Debian 12, whose own Slurm is 22.05.
    """
    LOGS.mkdir(parents=True, exist_ok=True)
    os.environ["WALKAWAY_REQUIRE_TESTBED"] = "1"
    table = Table("Slurm", "Accounting", box=box.SIMPLE_HEAD)
    for title in ("Passed", "Failed", "Skipped", "Scenarios", "Violations", "Minutes"):
        table.add_column(title, justify="right")
    failed = []
    for version in versions or VERSIONS:
        row, went_well = run_version(version, workers)
        table.add_row(*row)
        if not went_well:
            failed.append(version)
    Console(markup=False, highlight=False, width=100).print(table)
    if failed:
        sys.exit(f"Not everything passed on {', '.join(failed)}. The logs are in {LOGS}.")


if __name__ == "__main__":
    main()

"""Runs scenarios side by side, each on a cluster of its own."""

import contextlib
import multiprocessing
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path
from typing import NamedTuple

import psutil

from chaos.checker import Violation
from chaos.outcome import Outcome, audit, keep, tracebacks
from chaos.scenarios import nodes, slurm
from chaos.scenarios.scene import FAULT, Bed, Broken, Scene
from chaos.testbed.harness import Cluster


class Scenario(NamedTuple):
    fault: str
    play: Callable[[Scene], None]
    bed: Bed | None  # None: on this machine, with no Slurm.


# Signals depend on how Slurm tracks processes, and takeovers on the filesystem. Each meets both of both.
BEDS = (Bed(cgroups=True, fs="nfs"), Bed(cgroups=False, fs="coherent"))
# The longest come first.
_ON_SLURM = {
    "stop-controller": (f"controller down for {slurm.OUTAGE_S} s", slurm.stop_controller),
    "freeze-until-sealed": ("holder's mount frozen until it is sealed", nodes.freeze_until_sealed),
    "walltime-while-stalled": ("walltime, with the holder stalled", nodes.walltime_while_stalled),
    "walltime": ("walltime while holding the lease", nodes.walltime),
    "power-off": ("holder's node powered off", nodes.power_off),
    "pause-controller": ("controller paused during sbatch", slurm.pause_controller_in_sbatch),
    "scancel-me": ("scancel --me", slurm.scancel_me),
    "freeze": ("holder's mount frozen past the lease", nodes.freeze_past_the_lease),
    "kill-every-runner": ("every runner killed at once", nodes.kill_every_runner),
    "trap-term": ("a job traps TERM and exits 0", slurm.job_traps_term),
}
SCENARIOS = {f"{name}/{bed}": Scenario(*rest, bed) for name, rest in _ON_SLURM.items() for bed in BEDS}
SCENARIOS["orphans/local"] = Scenario("runner and submitter killed, jobs orphaned", nodes.orphans, None)
USUAL = tuple(SCENARIOS)
# These need a kernel with NFS, so they run only when they are named.
SCENARIOS |= {
    f"{name}/{bed}": Scenario(*_ON_SLURM[name], bed)
    for name in ("freeze-until-sealed", "freeze")
    for bed in (Bed(cgroups=True, fs="nfs3"), Bed(cgroups=True, fs="nfs4"))
}
QUICK = ("freeze/cgroups-nfs", "trap-term/linuxproc-coherent", "orphans/local")


def run_scenario(name: str) -> Outcome:
    scenario, began_s = SCENARIOS[name], time.monotonic()
    outcome = Outcome("scenarios", scenario.fault, name, f"python -m chaos scenarios --scenario {name}")
    with contextlib.ExitStack() as stack:
        side = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="walkaway-scenario-"))).resolve()
        cluster = None
        if bed := scenario.bed:
            cluster = Cluster(nodes=3, cpus=2, cgroups=bed.cgroups, fs=bed.fs, accounting=False)
            stack.enter_context(cluster)
        scene = Scene(side, cluster)
        stack.callback(_end_processes, scene, cluster is None)
        try:
            scenario.play(scene)
            scene.expect(scene.faults, FAULT, "the scenario saw no fault")
        except Broken as broken:
            outcome.violations.append(broken.args[0])
        except Exception as error:  # The other scenarios go on, and this one's folder is kept.
            outcome.violations.append(Violation(FAULT, f"the scenario could not be played: {error!r}"))
        else:
            outcome.violations += tracebacks((side / "terminal").read_text(errors="replace"), "the terminal")
            outcome.violations += audit(scene.output, scene.records)
        outcome.injected, outcome.seconds = scene.faults, time.monotonic() - began_s
        outcome.note = f"{name.partition('/')[2]}, {outcome.seconds:.0f} s"
        if outcome.violations:
            outcome.kept = keep(side, scene.folder)
    return outcome


def run_scenarios(
    names: Sequence[str], clusters: int, progress: Callable[[Outcome, int, int], None] = lambda *_: None
) -> list[Outcome]:
    outcomes: list[Outcome] = []
    pool = ProcessPoolExecutor(clusters, mp_context=multiprocessing.get_context("spawn"))
    try:
        for future in as_completed([pool.submit(run_scenario, name) for name in names]):
            outcomes.append(future.result())
            progress(outcomes[-1], len(outcomes), len(names))
    finally:
        pool.shutdown(cancel_futures=True)
    return outcomes


def _end_processes(scene: Scene, is_local: bool) -> None:
    """A cluster takes its own along. A failed local run can leave a runner; orphans end with their gate."""
    for command in scene.commands:
        command.kill()
        command.wait()
    for joined in scene.events("Joined") if is_local else ():
        with contextlib.suppress(psutil.Error):
            runner = psutil.Process(joined["process"]["pid"])
            if str(scene.output) in " ".join(runner.cmdline()):
                for process in [runner, *runner.children(recursive=True)]:
                    process.kill()

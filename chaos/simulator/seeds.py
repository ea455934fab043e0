"""Runs one seed, or many."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from random import Random
from unittest.mock import patch

from chaos.checker import Violation
from chaos.simulator.damage import Damage
from chaos.simulator.faults import WHOLE_STALL_S, Storm
from chaos.simulator.mutants import mutated
from chaos.simulator.story import tell_story
from chaos.simulator.user import User
from chaos.simulator.workloads import Workload
from chaos.simulator.world import World
from walkaway.workflow.update import matching

STEPS_MAX = 150_000
ALLOCATIONS_MAX = 150
STALL_ONLY_EVERY = 25
CALLS_EVERY = 7
DAMAGE_EVERY = 6


@dataclass
class Tally:
    seeds: int = 0
    simulated_s: float = 0.0
    faults: Counter[str] = field(default_factory=Counter)  # Injected, by kind.
    halts: Counter[str] = field(default_factory=Counter)  # Pauses and stalls that the promises allow.
    failures: dict[int, Violation] = field(default_factory=dict)  # Each failing seed's first violation.
    story: str = ""

    @property
    def violations(self) -> Counter[str]:
        """By promise."""
        return Counter(violation.promise for violation in self.failures.values())

    def add(self, other: "Tally") -> None:
        self.seeds += other.seeds
        self.simulated_s += other.simulated_s
        self.faults += other.faults
        self.halts += other.halts
        self.failures |= other.failures


def run_seed(seed: int, *, story: bool = False, mutant: str | None = None) -> Tally:
    rng = Random(f"plan {seed}")
    # The simulator's sweeps are tiny, so half the seeds have `update` treat them as it treats large ones.
    as_large = patch.object(matching, "SPELLED_OUT_MAX", 0 if seed % 2 else matching.SPELLED_OUT_MAX)
    with mutated(mutant), as_large, World(seed, local=rng.random() < 0.15) as world:
        kernel = world.kernel
        kernel.steps_max = STEPS_MAX
        if seed % STALL_ONLY_EVERY == 0:
            _stall_only(world, rng)
        else:
            _storm(world, rng, calls=seed % CALLS_EVERY == 0, damage=seed % DAMAGE_EVERY == 3)
        if len(world.slurm.jobs) + len(world.local_runners) > ALLOCATIONS_MAX:
            kernel.violate("runaway", f"{len(world.oracle.books.allocations)} allocations were ordered")
        world.faults["a cached miss hides a name"] += world.fs.hidden
        world.faults["stale content is read"] += world.fs.stale
        reasons = [runner.seal["reason"] for runner in world.oracle.books.runners.values() if runner.seal]
        world.faults["walltime"] += reasons.count("walltime")
        failures = {seed: kernel.violations[0]} if kernel.violations else {}
        told = tell_story(kernel) if story else ""
        return Tally(1, kernel.now, +world.faults, world.oracle.halts, failures, told)


def run_seeds(
    seeds: Iterable[int],
    *,
    processes: int = 1,
    mutant: str | None = None,
    progress: Callable[[Tally], None] = lambda tally: None,
) -> Tally:
    total, run = Tally(), partial(run_seed, mutant=mutant)

    def gather(tallies: Iterable[Tally]) -> Tally:
        for tally in tallies:
            total.add(tally)
            progress(total)
        return total

    if processes == 1:
        return gather(map(run, seeds))
    from multiprocessing import get_context

    with get_context("spawn").Pool(processes) as pool:
        return gather(pool.imap(run, seeds, chunksize=10))


def _storm(world: World, rng: Random, *, calls: bool, damage: bool) -> None:
    user, workload = User(world), Workload(rng, local=world.local, calls=calls)
    if workload.setup_fails:
        world.oracle.true_causes.add("setup_failed")
    storm = Storm(world, user, workload, rng)
    storm.begin()
    user.submit(workload.spec)
    if not damage:
        world.run_for(storm.until_s)
        user.see_to_the_end()
        return
    end_s, harm = storm.until_s, Damage(world, rng)
    world.run_for(rng.uniform(5, 30))
    while (
        not world.kernel.violations
        and world.kernel.now < 1.5 * end_s
        and rng.random() < (0.7 if _jobs_run(world) else 0.97)
    ):
        world.run_for(5)
    if world.oracle.books.total and not world.kernel.violations:
        storm.until_s = 0.0  # The user gives no more commands.
        harm.strike()
        world.run_for(rng.choice((0.0, 5.0, 100.0)))
        storm.end()
        harm.recover()


def _jobs_run(world: World) -> bool:
    return any(runner.running for runner in world.oracle.books.runners.values())


def _stall_only(world: World, rng: Random) -> None:
    """With the default lease, a 15-minute stall of the whole filesystem must kill no job."""
    user, workload = User(world), Workload(rng, local=world.local, gentle=True)
    user.submit(workload.spec)
    world.run_for(rng.uniform(0, 120))
    world.faults["the filesystem stalls for 15 minutes"] += 1
    world.kernel.tell("FAULT", "the filesystem stalls for 15 minutes")
    world.fs.stalled_until_s = world.oracle.calm_since_s = world.kernel.now + WHOLE_STALL_S
    user.see_to_the_end()
    for run in world.runs:
        if (run.signalled or run.exit_code or run.attempt > 1) and not world.kernel.violations:
            world.kernel.violate("P3", f"a stall of the filesystem cost job {run.job} an attempt")

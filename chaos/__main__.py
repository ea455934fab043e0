"""python -m chaos [simulator|sweep|scenarios|damage ...]: injects faults, and prints one table of them."""

import fnmatch
import os
import signal
import sys
import time
from collections import Counter
from collections.abc import Sequence

import click
from rich import box
from rich.console import Console
from rich.table import Table

from chaos.damage import run_damage
from chaos.outcome import Outcome
from chaos.scenarios.run import QUICK, SCENARIOS, USUAL, run_scenarios
from chaos.sweep import run as sweep
from chaos.sweep.points import Point
from chaos.sweep.stage import set_stage
from chaos.testbed.harness import unavailable
from chaos.testbed.own_home import use_temporary_home

PARTS = ("simulator", "sweep", "scenarios", "damage")
QUICK_DAMAGE_EVERY = 10
SEEDS, QUICK_SEEDS, QUICK_POINTS = 10_000, 200, 12
CLUSTERS = 5
PROGRESS_GAP_S = 15.0
STORIES_MAX = 40


class Progress:
    """A line now and then, and each failure at once."""

    def __init__(self, part: str) -> None:
        self._part, self._failed = part, 0
        self.outcomes: list[Outcome] = []  # For the table of a run that is interrupted.
        self._began_s = self._shown_s = time.monotonic()

    def __call__(self, outcome: Outcome, done: int, total: int) -> None:
        self.outcomes.append(outcome)
        if outcome.violations:
            self._failed += 1
            click.echo(outcome.story(), err=True)
        self.show(done, total, self._failed)

    def show(self, done: int, total: int, failed: int) -> None:
        now_s = time.monotonic()
        if now_s - self._shown_s > PROGRESS_GAP_S or done == total:
            self._shown_s = now_s
            line = f"{self._part}: {done:,} of {total:,}, {failed} failed, {now_s - self._began_s:.0f} s"
            click.echo(line, err=True)


def simulate(progress: Progress, seeds: int) -> list[Outcome]:
    from chaos.simulator.seeds import Tally, run_seeds

    processes = len(os.sched_getaffinity(0))
    shown: set[int] = set()

    def show(tally: Tally) -> None:
        for seed in sorted(tally.failures.keys() - shown):
            shown.add(seed)
            click.echo(f"Seed {seed} failed: {tally.failures[seed].detail}", err=True)
        progress.show(tally.seeds, seeds, len(shown))

    tally = run_seeds(range(1, seeds + 1), processes=processes, progress=show)
    # A seed mixes faults, so a violation belongs to no one of them.
    outcomes = [
        Outcome("simulator", fault, fault, "", count, runs=0) for fault, count in tally.faults.items()
    ]
    mixed = "all of these, mixed by seed"
    outcomes.append(Outcome("simulator", mixed, mixed, "", None, runs=tally.seeds - len(tally.failures)))
    for seed, violation in tally.failures.items():
        rerun = f"python -m chaos.simulator --seed {seed} --story"
        outcomes.append(Outcome("simulator", mixed, f"seed {seed}", rerun, None, [violation]))
    return outcomes


def run_sweep(
    progress: Progress,
    backends: Sequence[str],
    patterns: Sequence[str],
    signals: Sequence[str],
    exhaustive: bool,
    quick_seed: int | None,
    at_once: int,
) -> list[Outcome]:
    with set_stage(slurm="slurm" in backends) as stage:
        if patterns and not any("*" in pattern for pattern in patterns):
            points, outcomes = [Point.parse(pattern) for pattern in patterns], []
        else:
            points, outcomes = sweep.list_points(stage, backends, repeats=1 + exhaustive)
            points = [p for p in points if any(fnmatch.fnmatchcase(str(p), each) for each in patterns or "*")]
            if not points:
                raise click.UsageError("No crash point matches. `python -m chaos sweep --list` prints them.")
        if quick_seed is None:
            every = sweep.every_strike(points, exhaustive=exhaustive or bool(patterns))
            strikes = [strike for strike in every if strike[1] in signals]
        else:
            strikes = sweep.sample(points, quick_seed, QUICK_POINTS)
        struck = sweep.strike_all(stage, strikes, progress, at_once=at_once)
    is_whole = not patterns and quick_seed is None and len(signals) == len(sweep.SIGNALS)
    return [*outcomes, *struck.values(), *(sweep.check_coverage(struck) if is_whole else ())]


def print_table(outcomes: Sequence[Outcome]) -> None:
    table = Table("Part", "Fault", box=box.SIMPLE_HEAD)
    for title in ("Runs", "Injected", "Not reached", "Violations"):
        table.add_column(title, justify="right")
    table.add_column("Notes")
    groups: dict[tuple[str, str], list[Outcome]] = {}
    for outcome in sorted(outcomes, key=_place):
        groups.setdefault((outcome.part, outcome.fault), []).append(outcome)
    for number, ((part, fault), group) in enumerate(groups.items(), start=1):
        notes = Counter(each.note for each in group if each.note).most_common()
        words = "\n".join(f"{count} {note}" if count > 1 else note for note, count in notes)
        table.add_row(part, fault, *_figures(group), words, end_section=number == len(groups))
    table.add_row("total", "", *_figures(outcomes))
    Console(markup=False, highlight=False, width=None if sys.stdout.isatty() else 170).print(table)


def _place(outcome: Outcome) -> tuple[int, str, bool, str]:
    return PARTS.index(outcome.part.partition(",")[0]), outcome.part, outcome.injected is None, outcome.fault


def _figures(outcomes: Sequence[Outcome]) -> list[str]:
    runs = sum(each.runs for each in outcomes)
    injected = sum(each.injected or 0 for each in outcomes)
    missed = sum(each.injected == 0 for each in outcomes)
    violations = sum(len(each.violations) for each in outcomes)
    counts = [f"{count:,}" if count else "" for count in (runs, injected, missed)]
    return [*counts, f"{violations:,}" if runs or violations else ""]


def _check_points(context: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> tuple[str, ...]:
    try:
        for text in texts:
            if "*" not in text:
                Point.parse(text)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None
    return texts


@click.command(context_settings={"help_option_names": ["-h", "--help"]})
@click.argument("parts", nargs=-1, type=click.Choice(PARTS))
@click.option("--quick", is_flag=True, help="A seeded few minutes of each part.")
@click.option("--seeds", type=click.IntRange(1), help=f"Simulator: how many.  [default: {SEEDS}]")
@click.option("--quick-seed", type=int, default=1, help="Sweep: picks the points of --quick.")
@click.option("--local", is_flag=True, help="Only what needs no root and no testbed.")
@click.option("--list", "lists", is_flag=True, help="Print the crash points or scenarios, and run none.")
@click.option("--point", "points", multiple=True, callback=_check_points, help="Sweep: this point, or glob.")
@click.option(
    "--signal", "signals", multiple=True, type=click.Choice(sweep.SIGNALS), help="Sweep: only this."
)
@click.option("--exhaustive", is_flag=True, help="Sweep: more occurrences, each with both signals.")
@click.option("--scenario", "scenarios", multiple=True, help="Scenarios: this one, or a glob.")
@click.option("--at-once", type=click.IntRange(1), help="The most workflows or clusters side by side.")
def main(
    parts: tuple[str, ...],
    quick: bool,
    seeds: int | None,
    quick_seed: int,
    local: bool,
    lists: bool,
    points: tuple[str, ...],
    signals: tuple[str, ...],
    exhaustive: bool,
    scenarios: tuple[str, ...],
    at_once: int | None,
) -> None:
    """Inject faults and check the promises, by default in all four parts. Exits with 1 on any violation."""
    parts = parts or PARTS
    backends = [each for each in ("slurm", "local")[local:] if _may_match(each, points)]
    wanted = scenarios or (QUICK if quick else USUAL)
    names = [name for name in SCENARIOS if any(fnmatch.fnmatchcase(name, each) for each in wanted)]
    names = [name for name in names if not (local and SCENARIOS[name].bed)]
    if "scenarios" in parts and not names:
        raise click.UsageError("No scenario matches. `python -m chaos scenarios --list` prints them.")
    _require_testbeds("sweep" in parts and "slurm" in backends, names * ("scenarios" in parts and not lists))
    if lists:
        _list(names * ("scenarios" in parts), backends * ("sweep" in parts), exhaustive)
        return
    runs = {
        "simulator": lambda progress: simulate(progress, seeds or (QUICK_SEEDS if quick else SEEDS)),
        "sweep": lambda progress: run_sweep(
            progress,
            backends,
            points,
            signals or sweep.SIGNALS,
            exhaustive,
            quick_seed if quick else None,
            at_once or sweep.TRIALS_MAX,
        ),
        "scenarios": lambda progress: run_scenarios(names, at_once or CLUSTERS, progress),
        "damage": lambda progress: run_damage(progress, QUICK_DAMAGE_EVERY if quick else 1),
    }
    outcomes, times = [], []
    for part in (part for part in PARTS if part in parts):
        began_s, progress = time.monotonic(), Progress(part)
        try:
            outcomes += runs[part](progress)
        except KeyboardInterrupt:
            conclude(outcomes + progress.outcomes, f"INTERRUPTED in {part}, so this is only a part")
            sys.exit(130)
        times.append(f"{part} {time.monotonic() - began_s:.0f} s")
    sys.exit(conclude(outcomes, ", ".join(times)))


def conclude(outcomes: Sequence[Outcome], times: str) -> int:
    failed = [each for each in outcomes if each.violations]
    for outcome in sorted((each for each in outcomes if each.injected == 0), key=lambda each: each.name):
        click.echo(f"Not reached: {outcome.name}")
    for outcome in failed[:STORIES_MAX]:
        click.echo(outcome.story())
    print_table(outcomes)
    click.echo(f"{f'{len(failed):,} failed' if failed else 'No violation'}. Time: {times}.")
    return int(bool(failed))


def _may_match(backend: str, patterns: Sequence[str]) -> bool:
    return not patterns or any(each.startswith(("*", backend)) for each in patterns)


def _require_testbeds(for_sweep: bool, names: Sequence[str]) -> None:
    beds = {bed for name in names if (bed := SCENARIOS[name].bed)}
    reasons = [unavailable(fs=bed.fs, cgroups=bed.cgroups) for bed in beds] + [for_sweep and unavailable()]
    if reason := next(filter(None, reasons), None):
        raise click.UsageError(f"This cannot run here: {reason}. --local runs the rest.")


def _list(names: Sequence[str], backends: Sequence[str], exhaustive: bool) -> None:
    for name in names:
        click.echo(name)
    if backends:
        with set_stage(slurm="slurm" in backends) as stage:
            points, outcomes = sweep.list_points(stage, backends, repeats=1 + exhaustive)
        click.echo("\n".join(sorted(map(str, points))))
        if failed := [each.story() for each in outcomes if each.violations]:
            sys.exit("\n".join(failed))


if __name__ == "__main__":
    use_temporary_home()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Stopped processes must not be left behind.
    main()

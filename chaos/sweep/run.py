"""Lists the crash points, then runs a trial for each, as many side by side as the processors can bear."""

import time
import zlib
from collections import Counter, deque
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from random import Random

import psutil

from chaos.checker import Violation
from chaos.outcome import Outcome
from chaos.sweep.points import MOMENTS, Point, choose, missing_moments, points_of
from chaos.sweep.stage import Stage
from chaos.sweep.trial import AFTER_PACK, Trial

SIGNALS = ("KILL", "STOP")
COURSES = ("calm", "loss")
TRIALS_MIN, TRIALS_MAX = 4, 48  # At once. Most of them only wait.
BUSY_PERCENT = 92
START_GAP_S = 0.3
TRIES = 2  # Which calls a run makes depends on its timing, so one that misses its point gets another go.
MOMENT_TRIES = 5

Strike = tuple[Point, str]  # With the signal's name.
Progress = Callable[[Outcome, int, int], None]  # With how many are done, and of how many.


def list_points(stage: Stage, backends: Sequence[str], repeats: int = 1) -> tuple[list[Point], list[Outcome]]:
    """From runs with no fault but the course's own, which are audited like any other."""
    points: list[Point] = []
    outcomes: list[Outcome] = []
    lacking = list(backends)
    for _ in range(MOMENT_TRIES):
        trials = [Trial(stage, backend, course) for backend in lacking for course in COURSES]
        with ThreadPoolExecutor(len(trials)) as pool:
            try:
                listed = list(zip(trials, pool.map(Trial.run, trials), strict=True))
            except BaseException:
                stage.stopping.set()
                raise
        for trial, outcome in listed:
            outcome.note = f"{trial.course}: {sum(row['when'] == 'before' for row in trial.trace)} calls"
            outcomes.append(outcome)
        for backend in list(lacking):
            own = [trial for trial in trials if trial.backend == backend]
            found = choose([points_of(trial.trace, backend, trial.course) for trial in own], repeats)
            points = [point for point in points if point.backend != backend] + found
            if not missing_moments(found):
                lacking.remove(backend)
        if not lacking or any(outcome.violations for outcome in outcomes):
            break
    for backend in lacking:
        missing = missing_moments(point for point in points if point.backend == backend)
        outcomes.append(_coverage(backend, [f"no point is listed for {moment}" for moment in missing]))
    return points, outcomes


def sample(points: Sequence[Point], seed: int, count: int) -> list[Strike]:
    """For the quick part: different moments, with the signals in turn."""
    rng, strikes = Random(seed), []
    for index, moment in enumerate(rng.sample(list(MOMENTS), count)):
        backend = rng.choice(sorted({point.backend for point in points}))
        matching = [point for point in points if point.backend == backend and MOMENTS[moment](point)]
        if matching:
            first = min(matching, key=lambda point: (point.occurrence, point.course, str(point)))
            strikes.append((first, SIGNALS[index % 2]))
    return strikes


def every_strike(points: Sequence[Point], *, exhaustive: bool) -> list[Strike]:
    """Every call gets both signals, and is struck on each back end that makes it.

    Unless `exhaustive`, a minor call that both make is killed on one and stopped on the other. The major
    ones go first.
    """
    backends = Counter(point[2:] for point in points)
    strikes = []
    for point in sorted(points):
        if exhaustive or backends[point[2:]] == 1 or _is_major(point):
            strikes += [(point, name) for name in SIGNALS]
        else:
            turn = zlib.crc32(repr(point[2:]).encode()) + (point.backend == "local")
            strikes.append((point, SIGNALS[turn % 2]))
    Random(0).shuffle(strikes)  # So that trials that wait run beside trials that work.
    return sorted(strikes, key=lambda strike: not _is_major(strike[0]))


def _is_major(point: Point) -> bool:
    return (point.is_commit and point.when == "before") or point.call == "start" or _is_moment(point)


def _is_moment(point: Point) -> bool:
    return any(matches(point) for matches in MOMENTS.values())


def strike_all(
    stage: Stage,
    strikes: Sequence[Strike],
    progress: Progress = lambda *_: None,
    *,
    at_once: int = TRIALS_MAX,
) -> dict[Strike, Outcome]:
    waiting = deque((strike, 1) for strike in strikes)
    running: dict[Future[Outcome], tuple[Strike, int]] = {}
    outcomes: dict[Strike, Outcome] = {}
    with ThreadPoolExecutor(at_once) as pool:
        try:
            while waiting or running:
                has_room = psutil.cpu_percent() < BUSY_PERCENT or len(running) < TRIALS_MIN
                if waiting and has_room and len(running) < at_once:
                    (point, name), _ = entry = waiting.popleft()
                    running[pool.submit(Trial(stage, point.backend, point.course, point, name).run)] = entry
                time.sleep(START_GAP_S)
                for future in wait(running, 0, FIRST_COMPLETED).done:
                    (strike, tries), outcome = running.pop(future), future.result()
                    tries_max = MOMENT_TRIES if _is_moment(strike[0]) else TRIES
                    if outcome.injected or outcome.violations or tries >= tries_max:
                        outcomes[strike] = outcome
                        progress(outcome, len(outcomes), len(strikes))
                    else:
                        waiting.appendleft((strike, tries + 1))
        except BaseException:
            stage.stopping.set()
            raise
    return outcomes


def check_coverage(outcomes: dict[Strike, Outcome]) -> list[Outcome]:
    """Each moment must have been struck, and each kind of stalled process must have woken after a pack."""
    found = []
    for backend in sorted({point.backend for point, _ in outcomes}):
        struck = {key: each for key, each in outcomes.items() if key[0].backend == backend and each.injected}
        gaps = [
            f"SIG{name} never struck {moment}"
            for name in SIGNALS
            for moment in missing_moments(point for point, used in struck if used == name)
        ]
        late = [point for (point, _), each in struck.items() if each.note == AFTER_PACK]
        gaps += [
            f"no stalled {who} woke after a pack"
            for who, matches in _SLEEPERS.items()
            if not any(map(matches, late))
        ]
        found += [_coverage(backend, gaps)] if gaps else []
    return found


_SLEEPERS: dict[str, Callable[[Point], bool]] = {
    "writer of the control stream": lambda p: (
        (p.when, p.call, p.kind) == ("before", "link", "control-commit")
    ),
    "writer of a runner's stream": lambda p: p.is_commit and (p.role, p.when) == ("runner", "before"),
    "sealer": lambda p: p.role != "runner" and (p.detail, p.kind) in _SEALING,
    "packer": lambda p: p.detail in ("write_pack", "Stream.replace_with_tombstones"),
    "reader": lambda p: p.call == "open" and p.kind.endswith("-commit"),
}
_SEALING = (("Sealed", "runner-commit"), ("Stream.append", "runner-temporary"))


def _coverage(backend: str, gaps: list[str]) -> Outcome:
    violations = [Violation("coverage", gap) for gap in gaps]
    return Outcome(
        f"sweep, {backend}", "coverage", "coverage", "python -m chaos sweep", None, violations, runs=0
    )

"""How fast results come in, and how long the rest will take at that pace."""

from walkaway.eventstore.fold.state import RunnerState, State
from walkaway.eventstore.format.layout import CONTROL
from walkaway.reports.workflow_view import WorkflowView
from walkaway.submitter.planning.placement.estimates import typical_s

WINDOW_S = 60.0
WINDOW_MIN_S = 2.0
RESULTS_MIN = 10  # The window grows until it holds this many.
LONG_JOB_S = 30.0  # Longer jobs end in waves, so what runs now says more than what has just ended.


def forecast(view: WorkflowView, now: float) -> tuple[float | None, float | None]:
    """Jobs a second, and seconds left if the present nodes stay. Each is None while nothing tells."""
    state = view.state
    running = _running_jobs(state, now)
    known = [(each_s, left_s) for each_s, left_s in running if each_s]
    if known and len(known) == len(running) and sum(each_s for each_s, _ in known) >= LONG_JOB_S * len(known):
        rate: float | None = sum(1 / each_s for each_s, _ in known)
    else:
        rate = _observed_rate(view, now)
    if not rate or not any(runner.held for runner in state.open_runners()):
        return rate, None
    done_already = sum(1 - left_s / each_s for each_s, left_s in known)
    longest_s = max((left_s for _, left_s in known), default=0.0)
    if not longest_s and state.unfinished == len(running):
        return rate, None  # Only stragglers are left, and they have outrun all that is known of them.
    return rate, max((state.unfinished - done_already) / rate, longest_s)


def runner_left_s(view: WorkflowView, runner: RunnerState, now: float) -> float | None:
    """Until it stops its jobs for the walltime. Its own last commit is right even with no submitter alive."""
    if runner.drains_time is None:
        return None
    last = next((each for each in reversed(view.history.unpacked) if each.stream == runner.id), None)
    if last is not None and last.header.left_s is not None:
        return max(last.header.time + last.header.left_s - now, 0.0)
    return max(runner.drains_time - now, 0.0)


def _running_jobs(state: State, now: float) -> list[tuple[float | None, float]]:
    """How long each should take, and how much of that is left."""
    typical = [typical_s(state, needs) for needs in state.needs]
    return [
        (each_s := typical[runner.held[job]], max((each_s or 0.0) - max(now - started_time, 0.0), 0.0))
        for runner in state.open_runners()
        for job, started_time in runner.running.items()
    ]


def _observed_rate(view: WorkflowView, now: float) -> float | None:
    """Every control commit notes the count of results so far."""
    state = view.state
    marks = [(state.created_time, 0)]
    working = view.history.packed is not None  # The first wait in the queue is no part of the pace.
    for commit in view.history.unpacked:
        header = commit.header
        if commit.stream == CONTROL and header.note is not None and header.epoch:
            working = working or b'"type":"Assigned"' in commit.data
            if working and now - header.time >= WINDOW_MIN_S:
                marks.append((header.time, header.note.progress))
    marks = marks[1:] or marks
    wide_enough = (
        (time, progress)
        for time, progress in reversed(marks)
        if now - time >= WINDOW_S and state.progress - progress >= RESULTS_MIN
    )
    since_time, since_progress = next(wide_enough, marks[0])
    results = state.progress - since_progress
    return results / (now - since_time) if results > 0 and now > since_time else None

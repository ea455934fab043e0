"""Holds history against what the jobs really did."""

from collections import defaultdict
from collections.abc import Sequence

from chaos.checker.books import Assignment, Books, Job, Runner, load_of
from chaos.checker.commits import ids
from chaos.checker.runs import MARK, Run

_Matches = list[tuple[Run, Assignment]]


def check_runs(books: Books, runs: Sequence[Run], *, all_recorded: bool = False) -> None:
    """Unless `all_recorded`, a record is expected only of jobs made with `recorded_command`."""
    by_name: dict[str, list[Run]] = defaultdict(list)
    for run in sorted(runs, key=lambda run: run.started):
        by_name[run.job].append(run)
    recorded = {job.id: job for job in books.jobs.values() if all_recorded or MARK in job.command}
    for name in sorted(by_name.keys() - {job.name for job in books.jobs.values()}):
        books.flag("P3", f"job {name} ran, and history does not have it")
    first_success = {
        job.id: min(
            (run.ended for run in by_name[job.name] if run.ended is not None and run.exit_code == 0),
            default=float("inf"),
        )
        for job in recorded.values()
    }
    everything: _Matches = []
    for job in recorded.values():
        matches = _match(books, job, by_name[job.name])
        everything += matches
        _check_job(books, job, matches)
        if matches:
            run, held = matches[0]
            needed = {each for gate in held.gates if not gate.any_outcome for each in ids(gate.spans)}
            for blocker in sorted(needed - books.ever_removed):
                if first_success.get(blocker, -float("inf")) > run.started:
                    books.flag("order", f"job {job.name} ran before {books.jobs[blocker].name} had succeeded")
    _check_load(books, everything)


def _match(books: Books, job: Job, runs: list[Run]) -> _Matches:
    """An attempt's number comes again if its start was never committed, so there can be a choice."""
    free, matches = [each for each in job.assignments if each.outcome != "returned"], []
    for run in reversed(runs):
        fitting = [e for e in free if e.attempt == run.attempt and run.runner in (None, e.runner.id)]
        if len(fitting) > 1:
            fitting = [e for e in fitting if e.runner.joined["process"]["host"] == run.host] or fitting
        if fitting:
            free = [each for each in free if each is not fitting[-1]]
            matches.append((run, fitting[-1]))
        else:
            books.flag("P3", f"job {job.name} ran as attempt {run.attempt} on {run.host}, unassigned")
    return matches[::-1]


def _check_job(books: Books, job: Job, matches: _Matches) -> None:
    if not job.rerun and len(matches) > 1 + job.resubmits:
        books.flag("P3", f"job {job.name} has rerun = false, and ran {len(matches)} times")
    for held in job.assignments:
        run = next((run for run, each in matches if each is held), None)
        if held.outcome == "succeeded" and (run is None or run.exit_code != 0 or run.signalled):
            books.flag("P3", f"attempt {held.attempt} of {job.name} counts as a success, and was not: {run}")
    for index, (run, held) in enumerate(matches):
        for later, other in matches[index + 1 :]:
            overlap = run.ended is not None and later.started < run.ended
            if overlap and not _is_void(run, held) and not _is_void(later, other):
                books.flag("P4", f"job {job.name} ran twice at once: {run} and {later}")


def _is_void(run: Run, held: Assignment) -> bool:
    """P4's exception: its node was cut off, so that nothing could prove it dead."""
    seal = held.runner.seal
    if seal is None or seal["by_runner"]:
        return False
    if seal["reason"] == "silent":
        return True
    return seal.get("detail") == "NODE_FAIL" if run.cut_off is None else run.cut_off


def _check_load(books: Books, matches: _Matches) -> None:
    """Sweep over the runs that are known to have ended."""
    edges = [
        (time, sign, held)
        for run, held in matches
        if run.ended is not None and run.ended > run.started and not (_is_void(run, held) or run.cut_off)
        for time, sign in ((run.started, 1), (run.ended, -1))
    ]
    loads: dict[str, list[int]] = {}
    busy: dict[str, Runner] = {}
    for _, sign, held in sorted(edges, key=lambda edge: edge[:2]):
        runner = held.runner
        load = loads.get(runner.id, [0, 0, 0])
        load = loads[runner.id] = [a + sign * b for a, b in zip(load, load_of(held.needs), strict=True)]
        if any(used > room for used, room in zip(load, runner.room, strict=True)):
            books.flag("capacity", f"runner {runner.id} really used {load} of {runner.room}")
            return
        if not load[0]:
            busy.pop(runner.id, None)
        elif runner.allocation is not None and not books.local:
            busy[runner.id] = runner
        if len(busy) > books.most_nodes:
            books.flag("P6", f"jobs really ran on {len(busy)} nodes at once; max_nodes is {books.most_nodes}")
            return

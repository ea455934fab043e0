"""Time a real submitter as it applies requests for one job each. Prints CPU seconds by request, as JSON.

The arguments are an empty folder, the shape ("plain" or "linked") and the number of jobs. The queue, the
clock and one runner are scripted.
"""

import gc
import json
import statistics
import sys
import time
from collections import defaultdict
from types import SimpleNamespace
from typing import Any

from benchmarks.bench import require
from tests.desk import Desk, UncheckedDesk
from walkaway.eventstore.format import events as ev
from walkaway.submitter.from_command import append_request
from walkaway.workflow.read.from_dict import workflow_from_table

STAGES = "abcd"
SLOTS = 10_000


def flow(shape: str, count: int, edits: int) -> SimpleNamespace:
    """A linked one lists a fifth of its jobs, as chains of four, and has the rest in two sweeps."""
    jobs: list[dict[str, Any]] = []
    if shape == "plain":
        jobs += [{"name": f"b{n}", "command": f"true {n}"} for n in range(count)]
    else:
        for before, stage in zip(" " + STAGES, STAGES, strict=False):
            for n in range(count // 5 // len(STAGES)):
                after = [] if before == " " else [f"{before}{n}"]
                jobs.append({"name": f"{stage}{n}", "command": f"true {n}", "after": after})
        sweep = {"i": f"1..{2 * count // 5}"}
        jobs.append({"name": "x-{i}", "command": "true {i}", "sweep": sweep})
        jobs.append({"name": "y-{i}", "command": "true {i}", "sweep": sweep, "after": ["x-{i}"]})
    next(job for job in jobs if job["name"] == f"b{count // 25}")["command"] += " edited" * edits
    spec = workflow_from_table({"jobs": jobs}, "flow")
    return SimpleNamespace(spec=lambda: spec)


def applying_s(desk: Desk, request: ev.AnyRequest) -> float:
    """The whole round that reads the request, applies it and commits the answer."""
    append_request(desk.store, desk.host, request, ("updates", "shared_gates"))
    gc.collect()  # What the script has left is not the submitter's to collect.
    began_s = time.process_time()
    desk.submitter.step()
    seconds = time.process_time() - began_s
    require(desk.state.request_errors.get(request.id, "open") is None, f"{request!r:.200} was not applied")
    return seconds


def finish(desk: Desk) -> None:
    runner = None
    while not desk.state.finished:
        if runner is None and desk.pending():
            runner = desk.grant(cpus=SLOTS, left_s=300_000)
        elif runner is not None and runner.record and runner.record.held:
            runner.run(*runner.record.held, seconds=600)
        elif runner is not None and runner.alive and runner.record.dismissed:
            runner.leave("finished")
        desk.step()
        desk.events.clear()


def main(folder: str, shape: str, count: int) -> None:
    gc.set_threshold(50_000)  # As in the submitter's own process.
    desk = UncheckedDesk(folder, flow(shape, count, 0), max_nodes=1, walltime="100h")
    samples_s: dict[str, list[float]] = defaultdict(list)

    def one(kind: type[ev.CancelRequested | ev.ResubmitRequested], name: str) -> ev.AnyRequest:
        job = int(name[1:]) + (STAGES.index(name[0]) * count // 20 if shape == "linked" else 0)
        return kind(desk.clock.token(), {}, ((job, job + 1),))

    names = [f"{STAGES[0] if shape == 'linked' else 'b'}{count * n // 100}" for n in range(1, 4)]
    for name in names:
        samples_s["unfinished: cancel"].append(applying_s(desk, one(ev.CancelRequested, name)))
        samples_s["unfinished: resubmit"].append(applying_s(desk, one(ev.ResubmitRequested, name)))
    samples_s["unfinished: update"].append(applying_s(desk, desk.plan_update(flow(shape, count, 1))))
    # No submitter outlives a finished workflow, so each request meets a new one.
    for name in names:
        finish(desk)
        desk.take_over()
        samples_s["finished: resubmit"].append(applying_s(desk, one(ev.ResubmitRequested, name)))
    finish(desk)
    desk.take_over()
    samples_s["finished: update"].append(applying_s(desk, desk.plan_update(flow(shape, count, 2))))
    print(json.dumps({name: statistics.median(each) for name, each in samples_s.items()}))


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]))

"""Simulates one fleet and prints its figures as JSON: python -m benchmarks.fleet RUNNERS [JOBS_EACH]"""

import sys
from collections import Counter

import msgspec

from benchmarks.bench import require
from benchmarks.busy import Span, plateau
from benchmarks.metered_world import MeteredWorld
from chaos.simulator.disk import FileSystem
from chaos.simulator.jobs import JITTER
from chaos.simulator.user import User
from walkaway.api.submission import REPORT_EXPORT
from walkaway.workflow.model.resources import Resources
from walkaway.workflow.model.settings import Exports
from walkaway.workflow.read.builder import WorkflowBuilder

SLOTS = 100
JOBS_EACH = 1000
JOB_MEAN_S = 60.0
SAMPLE_GAP_S = 2.0
DISK_CALLS = ("read", "list", "make_folder", "write_new", "link", "rename", "remove")


class Fleet(msgspec.Struct):
    runners: int
    jobs: int
    busy_percent: float
    ramp_up_s: float
    plateau_s: float
    finished_s: float
    submitter_cpu_s: float
    runner_calls_per_minute: float  # Of all runners together, on the plateau.
    submitter_calls_per_minute: float
    store_inodes: int


def simulate(runners: int, jobs_each: int = JOBS_EACH) -> Fleet:
    jobs = runners * jobs_each
    flow = WorkflowBuilder("fleet")
    flow.group("default", walltime="4h", max_nodes=runners)
    flow.add(f"work seconds={JOB_MEAN_S / (1 - JITTER / 2):.2f}", name="job-{i}", sweep={"i": f"1..{jobs}"})
    calls: list[tuple[float, Counter[str]]] = []
    with MeteredWorld(runners, Resources(SLOTS, 256 << 30)) as world:

        def sample() -> None:
            by_role: Counter[str] = Counter()
            for process in world.everyone:
                by_role[process.role] += sum(process.calls[op] for op in DISK_CALLS)
            calls.append((world.kernel.now, by_role))
            world.kernel.later(SAMPLE_GAP_S, sample)

        sample()
        User(world).submit(msgspec.structs.replace(flow.spec(), exports=Exports(report=REPORT_EXPORT)))
        world.run_until_quiet(10 * JOB_MEAN_S * jobs_each / SLOTS)
        require(not world.kernel.violations, f"the simulation broke down: {world.kernel.violations}")
        spans = [
            Span(run.runner or "", run.started, run.ended or 0) for run in world.runs if run.exit_code == 0
        ]
        done = len({run.job for run in world.runs})
        require(len(spans) == len(world.runs) == done == jobs, f"{len(spans)} of {jobs} jobs succeeded")
        busy = plateau(spans, runners, SLOTS)
        inside = [each for each in calls if busy.began_s <= each[0] <= busy.ended_s]
        made, minutes = inside[-1][1] - inside[0][1], (inside[-1][0] - inside[0][0]) / 60
        return Fleet(
            runners,
            jobs,
            busy.busy_percent,
            busy.began_s,
            busy.seconds,
            world.kernel.now,
            world.submitter_cpu_s,
            made["runner"] / minutes,
            made["submitter"] / minutes,
            count_inodes(world.fs),
        )


def count_inodes(fs: FileSystem) -> int:
    """Links to one file share its bytes and its folder. Empty files share their bytes by accident."""
    files = {(path.rpartition("/")[0], id(data) if data else path) for path, data in fs.files.items()}
    return len(files) + len(fs.folders) - 1  # Less the root of the filesystem.


if __name__ == "__main__":
    print(msgspec.json.encode(simulate(*map(int, sys.argv[1:]))).decode())

"""One attempt on this node, from its launch to its exit."""

from walkaway.runner.core.ports import Launch
from walkaway.runner.execute.log_writer import Log
from walkaway.runner.execute.pipes import Pipe
from walkaway.runner.execute.process_trees import ProcessTree
from walkaway.runner.execute.workers import Worker


class Execution:
    __slots__ = (
        "alone", "cpus", "err", "launch", "oom_kills", "out", "pipes", "sampled_rss_bytes",
        "scratch", "started_at", "tree", "worker",
    )  # fmt: skip
    tree: ProcessTree

    def __init__(self, launch: Launch, now: float, oom_kills: int) -> None:
        self.launch = launch
        self.started_at = now
        self.oom_kills = oom_kills
        self.out = Log(launch.folder, launch.job, launch.attempt, "out")
        self.err = Log(launch.folder, launch.job, launch.attempt, "err")
        self.pipes: list[Pipe] = []
        self.cpus: tuple[int, ...] = ()  # Those that it is pinned to.
        self.scratch = ""
        self.sampled_rss_bytes = 0
        self.alone = False
        self.worker: Worker | None = None  # Of a Python call.

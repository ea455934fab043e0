"""One workflow on one testbed, and the means to hold its jobs, watch its history and say what must be so."""

import json
import os
import shlex
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from chaos.checker import Run, Violation, read_runs, recorded_command
from chaos.checker.commits import Event
from chaos.outcome import own_scratch, shared_bytecode
from chaos.testbed.harness import FOREIGN_PREFIXES, Cluster, Profile, SlurmJob, wait_for

T = TypeVar("T")

LEASE_S = 4
PATIENCE_S = 180.0
POLL_S = 0.5
FAULT = "fault"  # In place of a promise: the fault did not happen, so the run proves nothing.


class Bed(NamedTuple):
    cgroups: bool
    fs: Profile

    def __str__(self) -> str:
        return f"{'cgroups' if self.cgroups else 'linuxproc'}-{self.fs}"


class Broken(Exception):
    """Its argument is the Violation."""


class Scene:
    """`side` is on this machine's own disk, so that no fault reaches the gates or the jobs' records."""

    def __init__(self, side: Path, cluster: Cluster | None) -> None:
        self.side, self._cluster = side, cluster
        self.folder = cluster.folder() if cluster else side / "work"
        self.output, self.records = self.folder / "output", side / "records"
        self.folder.mkdir(exist_ok=True)
        self.records.mkdir()
        env = {k: v for k, v in os.environ.items() if not k.startswith(FOREIGN_PREFIXES)}
        self.env = {
            **(cluster.env if cluster else env),
            **shared_bytecode(side / "cache"),
            **own_scratch(side),
        }
        self.faults = 0
        self.commands: list[subprocess.Popen[bytes]] = []
        self._commits: dict[Path, list[Event]] = {}

    @property
    def cluster(self) -> Cluster:
        assert self._cluster is not None
        return self._cluster

    # The workflow

    def job(self, name: str, body: str, count: int = 1, **keys: Any) -> dict[str, Any]:
        job = {"name": name, "command": recorded_command(self.records, body), **keys}
        return job | {"name": f"{name}-{{n}}", "sweep": {"n": f"1..{count}"}} if count > 1 else job

    def path(self, name: str) -> str:
        return shlex.quote(str(self.side / name))

    def gate(self, name: str = "gate") -> str:
        """A command that runs until `open_gate`, so that a fault finds it running on any machine."""
        return f"until [ -e {self.path('')}/{name} ] || [ ! -d {self.path('')} ]; do sleep 0.5; done"

    def open_gate(self, name: str = "gate") -> None:
        (self.side / name).touch()

    def start_submit(
        self, *jobs: dict[str, Any], nodes: int = 1, walltime: str = "20m"
    ) -> subprocess.Popen[bytes]:
        on_slurm = {"walltime": walltime, "max_nodes": nodes, "jobs_per_node": 2}
        timing = {"lease": LEASE_S, "poll": 0.5, "queue_poll": 4, "idle": 120}
        group = on_slurm if self._cluster else {"slots": 2}
        (self.folder / "workflow.json").write_text(
            json.dumps({**timing, "groups": {"default": group}, "jobs": jobs})
        )
        return self.start("submit", "workflow.json", *([] if self._cluster else ["--local", "--detach"]))

    def submit(self, *jobs: dict[str, Any], nodes: int = 1, walltime: str = "20m") -> None:
        self.expect_exit(self.start_submit(*jobs, nodes=nodes, walltime=walltime))

    def start(self, *arguments: str) -> subprocess.Popen[bytes]:
        with open(self.side / "terminal", "ab", buffering=0) as terminal:
            terminal.write(f"$ walkaway {' '.join(arguments)}\n".encode())
            command = subprocess.Popen(
                [sys.executable, "-P", "-m", "walkaway", *arguments, "-o", str(self.output)],
                cwd=self.folder,
                env={**self.env, "PWD": str(self.folder)},
                stdin=subprocess.DEVNULL,
                stdout=terminal,
                stderr=terminal,
            )
        self.commands.append(command)
        return command

    def expect_exit(self, command: subprocess.Popen[bytes], code: int = 0) -> None:
        verb = command.args[4]  # type: ignore[index]
        self.until(lambda: command.poll() is not None, f"{verb} to return")
        words = (self.side / "terminal").read_text().splitlines()[-1]
        self.expect(command.returncode == code, "P2", f"{verb} exits with {command.returncode}: {words}")

    def finish(self) -> None:
        """With no command from the user."""
        self.open_gate()
        self.until(lambda: self.events("Finished"), "the workflow to finish")
        if self._cluster:
            self.until(lambda: not self.cluster.queue(), "the queue to empty", "P6")

    # What there is to see

    def events(self, kind: str, **fields: Any) -> list[Event]:
        """Control events in order, then runners'. Each also has its `stream`."""
        events = self.output / "events"
        paths = sorted(_commit_files(events / "control", 1)) + sorted(_commit_files(events / "runners", 3))
        for path in (path for path in paths if path not in self._commits):
            lines = path.read_bytes().splitlines()[1:]
            self._commits[path] = [json.loads(line) | {"stream": path.parts[-3]} for line in lines]
        wanted = {"type": kind, **fields}.items()
        return [event for path in paths for event in self._commits[path] if wanted <= event.items()]

    def runs(self, prefix: str = "") -> list[Run]:
        return [run for run in read_runs(self.records) if run.job.startswith(prefix)]

    def holder(self) -> Event:
        """The latest LeaseAcquired."""
        return self.events("LeaseAcquired")[-1]

    def standby(self) -> SlurmJob | None:
        """The pending allocation, once it waits for the lease holder's."""
        anchor = self.holder().get("slurm_id")
        queue = self.cluster.queue()
        ids = [f"afterany:{each}(" for job in queue if job.id == anchor for each in (job.id, job.raw_id)]
        return next((job for job in queue if job.dependency.startswith(tuple(ids))), None)

    def settle(self, running: int) -> Event:
        """Waits until so many jobs run, and history and the standby know it. Returns the lease holder."""

        def is_settled() -> bool:
            if min(len(self.runs()), len(self.events("Started"))) < running:
                return False
            return not self._cluster or self.standby() is not None

        self.until(is_settled, f"{running} running jobs and a standby")
        return self.holder()

    # What must be so

    def until(self, condition: Callable[[], T | None], what: str, promise: str = "P2") -> T:
        try:
            return wait_for(condition, what, PATIENCE_S, POLL_S)
        except TimeoutError as error:
            raise Broken(Violation(promise, str(error))) from None

    def expect(self, holds: object, promise: str, complaint: str) -> None:
        if not holds:
            raise Broken(Violation(promise, complaint))

    def fault_seen(self, evidence: Callable[[], object], what: str) -> None:
        """A fault counts as injected only once its effect shows."""
        self.until(evidence, what, FAULT)
        self.faults += 1

    def expect_no_rerun(self) -> None:
        names = [run.job for run in self.runs()]
        again = sorted({name for name in names if names.count(name) > 1})
        self.expect(not again, "P3", f"the fault should have cost no attempt, and {again} ran again")


def _commit_files(folder: Path, depth: int) -> Iterator[Path]:
    """By listing each folder from the workflow's own down, which clears cached misses."""
    for parent in (folder.parents[2], folder.parents[1], folder.parent):
        if not parent.is_dir() or not os.listdir(parent):
            return
    yield from folder.glob("*/" * depth + "*.jsonl")

"""`stats collect`: samples this machine into a folder that JADE's statistics readers take."""

import contextlib
import json
import os
import signal
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import psutil

from walkaway.jade.outputs.statistics import COLLECTED_FILE, read_collected, write_parquet
from walkaway.machine.processes import host_name
from walkaway.machine.samplers import MachineSampler, ProcessSampler

_STOPS = (signal.SIGINT, signal.SIGTERM)


@dataclass(frozen=True)
class Watchlist:
    pids: Sequence[int]
    substrings: Sequence[str]
    user: str | None
    refresh: bool
    children: bool
    recurse: bool

    def find(self) -> dict[int, str]:
        """Each process with what the statistics call it."""
        found = {}
        if self.pids or self.substrings or self.user:
            for process in psutil.process_iter(["name", "cmdline", "username"]):
                if self._wants(process):
                    found[process.pid] = f"{process.info['name']}_{process.pid}"
        return found

    def _wants(self, process: psutil.Process) -> bool:
        if self.pids:
            return process.pid in self.pids
        if process.pid == os.getpid() or self.user not in (None, process.info["username"]):
            return False
        line = " ".join(process.info["cmdline"] or ())
        return not self.substrings or any(text in line for text in self.substrings)

    def process_tree(self, pid: int) -> list[int]:
        if self.children or self.recurse:
            with contextlib.suppress(psutil.Error):
                return [pid, *(child.pid for child in psutil.Process(pid).children(self.recurse))]
        return [pid]


def collect(
    output: str, stats: Sequence[str], watchlist: Watchlist, interval_s: float, duration_s: float
) -> None:
    """Samples go to a log as they come, so even SIGKILL loses none."""
    os.makedirs(f"{output}/events", exist_ok=True)
    earlier_mask = signal.pthread_sigmask(signal.SIG_BLOCK, _STOPS)
    try:
        with open(f"{output}/{COLLECTED_FILE}", "a", buffering=1) as log:
            for name, values in _samples(stats, watchlist, interval_s, time.monotonic() + duration_s):
                log.write(json.dumps([time.time(), host_name(), name, values]) + "\n")
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, earlier_mask)
    write_parquet(output, read_collected(output))


def _samples(
    stats: Sequence[str], watchlist: Watchlist, interval_s: float, end_s: float
) -> Iterator[tuple[str | None, dict[str, float]]]:
    machine, names = MachineSampler((*stats, "detail")), watchlist.find()
    samplers: dict[int, ProcessSampler] = {}
    stopped = False
    while not stopped:
        for pid in names.keys() - samplers.keys():
            samplers[pid] = ProcessSampler()
            samplers[pid].sample(watchlist.process_tree(pid))  # CPU use is a difference of two samples.
        pause_s = max(min(interval_s, end_s - time.monotonic()), 0)
        stopped = signal.sigtimedwait(_STOPS, pause_s) is not None or time.monotonic() >= end_s
        yield None, machine.sample()
        for pid, name in names.items():
            yield name, samplers[pid].sample(watchlist.process_tree(pid))
        if watchlist.refresh:
            names = watchlist.find()
            samplers = {pid: sampler for pid, sampler in samplers.items() if pid in names}

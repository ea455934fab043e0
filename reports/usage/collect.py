"""The monitor by itself, for this machine or for some of its processes."""

import threading
import time
from collections.abc import Callable, Iterable, Mapping

from msgspec import Struct

from walkaway.common.errors import InputError
from walkaway.machine.samplers import MACHINE_STATS, MachineSampler, ProcessSampler, find_processes
from walkaway.reports.usage.series import Series
from walkaway.reports.usage.stats import Row

MACHINE = "machine"
POINTS_MAX = 2048
SUMMARY_COLUMNS = ("subject", "metric", "minimum", "mean", "maximum")


class Watch(Struct, frozen=True):
    """Each id and each name is a subject of its own. `stats` are the machine's, and may be empty."""

    stats: tuple[str, ...] = MACHINE_STATS
    pids: tuple[int, ...] = ()
    names: tuple[str, ...] = ()
    children: bool = True
    interval_s: float = 1.0
    duration_s: float | None = None

    def check(self) -> None:
        for pid in self.pids:
            if not find_processes([pid], children=False):
                raise InputError(f"No process has the id {pid}. To wait for one, watch it by --name.")


class _Processes:
    def __init__(self, pids: tuple[int, ...], names: tuple[str, ...], children: bool) -> None:
        self._wanted = (pids, names, children)
        self._sampler = ProcessSampler()
        self.sample()  # So that CPU time from before we looked is not taken for a burst.

    def sample(self) -> dict[str, float]:
        values = self._sampler.sample(find_processes(*self._wanted))
        if not values:
            self._sampler = ProcessSampler()
        return values


def collect(
    watch: Watch,
    stop: threading.Event | None = None,
    record: Callable[[float, str, dict[str, float]], None] | None = None,
) -> dict[str, Series]:
    """Samples until `stop` is set, the duration is over or, if only ids are watched, their processes end.

    `record` gets the time, the subject and the values of every sample; the series returned are thinned.
    """
    stop = stop or threading.Event()
    samplers = {f"pid {pid}": _Processes((pid,), (), watch.children).sample for pid in watch.pids}
    samplers |= {f"name {name}": _Processes((), (name,), watch.children).sample for name in watch.names}
    if watch.stats:
        samplers[MACHINE] = MachineSampler(watch.stats).sample
    collected = {subject: Series(POINTS_MAX) for subject in samplers}
    due_s = time.monotonic()
    end_s = due_s + (watch.duration_s or float("inf"))
    while due_s < end_s:
        due_s = max(due_s + watch.interval_s, time.monotonic() + watch.interval_s / 2)
        if due_s + watch.interval_s / 2 > end_s:  # A last sliver of time would give wild rates.
            due_s = end_s
        if stop.wait(due_s - time.monotonic()):
            break
        now, alive = time.time(), False
        for subject, sample in samplers.items():
            if values := sample():
                alive |= subject != MACHINE
                collected[subject].add(now, values)
                if record is not None:
                    record(now, subject, values)
        if watch.pids and not watch.names and not alive:
            break
    return collected


def summary_rows(collected: Mapping[str, Series]) -> Iterable[Row]:
    for subject, series in collected.items():
        for metric, (least, mean, most) in series.extents().items():
            yield dict(zip(SUMMARY_COLUMNS, (subject, metric, least, round(mean, 2), most), strict=True))

"""Measures a machine or some processes with psutil. Runners and `stats collect` share it."""

import contextlib
import os
import time
from collections.abc import Collection, Iterable

import psutil

from walkaway.machine.energy import EnergyMeter
from walkaway.machine.processes import with_descendants

MACHINE_STATS = ("cpu", "memory", "disk", "network")
DETAIL = "detail"  # Among the stats, it adds the breakdowns and counts that JADE's statistics have.
_MEMORY_PARTS = ("total", "available", "free", "active", "inactive", "buffers", "cached", "shared", "slab")


class MachineSampler:
    """Rates cover the time since the last sample, or since this was made."""

    def __init__(self, stats: Collection[str] = MACHINE_STATS, sysfs: str = "/sys") -> None:
        self._stats = stats
        self._sysfs = sysfs
        self._sampled_at = time.monotonic()
        self._energy = EnergyMeter(self._sampled_at, sysfs)
        self._cpu_seconds = _busy_and_all_seconds()
        self._cpu_times = psutil.cpu_times()._asdict()
        self._totals = self._read_totals()

    def sample(self) -> dict[str, float]:
        now = time.monotonic()
        seconds, self._sampled_at = max(now - self._sampled_at, 1e-6), now
        values: dict[str, float] = {}
        if "cpu" in self._stats:
            before, self._cpu_seconds = self._cpu_seconds, _busy_and_all_seconds()
            if (elapsed := self._cpu_seconds[1] - before[1]) > 0:
                values["cpu_percent"] = min(max(100 * (self._cpu_seconds[0] - before[0]) / elapsed, 0), 100)
        if "memory" in self._stats:
            memory = psutil.virtual_memory()
            values["memory_used_bytes"] = memory.total - memory.available
            values["memory_percent"] = memory.percent
            if DETAIL in self._stats:
                values |= {f"memory_{part}_bytes": getattr(memory, part) for part in _MEMORY_PARTS}
        earlier, self._totals = self._totals, self._read_totals()
        for name in earlier.keys() & self._totals.keys():
            values[f"{name}_per_s"] = max(self._totals[name] - earlier[name], 0) / seconds
            if DETAIL in self._stats:
                values |= {name: max(self._totals[name] - earlier[name], 0), "interval_seconds": seconds}
        if DETAIL in self._stats and "cpu" in self._stats:
            values |= self._cpu_shares()
        if (joules := self._energy.joules(now)) is not None:
            values["energy_joules"] = joules
        return {name: round(float(value), 2) for name, value in sorted(values.items())}

    def _cpu_shares(self) -> dict[str, float]:
        before, self._cpu_times = self._cpu_times, psutil.cpu_times()._asdict()
        spent = {mode: max(seconds - before[mode], 0) for mode, seconds in self._cpu_times.items()}
        total = sum(seconds for mode, seconds in spent.items() if not mode.startswith("guest"))
        return {f"cpu_{mode}_percent": 100 * seconds / total for mode, seconds in spent.items() if total}

    def _read_totals(self) -> dict[str, int]:
        totals = {}
        if "disk" in self._stats:
            with contextlib.suppress(OSError, NotImplementedError, ValueError):
                # Only real devices: partitions, RAID and loop devices would count the same bytes again.
                disks = [
                    counters
                    for name, counters in psutil.disk_io_counters(perdisk=True).items()
                    if os.path.exists(f"{self._sysfs}/block/{name.replace('/', '!')}/device")
                ]
                totals["disk_read_bytes"] = sum(disk.read_bytes for disk in disks)
                totals["disk_write_bytes"] = sum(disk.write_bytes for disk in disks)
                totals["disk_reads"] = sum(disk.read_count for disk in disks)
                totals["disk_writes"] = sum(disk.write_count for disk in disks)
                if DETAIL in self._stats:
                    totals["disk_read_ms"] = sum(disk.read_time for disk in disks)
                    totals["disk_write_ms"] = sum(disk.write_time for disk in disks)
        if "network" in self._stats:
            with contextlib.suppress(OSError):
                links = [link for name, link in psutil.net_io_counters(pernic=True).items() if name != "lo"]
                totals["network_received_bytes"] = sum(link.bytes_recv for link in links)
                totals["network_sent_bytes"] = sum(link.bytes_sent for link in links)
                totals["network_received_packets"] = sum(link.packets_recv for link in links)
                totals["network_sent_packets"] = sum(link.packets_sent for link in links)
                if DETAIL in self._stats:
                    for fault in ("dropin", "dropout", "errin", "errout"):
                        totals[f"network_{fault}"] = sum(getattr(link, fault) for link in links)
        return totals


def _busy_and_all_seconds() -> tuple[float, float]:
    times = psutil.cpu_times()
    busy = times.user + times.nice + times.system + times.irq + times.softirq + times.steal
    return busy, busy + times.idle + times.iowait


class ProcessSampler:
    """Measures a changing set of processes as one. Its `cpu_percent` is 100 for each busy CPU."""

    def __init__(self, started_at: float | None = None) -> None:
        """With no monotonic `started_at` for the processes, the first sample has no `cpu_percent`."""
        self._sampled_at = started_at
        self._cpu_seconds = 0.0

    def sample(self, pids: Iterable[int]) -> dict[str, float]:
        """Empty if none of them is alive."""
        count = rss_bytes = 0
        cpu_seconds = 0.0
        for pid in pids:
            with contextlib.suppress(psutil.Error, OSError):
                process = psutil.Process(pid)
                times = process.cpu_times()
                rss_bytes += process.memory_info().rss
                # A child's time passes to its parent, so even those that live between two samples count.
                cpu_seconds += times.user + times.system + times.children_user + times.children_system
                count += 1
        if not count:
            return {}
        now = time.monotonic()
        values = {"rss_bytes": float(rss_bytes), "processes": float(count)}
        if self._sampled_at is not None and now > self._sampled_at:
            used_s = max(cpu_seconds - self._cpu_seconds, 0)
            values["cpu_percent"] = round(100 * used_s / (now - self._sampled_at), 2)
        self._sampled_at, self._cpu_seconds = now, cpu_seconds
        return values


def find_processes(pids: Iterable[int] = (), names: Collection[str] = (), children: bool = True) -> list[int]:
    """The live processes with these ids or names, and by default all below them."""
    roots = set(pids)
    if names:
        named = (process for process in psutil.process_iter(["name"]) if process.info["name"] in names)
        roots.update(process.pid for process in named if process.pid != os.getpid())
    return [s.pid for s in with_descendants(roots) if not s.ended and (children or s.pid in roots)]


class Summary:
    """The minimum, mean and maximum of each metric."""

    def __init__(self) -> None:
        self.samples = 0
        self._metrics: dict[str, tuple[float, float, float, int]] = {}

    def add(self, values: dict[str, float]) -> None:
        self.samples += 1
        for name, value in values.items():
            least, total, most, count = self._metrics.get(name, (value, 0.0, value, 0))
            self._metrics[name] = (min(least, value), total + value, max(most, value), count + 1)

    def values(self) -> dict[str, tuple[float, float, float]]:
        return {
            name: (least, round(total / count, 2), most)
            for name, (least, total, most, count) in self._metrics.items()
        }

"""Reads the node's own energy counters, where there are any and we may."""

import os
import re

from walkaway.common.small_files import read_small

WATTS_MAX_PER_RAPL_ZONE = 1500.0
WATTS_MAX_PER_NODE = 20_000.0
UPDATE_LAG_S = 1.0  # Counters move in steps, so a short interval can show more than its share.


class _Counter:
    def __init__(self, path: str, joules_per_unit: float, wraps_at: int, watts_max: float) -> None:
        self._path = path
        self._joules_per_unit = joules_per_unit
        self._wraps_at = wraps_at
        self._watts_max = watts_max
        self.last: tuple[int, float] | None = None

    def advance(self, now: float) -> float:
        """The joules since the last good reading."""
        value = _first_number(self._path)
        if value is None:
            return 0.0
        last, self.last = self.last, (value, now)
        if last is None:
            return 0.0
        # A counter that fell has wrapped or, if that would take more power than there is, was reset.
        steps = [value - last[0]] if value >= last[0] else [value + self._wraps_at - last[0], value]
        joules_max = self._watts_max * (now - last[1] + UPDATE_LAG_S)
        believable = (step * self._joules_per_unit for step in steps)
        return next((joules for joules in believable if 0 <= joules <= joules_max), 0.0)


class EnergyMeter:
    """Cray's counter covers the whole node. RAPL covers the CPU packages and memory, and so reads lower."""

    def __init__(self, now: float, sysfs: str = "/sys") -> None:
        self._joules = 0.0
        cray = _Counter(f"{sysfs}/cray/pm_counters/energy", 1.0, 0, WATTS_MAX_PER_NODE)
        self._counters = _readable([cray], now) or _readable(_rapl_counters(f"{sysfs}/class/powercap"), now)

    def joules(self, now: float) -> float | None:
        """Used since this meter was made."""
        self._joules += sum(counter.advance(now) for counter in self._counters)
        return self._joules if self._counters else None


def _readable(counters: list[_Counter], now: float) -> list[_Counter]:
    for counter in counters:
        counter.advance(now)
    return [counter for counter in counters if counter.last]


def _rapl_counters(folder: str) -> list[_Counter]:
    names = sorted(os.listdir(folder)) if os.path.isdir(folder) else []
    zones = [f"{folder}/{name}" for name in names if re.fullmatch(r"intel-rapl(:\d+)+", name)]
    return [
        _Counter(
            f"{zone}/energy_uj",
            1e-6,
            _first_number(f"{zone}/max_energy_range_uj") or 0,
            WATTS_MAX_PER_RAPL_ZONE,
        )
        for zone in zones
        # Cores and graphics are part of their package, and "psys" contains the packages.
        if read_small(f"{zone}/name").startswith((b"package", b"dram"))
    ]


def _first_number(path: str) -> int | None:
    words = read_small(path).split()
    return int(words[0]) if words and words[0].isdigit() else None

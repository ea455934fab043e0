"""Describes this machine, so that runs can be compared by the kind of node that they had."""

import os
import re
from typing import Any

from walkaway.common.small_files import read_small
from walkaway.machine.capacity import machine_memory_bytes
from walkaway.machine.gpus import machine_gpus


def describe_machine() -> dict[str, Any]:
    cpuinfo = read_small("/proc/cpuinfo").decode(errors="replace")
    # x86 names its model, POWER its cpu, and ARM only a part number.
    models = (_values(cpuinfo, key) for key in ("model name", "cpu", "CPU part"))
    sockets = _values(cpuinfo, "physical id")
    cores = set(zip(sockets, _values(cpuinfo, "core id"), strict=False))
    gpus = machine_gpus()
    system = os.uname()
    return {
        "cpu_model": next((found[0] for found in models if found), None),
        "architecture": system.machine,
        "sockets": len(set(sockets)) or None,
        "cores": len(cores) or os.cpu_count(),
        "threads": os.cpu_count(),
        "memory_bytes": machine_memory_bytes(),
        "gpus": len(gpus),
        "gpu_model": ", ".join(dict.fromkeys(gpus)) or None,
        "kernel": system.release,
    }


def _values(cpuinfo: str, key: str) -> list[str]:
    return re.findall(rf"^{key}[ \t]*: *(.+)$", cpuinfo, re.MULTILINE)

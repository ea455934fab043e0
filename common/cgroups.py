"""Finds the control groups, of version 1 or 2, that hold this process."""

import os

from walkaway.common.small_files import read_small


def cgroup_folders(controller: str, proc: str = "/proc/self") -> list[str]:
    """This process's folder for a controller, and then each one above it."""
    paths: dict[str, str] = {}
    for line in os.fsdecode(read_small(f"{proc}/cgroup")).splitlines():
        _, controllers, path = line.split(":", 2)
        paths.update(dict.fromkeys(controllers.split(","), path))
    own = paths.get(controller, paths.get(""))
    if own is None:
        return []
    for line in os.fsdecode(read_small(f"{proc}/mountinfo")).splitlines():
        mount, _, source = line.partition(" - ")
        kind, options = source.partition(" ")[0], source.rpartition(" ")[2].split(",")
        if (kind == "cgroup" and controller in options) if controller in paths else kind == "cgroup2":
            root, mount_point = mount.split()[3:5]
            relative = os.path.relpath(own, root)
            parts = [] if relative.startswith(".") else relative.split("/")
            return ["/".join([mount_point, *parts[:depth]]) for depth in range(len(parts), -1, -1)]
    return []


def memory_limits() -> list[int]:
    """In bytes, of this process's control group and of those above it."""
    found = (
        read_small(f"{folder}/{name}").strip()
        for folder in cgroup_folders("memory")
        for name in ("memory.max", "memory.limit_in_bytes")
    )
    return [int(text) for text in found if text.isdigit() and int(text)]

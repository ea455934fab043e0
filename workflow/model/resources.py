"""CPUs, memory and GPUs as one value: what a node grants, what its jobs take, and what is left."""

import re
from typing import Protocol

from msgspec import Struct

UNLIMITED_BYTES = 1 << 60
# Shares of a GPU are added up as whole numbers of millionths, so that ten shares of 0.1 fill it exactly.
PARTS_PER_GPU = 1_000_000


def parts_of(gpu_share: float) -> int:
    """Rounded down, so that six sixths fit. The small term makes up for how floats store decimals."""
    return int(gpu_share * PARTS_PER_GPU + 1e-6)


class Resources(Struct, frozen=True, gc=False):
    """What a node grants. This is part of the on-disk format."""

    cpus: int
    memory_bytes: int  # 0 means that it is not known.
    gpus: int = 0

    def as_room(self) -> "Room":
        """Memory that is not known is no limit."""
        return Room(self.cpus, self.memory_bytes or UNLIMITED_BYTES, self.gpus * PARTS_PER_GPU)


class Amounts(Protocol):
    """Room, or a job's Needs, which have the same three beside its other needs."""

    @property
    def cpus(self) -> int: ...
    @property
    def memory_bytes(self) -> int: ...
    @property
    def gpu_parts(self) -> int: ...


class Room(Struct, frozen=True, gc=False):
    """What jobs may take or have taken, which can include a part of a GPU."""

    cpus: int
    memory_bytes: int
    gpu_parts: int = 0

    @property
    def gpus(self) -> float:
        return self.gpu_parts / PARTS_PER_GPU

    def plus(self, other: Amounts, times: int = 1) -> "Room":
        return Room(
            self.cpus + other.cpus * times,
            self.memory_bytes + other.memory_bytes * times,
            self.gpu_parts + other.gpu_parts * times,
        )

    def minus(self, other: Amounts) -> "Room":
        return self.plus(other, -1)

    def at_least(self, other: Amounts) -> "Room":
        """The larger amount of each."""
        return Room(
            max(self.cpus, other.cpus),
            max(self.memory_bytes, other.memory_bytes),
            max(self.gpu_parts, other.gpu_parts),
        )

    def scaled(self, scale: float) -> "Room":
        return Room(int(self.cpus * scale), int(self.memory_bytes * scale), int(self.gpu_parts * scale))

    def count_fitting(self, needs: Amounts) -> int:
        """How many such jobs fit into this much room."""
        count = self.cpus // needs.cpus
        if needs.memory_bytes:
            count = min(count, self.memory_bytes // needs.memory_bytes)
        if parts := needs.gpu_parts:
            if parts < PARTS_PER_GPU:  # A share cannot be split between two GPUs.
                whole, rest = divmod(self.gpu_parts, PARTS_PER_GPU)
                count = min(count, whole * (PARTS_PER_GPU // parts) + rest // parts)
            else:
                count = min(count, self.gpu_parts // parts)
        return max(count, 0)

    def share_of(self, node: Resources) -> float:
        """How many times over this would fill a node, by whichever resource runs out first."""
        pairs = (self.cpus, node.cpus), (self.memory_bytes, node.memory_bytes), (self.gpus, node.gpus)
        return max(used / size if size else 0 for used, size in pairs)


NOTHING = Room(0, 0, 0)


def gres_gpus(gres: str | None) -> int | None:
    """The GPUs in a --gres value such as gpu:a100:2; None if it names none."""
    entries = [entry.strip().removeprefix("gres/").split(":") for entry in (gres or "").split(",")]
    counts = [int(e[-1]) if re.fullmatch("[0-9]{1,9}", e[-1]) else 1 for e in entries if e[0] == "gpu"]
    return sum(counts) if counts else None


def visible_gpus(gres: str | None) -> int | None:
    """The GPUs that a --gres value lets a node see. Shards and MPS are parts of one GPU."""
    is_part = re.search(r"(^|,) *(gres/)?(shard|mps)(:|,|$)", gres or "")
    return gres_gpus(gres) or (1 if is_part else None)

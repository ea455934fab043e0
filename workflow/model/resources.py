"""CPUs, memory and GPUs as one value: what a node grants, what its jobs take, and what is left."""

from typing import Protocol

from msgspec import Struct

UNLIMITED_BYTES = 1 << 60


class Amounts(Protocol):
    """Resources, or a job's Needs, which store the same three beside its other needs."""

    @property
    def cpus(self) -> int: ...
    @property
    def memory_bytes(self) -> int: ...
    @property
    def gpus(self) -> int: ...


class Resources(Struct, frozen=True, gc=False):
    cpus: int
    memory_bytes: int  # Of a node, 0 means that it is not known.
    gpus: int = 0

    def plus(self, other: Amounts, times: int = 1) -> "Resources":
        return Resources(
            self.cpus + other.cpus * times,
            self.memory_bytes + other.memory_bytes * times,
            self.gpus + other.gpus * times,
        )

    def minus(self, other: Amounts) -> "Resources":
        return self.plus(other, -1)

    def at_least(self, other: Amounts) -> "Resources":
        """The larger amount of each."""
        return Resources(
            max(self.cpus, other.cpus), max(self.memory_bytes, other.memory_bytes), max(self.gpus, other.gpus)
        )

    def as_room(self, scale: float = 1.0) -> "Resources":
        """A node's resources as room for jobs, `scale` times over. Memory that is not known is no limit."""
        memory_bytes = self.memory_bytes or UNLIMITED_BYTES
        return Resources(int(self.cpus * scale), int(memory_bytes * scale), int(self.gpus * scale))

    def count_fitting(self, needs: Amounts) -> int:
        """How many such jobs fit into this much room."""
        count = self.cpus // needs.cpus
        if needs.memory_bytes:
            count = min(count, self.memory_bytes // needs.memory_bytes)
        if needs.gpus:
            count = min(count, self.gpus // needs.gpus)
        return max(count, 0)

    def share_of(self, node: "Resources") -> float:
        """How many times over this would fill a node, by whichever resource runs out first."""
        pairs = (self.cpus, node.cpus), (self.memory_bytes, node.memory_bytes), (self.gpus, node.gpus)
        return max(used / size if size else 0 for used, size in pairs)


NOTHING = Resources(0, 0, 0)

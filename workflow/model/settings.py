"""A workflow's settings as they are stored. Every field here is part of the on-disk format."""

from typing import Any, Literal

from msgspec import Struct, structs

from walkaway.workflow.model.resources import Resources

MAX_NODES_DEFAULT = 20


def drain_margin_s(walltime_s: float) -> float:
    """How long before the end of its walltime a runner stops its jobs."""
    return min(max(walltime_s * 0.02, 8.0), 60.0)


class Group(Struct, frozen=True, omit_defaults=True):
    """How to get nodes for some jobs and how to start them there, with inheritance resolved."""

    account: str | None = None
    partition: str | None = None
    walltime_s: float | None = None  # None: the partition's default, or no end when run locally.
    qos: str | None = None
    cpus_per_node: int | None = None
    node_memory_bytes: int | None = None
    gres: str | None = None
    nodes_per_allocation: int = 1
    sbatch: tuple[str, ...] = ()
    max_nodes: int | None = None  # None: MAX_NODES_DEFAULT.
    jobs_per_node: int | None = None
    slots: int | None = None
    preamble: str | None = None
    wrap: str | None = None
    largest_node: Resources | None = None  # The most that one node will grant, where submit could tell.
    expected_wait_s: float | None = None  # In the queue, as the scheduler forecast it to submit or set.

    @property
    def node_limit(self) -> int:
        return self.max_nodes or max(MAX_NODES_DEFAULT, self.nodes_per_allocation)


class Limits(Struct, frozen=True, omit_defaults=True):
    max_node_hours: float | None = None
    max_failures: int | None = None
    max_materialize: int | None = None
    chain: int | None = None
    queue_ahead: int | None = None  # The most nodes that pend beyond max_nodes. None: the planner's default.
    max_running: int | None = None  # Jobs, of the whole workflow.
    pools: dict[str, int] = {}  # How much there is of each thing that jobs name in `uses`.
    keeps_open: bool = False  # More jobs may come, so with none left its runners stay for up to `idle_s`.
    orders_nodes: bool = True  # False: it works in an allocation that the user has, and orders none.


class Timing(Struct, frozen=True):
    lease_s: float = 60.0
    poll_s: float = 1.0
    queue_poll_s: float = 60.0
    idle_s: float = 60.0

    @property
    def heartbeat_s(self) -> float:
        return self.lease_s / 2

    @property
    def output_hold_s(self) -> float:
        """How long a runner keeps output and values that it cannot write."""
        return self.lease_s * 5

    @property
    def silence_s(self) -> float:
        """How long a runner may say nothing. By default it outlasts a 15-minute filesystem stall."""
        return self.lease_s * 20


class Hooks(Struct, frozen=True, omit_defaults=True):
    """Shell commands around the jobs."""

    setup: str | None = None
    teardown: str | None = None
    node_setup: str | None = None
    node_teardown: str | None = None
    notify: str | None = None
    machine_attrs: str | None = None


class Exports(Struct, frozen=True, omit_defaults=True):
    """Arguments of walkaway commands that derive files from the events. Their failure changes no result."""

    progress: tuple[str, ...] = ()  # Now and then, while results come in.
    results: tuple[str, ...] = ()  # After the last job, before teardown.
    report: tuple[str, ...] = ()  # After teardown.


class Monitoring(Struct, frozen=True):
    mode: Literal["none", "aggregation", "periodic"] = "aggregation"
    interval_s: float = 10.0
    stats: tuple[str, ...] = ("cpu", "memory", "disk", "network", "process")


class FirstBatch(Struct, frozen=True, omit_defaults=True):
    """How `submit` made the first jobs, so that `salvage` can make their files again and prove them equal."""

    name: str
    counts: tuple[int, ...]
    checksum: int  # The CRC-32 of all its files, end to end.
    path: str | None = None  # Of the user's file.
    job_defaults: dict[str, Any] = {}
    scripts: dict[str, int] = {}  # The CRC-32 of each file under scripts/.


class Settings(Struct, frozen=True, omit_defaults=True):
    name: str
    cwd: str  # Where submit ran.
    backend: Literal["local", "slurm"]
    groups: dict[str, Group]  # Always holds "default".
    limits: Limits = Limits()
    timing: Timing = Timing()
    hooks: Hooks = Hooks()
    exports: Exports = Exports()
    monitoring: Monitoring = Monitoring()
    scratch: str | None = None  # May name variables, which are expanded on the node.
    pack_output: bool = False
    env: tuple[tuple[str, str], ...] = ()  # Given to every job and hook.
    hook_timeout_s: float | None = None  # After this long, a hook or a preamble is killed. None: never.
    output: str | None = None  # Where the output folder was made, to notice a move. 1.0 did not record it.
    cluster: str | None = None  # At a site with several, the one that every call to the scheduler names.
    first_batch: FirstBatch | None = None

    @property
    def node_limit(self) -> int:
        """The most nodes of all groups together."""
        return max(group.node_limit for group in self.groups.values())


NODE_HOOKS = ("node_setup", "node_teardown", "machine_attrs")


class NodeSettings(Struct, frozen=True, omit_defaults=True):
    """Those of the settings that a runner reads as it starts, and that `update` can change."""

    env: tuple[tuple[str, str], ...] = ()
    scratch: str | None = None
    monitoring: Monitoring = Monitoring()
    hook_timeout_s: float | None = None
    node_setup: str | None = None
    node_teardown: str | None = None
    machine_attrs: str | None = None

    @classmethod
    def of(cls, settings: Settings) -> "NodeSettings":
        hooks = {name: getattr(settings.hooks, name) for name in NODE_HOOKS}
        return cls(settings.env, settings.scratch, settings.monitoring, settings.hook_timeout_s, **hooks)

    def applied_to(self, settings: Settings) -> Settings:
        fields = structs.asdict(self)
        hooks = structs.replace(settings.hooks, **{name: fields.pop(name) for name in NODE_HOOKS})
        return structs.replace(settings, hooks=hooks, **fields)

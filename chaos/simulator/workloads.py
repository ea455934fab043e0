"""Small random workflows, each a mixture of a few features."""

from collections.abc import Callable
from random import Random
from typing import Any

from msgspec import structs

from walkaway.workflow.model.settings import Exports, Limits, Timing
from walkaway.workflow.read.builder import WorkflowBuilder
from walkaway.workflow.spec.spec import JobSpec, WorkflowSpec


class Workload:
    def __init__(self, rng: Random, *, local: bool, gentle: bool = False, calls: bool = False) -> None:
        """A `gentle` one has the default lease, a long walltime and only jobs that succeed.

        With `calls` it is like an Executor's: exits wait for values, and it is kept open for more jobs.
        """
        self._rng = rng
        self._local = local
        self._gentle = gentle
        self.walltime_s = 7200 if gentle else rng.choice((300, 300, 600, 1800))
        self.groups = ["default"]
        self.names: list[str] = []  # Names and globs that `after` may use.
        self.has_bad_node = self.setup_fails = self.has_ranks = False
        self.pools = {"db": rng.randint(2, 3), "licence": 1} if not gentle and self._chance(0.2) else {}
        self._has_calls = calls
        self._nodes = 1
        self._parts = 0
        self.spec = self._first_spec()

    def addition(self) -> WorkflowSpec:
        flow = WorkflowBuilder()
        known = list(self.names)
        self._rng.choice((self._independent, self._sweep, self._fan_in, self._chain))(flow)
        self.names = known  # The add may never land.
        self._parts -= self._chance(0.2)  # So that the next may take the same names.
        return flow.spec()

    def edited(self) -> WorkflowSpec:
        """The first file with a few edits. Each call starts from that again, so it also undoes the last."""
        rng, spec = self._rng, self.spec
        jobs = list(spec.jobs)
        for _ in range(rng.randint(0, 3)):
            at = rng.randrange(len(jobs))
            job = jobs[at]
            changes: list[dict[str, Any]] = [
                {"command": f"{job.command} edit={rng.randint(1, 2)}"},
                {"command": job.command.replace("fails=", "failed=")},
                {"env": {"EDIT": "1"}},
                {"priority": 3, "estimate": "7s"},
                {"after": (), "after_any": ()},
            ]
            if isinstance(job.sweep, dict):
                changes += [{"sweep": {"i": rng.choice(("1..2", "1..15", [3, 1, 20]))}}] * 3
            jobs[at] = structs.replace(job, **rng.choice(changes))
        if self._chance(0.4):
            del jobs[rng.randint(1, len(jobs)) :]  # A job waits only for earlier ones.
        if self._chance(0.4):  # A glob of another job may match it.
            stem = rng.choice(self.names or ["p0"]).partition("-")[0]
            jobs.append(JobSpec(self._command(), name=f"{stem}-new{rng.randint(1, 2)}"))
        return structs.replace(spec, jobs=jobs, env={"EDIT": "2"} if self._chance(0.1) else {})

    def _chance(self, probability: float) -> bool:
        return self._rng.random() < probability

    def _first_spec(self) -> WorkflowSpec:
        rng, rough = self._rng, not self._gentle
        hooks: dict[str, Any] = {
            hook: f"work seconds={rng.choice((0.1, 3, 20))}"
            for hook in ("setup", "teardown", "notify", "node_setup", "node_teardown")
            if self._chance(0.2)
        }
        for hook in ("setup", "node_setup", "teardown"):
            if hook in hooks and rough and self._chance(0.15):
                hooks[hook] += " fails=1"
                self.setup_fails |= hook == "setup"
        flow = WorkflowBuilder("chaos", **hooks)
        self._add_groups(flow)
        parts: list[Callable[[WorkflowBuilder], None]] = [
            self._independent,
            self._sweep,
            self._chain,
            self._fan_in,
        ]
        if rough:
            parts += [self._sweep, self._sized, self._failing, self._once, self._troubled]
        for part in rng.choices(parts, k=rng.randint(1, 4)):
            part(flow)
        if rough and not self._local and self.walltime_s == 300 and self._chance(0.25):
            estimate = rng.choice((None, "20s", "100s"))  # Work for several generations of allocations.
            flow.add(self._command(100), name="long-{i}", sweep={"i": "1..30"}, cpus=2, estimate=estimate)
        if self._nodes > 1:
            flow.add(self._command(), name="wide-{i}", sweep={"i": "1..2"}, nodes=2)
        if rough and not self._local and self._chance(0.06):
            self.has_bad_node = True
            flow.add("work seconds=15", name="many-{i}", sweep={"i": "1..24"}, retries=rng.randint(0, 2))
        exports = Exports(("status",), ("results",), ("report",)) if self._chance(0.1) else Exports()
        return structs.replace(flow.spec(), limits=self._limits(), timing=self._timing(), exports=exports)

    def _add_groups(self, flow: WorkflowBuilder) -> None:
        rng = self._rng
        if self._local:
            return
        self._nodes = 2 if self._chance(0.12) else 1
        flow.group(
            "default",
            walltime=f"{self.walltime_s}s",
            nodes_per_allocation=self._nodes,
            max_nodes=self._nodes * rng.choice((1, 2, 2, 3, 4) if self._nodes == 1 else (1, 2)),
            **({"jobs_per_node": rng.choice((2, 4))} if self._chance(0.3) else {}),
            **({"slots": rng.choice((2, 3, 6))} if self._chance(0.2) else {}),
        )
        if self._chance(0.2):
            self.groups.append(flow.group("other", nodes_per_allocation=1, max_nodes=rng.randint(1, 2)))

    def _limits(self) -> Limits:
        rng, rough = self._rng, not self._gentle
        hours = self._nodes * self.walltime_s / 3600 * rng.choice((1.0, 2.2, 3.5, 6.0))
        return Limits(
            max_node_hours=hours if rough and not self._local and self._chance(0.12) else None,
            max_failures=rng.randint(1, 3) if rough and self._chance(0.12) else None,
            queue_ahead=rng.choice((0, 1, 4)) if self._chance(0.2) else None,
            max_materialize=rng.choice((1, 2, 3, 8)) if self._chance(0.25) else None,
            max_running=rng.randint(1, 5) if self.pools and self._chance(0.3) else None,
            pools=self.pools,
            keeps_open=self._has_calls,
            chain=rng.randint(1, 3) if rough and not self._local and self._chance(0.08) else None,
        )

    def _timing(self) -> Timing:
        rng = self._rng
        poll_s = 1.0 if self._chance(0.02) else rng.choice((5.0, 10.0, 10.0, 15.0))
        if self._gentle:
            return Timing(poll_s=poll_s)
        return Timing(
            rng.choice((60.0, 60.0, 90.0)), poll_s, rng.choice((30.0, 60.0)), rng.choice((20.0, 60.0))
        )

    def _stem(self) -> str:
        self._parts += 1
        return f"p{self._parts}"

    def _command(self, seconds: float | None = None, **more: object) -> str:
        rng = self._rng
        seconds = seconds or rng.choice((0.05, 2, 20, 45, 100))
        fields = {"seconds": seconds, "term": rng.choice(("die", "die", "trap", "ignore")), **more}
        if self._has_calls:
            fields["stores_s"] = 2
        return " ".join(["work", *(f"{key}={value}" for key, value in fields.items())])

    def _extras(self) -> dict[str, Any]:
        rng = self._rng
        extras: dict[str, Any] = {"group": rng.choice(self.groups)}
        if self.names and self._chance(0.5):
            extras[rng.choice(("after", "after", "after_any"))] = rng.choice(self.names)
        if self._chance(0.2):
            extras["priority"] = rng.randint(-2, 2)
        if self._chance(0.25):
            extras["estimate"] = f"{rng.choice((5, 60, 200))}s"
        if self.pools and self._chance(0.7):
            extras["uses"] = rng.choice(({"db": 1}, {"db": 2}, {"licence": 1}, {"db": 1, "licence": 1}))
        if self.pools and self._chance(0.3):
            extras["max_running"] = rng.randint(1, 3)
        return extras

    def _add_many(self, flow: WorkflowBuilder, command: str, count_max: int, **keys: Any) -> None:
        stem, count, extras = self._stem(), self._rng.randint(1, count_max), self._extras()
        if self._chance(0.5):
            flow.add(command, name=f"{stem}-{{i}}", sweep={"i": f"1..{count}"}, **extras, **keys)
        else:
            for index in range(count):
                flow.add(command, name=f"{stem}-{index + 1}", **extras, **keys)
        self.names += [f"{stem}-*", f"{stem}-1"]

    def _independent(self, flow: WorkflowBuilder) -> None:
        self._add_many(flow, self._command(), 12)

    def _sweep(self, flow: WorkflowBuilder) -> None:
        """A short chain for each case."""
        stem = self._stem()
        sweep = flow.sweep(stem, case=f"1..{self._rng.randint(2, 6)}")
        flow.add(self._command(), name=f"{stem}a-{{case}}", sweep=sweep, **self._extras())
        group = self._rng.choice(self.groups)
        flow.add(
            self._command(), name=f"{stem}b-{{case}}", sweep=sweep, after=f"{stem}a-{{case}}", group=group
        )
        self.names += [f"{stem}a-*", f"{stem}b-*"]

    def _chain(self, flow: WorkflowBuilder) -> None:
        """Tiny jobs, which are sent along behind their blockers."""
        stem, length = self._stem(), self._rng.randint(3, 8)
        broken = self._rng.randrange(length) if not self._gentle and self._chance(0.3) else None
        last = flow.add("work seconds=0.05", name=f"{stem}-0", **self._extras())
        for link in range(1, length):
            keys: dict[str, Any] = {"after_any" if self._chance(0.15) else "after": last}
            command = f"work seconds=0.05 fails={int(link == broken)}"
            last = flow.add(command, name=f"{stem}-{link}", retries=int(self._chance(0.3)), **keys)
        self.names.append(f"{stem}-{length - 1}")

    def _fan_in(self, flow: WorkflowBuilder) -> None:
        self._add_many(flow, self._command(), 6)
        stem = self._stem()
        flow.add(self._command(), name=stem, after=self.names[-2], group=self._rng.choice(self.groups))
        self.names.append(stem)

    def _sized(self, flow: WorkflowBuilder) -> None:
        size = self._rng.choice(({"cpus": 2}, {"memory": "1500M"}, {"gpus": 1}, {"gpus": 2, "cpus": 2}))
        self._add_many(flow, self._command(), 5, **size)
        if "gpus" in size:
            self._sharing(flow)

    def _sharing(self, flow: WorkflowBuilder) -> None:
        """Shares of several sizes, so that some fit a node by their sum and yet on no single GPU."""
        for share in self._rng.sample((0.1, 0.3, 0.4, 0.5, 0.6, 0.7, 1), 3):
            self._add_many(flow, self._command(), 4, gpus=share)
        self.has_ranks = True
        self._add_many(flow, self._command(), 3, tasks=2, pin=True)  # Some groups have only two slots.

    def _failing(self, flow: WorkflowBuilder) -> None:
        rng = self._rng
        retry_on = rng.choice((None, None, 1, 2))
        command = self._command(fails=rng.choice((1, 2, 99)))
        self._add_many(flow, command, 6, retries=rng.randint(0, 2), retry_on=retry_on)

    def _once(self, flow: WorkflowBuilder) -> None:
        self._add_many(flow, self._command(fails=int(self._chance(0.2))), 6, rerun=False)

    def _troubled(self, flow: WorkflowBuilder) -> None:
        rng = self._rng
        long_s = min(self.walltime_s, 600) * 1.6
        troubles: list[tuple[str, dict[str, Any]]] = [
            (self._command(100), {"timeout": rng.choice(("30s", "150s")), "retries": rng.randint(0, 1)}),
            (self._command(20, uses_mb=rng.choice((900, 3000, 9000))), {"memory": "500M"}),
            (
                self._command(long_s, term="save"),
                {"checkpoint": {"before": "40s", "max": rng.choice((1, 20))}},
            ),
            (
                self._command(0.8 * min(self.walltime_s, 600), term="continue"),
                {"checkpoint": {"signal": "USR1", "before": "5m"}},
            ),
            (self._command(long_s), {}),
            (self._command(20, kills=rng.choice((1, 99))), {}),
        ]
        command, keys = rng.choice(troubles)
        self._add_many(flow, command, 2, **keys)

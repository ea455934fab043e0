"""Checks as the world runs: the history checker on every commit, and what only a simulator can see."""

import math
from collections import Counter, defaultdict
from fractions import Fraction
from typing import TYPE_CHECKING

from chaos.checker.commits import CONTROL, Commit, ids, is_tombstone, parse_commit
from chaos.checker.evidence import check_runs
from chaos.checker.ledger import Ledger
from chaos.simulator.jobs import plan_of
from chaos.simulator.kernel import Call, Process
from walkaway.runner.core.ports import Launch
from walkaway.schedulers.base import Order

if TYPE_CHECKING:
    from chaos.simulator.slurm import Stint
    from chaos.simulator.world import World

GENERATIONS_MAX = 3
HOOK_TRIES = 3
CONTACT_S = 600.0  # In a calm world, ample time to read a seal or to be sent home.
OVERRUN_S = 35.0  # Slurm itself lets an allocation pass its walltime by this much.
SQUEUE_GAP_S = 12.0
SQUEUES_PER_LEASE = 7
_WORKFLOW_ROLES = ("runner", "submitter")


class Oracle:
    def __init__(self, world: "World", checked: bool) -> None:
        self.ledger = Ledger(lambda name: world.fs.files[f"{world.root}/jobs/{name}"])
        self.books = self.ledger.books
        self.halts: Counter[str] = Counter()  # The pauses and the stalls that the promises allow, by cause.
        self.true_causes: set[str] = set()  # Of pauses that history alone cannot bear out.
        self.calm_since_s = 0.0  # Whoever injects faults moves it.
        self.excuse: str | None = None  # Why P2's condition is not met just now.
        self._world = world
        self._kernel = world.kernel
        self._checked = checked
        self._canceled_s = math.inf
        self._sealed_s: dict[str, float] = {}
        self._leases: Counter[Process] = Counter()
        self._most_hours = 0.0
        self._could_afford_standby = True  # When the last allocation ended.
        if checked:
            world.fs.on_link = self._linked
            world.kernel.hooks.append(self._watch_call)

    def stand_down(self) -> None:
        """Once the folder is damaged, only P9 holds."""
        self._checked = False

    def _violate(self, promise: str, detail: str) -> None:
        if self._checked:
            self._kernel.violate(promise, detail)

    def _pass_on(self) -> None:
        while self.books.violations:
            violation = self.books.violations.pop(0)
            self._violate(violation.promise, violation.detail)

    # --- History

    def _linked(self, process: Process, path: str, data: bytes) -> None:
        if not path.endswith(".jsonl") or is_tombstone(data):
            return
        *_, stream, _, name = path.split("/")
        commit = parse_commit(stream, int(name.removesuffix(".jsonl")), data)
        self._kernel.tell(process, commit)
        self.ledger.add(commit)
        self._pass_on()
        if stream == CONTROL:
            self._most_hours = max(self._most_hours, self.books.limits.get("max_node_hours", math.inf))
            self._check_decisions(process, commit)
        elif commit.header["writer"] != stream:
            self._sealed_s[stream] = self._kernel.now

    def _check_decisions(self, process: Process, commit: Commit) -> None:
        for event in commit.events:
            if event["type"] == "LeaseAcquired":
                self._leases[process] += 1
            elif event["type"] == "HookStarted" and event["hook"] == "setup" and event["run"] >= HOOK_TRIES:
                self.true_causes.add("setup_failed")  # It is given up if this try is cut short too.
            elif event["type"] == "AllocationQueued" and not self.ledger.course.can_afford_any_group():
                # An early end gives hours back, so by the time of a stall this may no longer show.
                if not any(job.order.generation for job in self._world.slurm.live.values()):
                    self.excuse = "max_node_hours left no room for a standby"
            elif event["type"] == "Condemned" and "not for its group" in event["reason"]:
                holders = [runner for runner in self.books.runners.values() if runner.held]
                if holders and not event.get("replaced") and all(each.allocation is None for each in holders):
                    self.excuse = "only a worker held the work"
            elif event["type"] == "Paused":
                self._check_pause(event["cause"])
            elif event["type"] == "Failed" and "outlasted" in event.get("reason", ""):
                for job in (self.books.jobs[each] for each in ids(event["jobs"])):
                    walltime_s = self.books.groups[job.needs.get("group", "default")].get(
                        "walltime_s", math.inf
                    )
                    if plan_of(job.assignments[-1].command).seconds < walltime_s / 2:
                        self._violate("P3", f"job {job.name} is short, and fails as {event['reason']!r}")

    def _check_pause(self, cause: str) -> None:
        self.halts[f"paused: {cause}"] += 1
        by_history = cause in ("requested", "max_failures", "max_node_hours", "no_progress")
        if not by_history and cause not in self.true_causes:
            self._violate("P2", f"the workflow pauses for '{cause}', which never happened")

    # --- P6: spending

    def sbatch_called(self, process: Process, order: Order) -> None:
        intent = self.books.allocations.get(int(order.token)) if order.token.isdecimal() else None
        if process.role != "runner" and intent is None:
            self._violate("P6", f"{process} orders allocation {order.token}, and no intent is committed")
        if process.role == "submitter" and self.books.limits.get("chain") and not order.local:
            self._violate("P2", f"{process} calls sbatch on a compute node, despite --chain")
        if self._kernel.now > self._canceled_s + 1 and process.role == "submitter":
            self._violate("P2", f"{process} calls sbatch after `scancel --me`")
        asked_s = order.time_s or order.group.walltime_s
        if intent is not None and not order.local and asked_s != intent.intent["walltime_s"]:
            self._violate("P6", f"allocation {order.token} asks for another time than the budget counts")

    def scancel_called(self, slurm_ids: list[str]) -> None:
        condemned = {each.slurm_id for each in self.books.allocations.values() if each.condemned}
        if not condemned.issuperset(slurm_ids):
            self._violate("P6", f"scancel of {slurm_ids}, though not all of them are condemned")

    def _check_spending(self) -> None:
        stints, now_s = self._world.slurm.stints, self._kernel.now
        used_s = sum(
            max(each.elapsed_s(now_s) - OVERRUN_S, 0) * len(each.runners) for each in stints if each.worked
        )
        if used_s > self._most_hours * 3600:
            self._violate("P6", f"{used_s / 3600:.4g} node-hours were used; the limit is {self._most_hours}")
        admitted = {name for name, runner in self.books.runners.items() if runner.slots}
        for stint in stints:
            unwanted = not any(runner.runner in admitted for runner in stint.runners)
            if unwanted and stint.started_s > self.calm_since_s and stint.elapsed_s(now_s) > CONTACT_S:
                self._violate("P6", f"allocation {stint.job.id} was not wanted, and did not exit at once")

    # --- P2: why the work may stop

    def order_accepted(self, order: Order) -> None:
        self._canceled_s = math.inf  # It was under way, and what it starts may not learn of the scancel.
        if order.generation:
            self.excuse = None

    def order_refused(self, order: Order) -> None:
        if order.generation:
            self.excuse = "Slurm refused the standby"

    def allocation_started(self, stint: "Stint") -> None:
        first, generation = stint.runners[0], stint.job.order.generation
        if generation >= GENERATIONS_MAX:
            self.excuse = "three generations without progress"

        def check_successor() -> None:
            queued = any(job.token == f"s{stint.job.id}" for job in self._world.slurm.live.values())
            if generation and first.exit_code and first.runner is None and not queued:
                self.excuse = "the standby died before it queued its successor"

        first.on_exit.insert(0, check_successor)

    def allocation_ended(self) -> None:
        """Its own submitter may yet record the end, which frees its hours too late for a standby."""
        self._could_afford_standby = not self.books.groups or self.ledger.course.can_afford_any_group()

    def user_canceled_everything(self) -> None:
        world = self._world
        self.true_causes.add("scancel")
        self.excuse = "scancel --me"
        signalled = {member for job in world.slurm.live.values() if job.stint for member in job.stint.members}
        if signalled.issuperset(world.processes.values()):
            self._canceled_s = self._kernel.now

    def outsider_started(self) -> None:
        self._canceled_s = math.inf

    def process_ended(self, process: Process) -> None:
        if process.exit_code and process.role not in _WORKFLOW_ROLES:
            self.excuse = "the user's command did not return"
        elif self._world.local and (process.exit_code or process.terminated):
            self.excuse = "a local workflow has no standby"
        elif process in self._world.workers and (process.exit_code or process.terminated):
            covered = any(job.is_waiting_standby for job in self._world.slurm.live.values())
            self.excuse = self.excuse if covered else "only a worker held the work"
        life_s = self._kernel.now - process.born_s
        if process.calls["squeue"] > 1 + SQUEUES_PER_LEASE * self._leases[process] + life_s / SQUEUE_GAP_S:
            self._violate("P7", f"{process} called squeue {process.calls['squeue']} times in {life_s:.0f} s")

    def fell_quiet(self) -> None:
        books = self.books
        if not self._checked or not books.groups or ((books.finished or books.paused) and not books.requests):
            return
        excuse = self.excuse
        if excuse is None and books.requests:
            excuse = "the user's command did not return"  # Or it would still be here.
        if excuse is None and books.limits.get("chain"):
            excuse = "the chain ran out"
        if excuse is None and not (self._could_afford_standby and self.ledger.course.can_afford_any_group()):
            excuse = "max_node_hours left no room for a standby"
        if excuse is None:
            self._violate("P2", "work remains, nothing runs or is queued, and nothing excuses that")
        else:
            self.halts[f"stalled: {excuse}"] += 1
            self._kernel.tell("oracle", f"stalled: {excuse}")

    # --- P4 and P7

    def job_started(self, runner: Process, running: list[Launch]) -> None:
        """History does not say which GPU a job has, so only the node can show that one is oversubscribed."""
        shares: dict[int, Fraction] = defaultdict(Fraction)
        for launch in running:
            if len(set(launch.gpus)) != launch.needs.gpus:
                self._violate("capacity", f"job {launch.name} has the GPUs {launch.gpus} on {runner.runner}")
            for gpu in launch.gpus:
                shares[gpu] += Fraction(str(launch.needs.gpu_share))
                if shares[gpu] > 1:
                    self._violate("capacity", f"jobs hold {shares[gpu]} of GPU {gpu} on {runner.runner}")

    def job_ended(self, runner: Process) -> None:
        since_s = max(self._sealed_s.get(runner.runner or "", math.inf), self.calm_since_s)
        if runner.alive and self._kernel.now > since_s + CONTACT_S:
            self._violate("P4", f"{runner} let a void attempt run on, long after it could read its seal")

    def _watch_call(self, call: Call) -> None:
        if call.process.role == "runner" and "/runners/" in call.subject:
            stream = call.subject.split("/runners/")[1].split("/")[1:2]
            if stream and stream[0] != call.process.runner:
                self._violate("P7", f"{call.process} touches another runner's stream: {call.subject}")

    def check_end(self) -> None:
        self.ledger.check_finish()
        check_runs(self.books, self._world.runs, all_recorded=True)
        self._pass_on()
        self._check_spending()
        for job in self.books.jobs.values():
            timeouts = [each for each in job.assignments if each.outcome == "timeout"]
            if any(each.needs["timeout_s"] > plan_of(each.command).seconds for each in timeouts):
                self._violate("P3", f"job {job.name} needs less than its timeout, and is said to pass it")
        for stream, commits in self.ledger.streams.items():
            names = [
                path for path in self._world.fs.files if f"/{stream}/" in path and path.endswith(".jsonl")
            ]
            if len(names) != len(commits):
                self._violate("P5", f"{len(commits) - len(names)} numbers of {stream} are free again")

"""What may happen to a job: P3, P4, P8, dependency order and node capacity."""

from collections.abc import Callable
from itertools import count
from typing import Any

from chaos.checker.books import ENDED, Assignment, Books, Gate, Job, Runner, load_of
from chaos.checker.commits import Event, ids
from chaos.checker.definitions import Definitions


class JobRules:
    """A method for each type of event, named after it."""

    def __init__(self, books: Books, read_job_file: Callable[[str], bytes]) -> None:
        self.books = books
        self._definitions = Definitions(read_job_file)
        self._serials = count(1)
        self.begin_commit()

    def begin_commit(self) -> None:
        self._open_gates: set[Gate] = set()
        self._resubmitted: set[int] | None = None
        self._host_excluded = False

    def _jobs(self, ranges: Any) -> list[Job]:
        for job in ids(ranges):
            if job not in self.books.jobs:
                self.books.flag("P5", f"job {job} is not materialized")
        return [self.books.jobs[job] for job in ids(ranges) if job in self.books.jobs]

    # --- The submitter's events

    def Added(self, event: Event) -> None:
        if event["batch"] in self._definitions.batch_firsts:
            self.books.flag("P3", f"batch {event['batch']} is added twice")
        self._definitions.batch_firsts[event["batch"]] = event["first"]
        self.books.total += sum(event["counts"])

    def Materialized(self, event: Event) -> None:
        for job in range(event["first"], event["first"] + event["count"]):
            if job in self.books.jobs or job in self.books.omitted:
                self.books.flag("P3", f"job {job} is materialized twice, or after its removal")
            self.books.jobs[job] = self._definitions.job(event["chunk"], event["chunk_first"], job)
        self.Canceled({"jobs": event.get("canceled", ()), "reason": "dependency"})

    def Redefined(self, event: Event) -> None:
        self._open_gates.clear()
        if not self.books.granted("UpdateRequested"):
            self.books.flag("P3", "jobs are redefined unasked")
        for chunk, first in event.get("files", {}).items():
            for job in filter(None, map(self.books.jobs.get, self._definitions.ids(chunk, first))):
                new = self._definitions.job(chunk, first, job.id)
                if new.name != job.name:
                    self.books.flag("P5", f"job {job.name} is renamed to {new.name}")
                job.command, job.needs, job.gates, job.chunk = new.command, new.needs, new.gates, chunk
                job.is_call = new.is_call
        self._resubmitted = None

    def Removed(self, event: Event) -> None:
        self.books.ever_removed.update(ids(event["jobs"]))
        for job in self._jobs(event["jobs"]):
            if job.state == "held" or not (job.stopped_to == "remove" or self._is_removed(job.id)):
                self.books.flag("P3", f"job {job.name} is {job.state}, and is removed without cause")
            job.state, job.stopped_to = "removed", None

    def Dropped(self, event: Event) -> None:
        jobs = self.books.omitted if event.get("removed") else self.books.dropped
        if event.get("undo"):
            jobs.difference_update(ids(event["jobs"]))
            return
        jobs.update(ids(event["jobs"]))
        if event.get("removed"):
            self.books.ever_removed.update(ids(event["jobs"]))
            if not all(map(self._is_removed, ids(event["jobs"]))):
                self.books.flag("P3", "unmaterialized jobs are removed unasked")

    def Resized(self, event: Event) -> None:
        for job in ids(event["jobs"]):
            if job in self.books.jobs:
                self.books.jobs[job].needs = self.books.jobs[job].needs | event["resize"]

    def Assigned(self, event: Event) -> None:
        books = self.books
        runner = books.runners[event["runner"]]
        if runner.seal or not runner.slots:
            books.flag("P3", f"runner {runner.id} gets work though it is sealed or was never admitted")
        team = [books.runners[name] for name in event.get("partners", ())]
        team = [runner, *team] if event.get("alone") else []
        if runner.exclusive_job is not None or any(
            each.held or each.exclusive_job is not None for each in team
        ):
            books.flag("capacity", f"a job that needs whole nodes shares runner {runner.id} or a partner")
        bound = dict(event.get("after", ()))
        for job in self._jobs(event["jobs"]):
            if job.state == "held":
                books.flag("P4", f"job {job.name} is handed out while {job.assignments[-1].runner.id} has it")
            elif job.state != "waiting":
                books.flag("P3", f"job {job.name} is {job.state}, and is handed out again unasked")
            if not job.rerun and not job.may_start:
                books.flag("P3", f"job {job.name} has rerun = false, and is handed out after it started")
            self._check_gates(job, bound)
            job.state = "held"
            if event["chunk"] != job.chunk:
                books.flag("P3", f"job {job.name} is handed out with a definition that it has no more")
            definition = job.command, job.gates, next(self._serials)
            job.assignments.append(
                Assignment(runner, event["attempt"], event["needs"], bound, team, *definition)
            )
            runner.held[job.id] = job.assignments[-1]
            for each in team:
                each.exclusive_job = job.id
        self._check_pools(event["needs"])

    def _check_pools(self, needs: dict[str, Any]) -> None:
        """P8. A job that a runner holds may start at any moment, so it counts as running."""
        books, limits = self.books, self.books.limits
        if not (needs.get("uses") or needs.get("max_running") or limits.get("max_running")):
            return
        held = [each.needs for runner in books.runners.values() for each in runner.held.values()]
        for pool, _ in needs.get("uses", ()):
            used = sum(dict(each.get("uses", ())).get(pool, 0) for each in held)
            if used > limits.get("pools", {}).get(pool, 0):
                books.flag("P8", f"jobs hold {used} of the pool {pool}, which is more than it has")
        if needs.get("max_running"):
            key, most = needs["max_running"]
            if sum(each.get("max_running", (None,))[0] == key for each in held) > most:
                books.flag("P8", f"more than {most} jobs of {key} are handed out")
        if len(held) > limits.get("max_running", len(held)):
            books.flag("P8", f"{len(held)} jobs are handed out; max_running is {limits['max_running']}")

    def _check_gates(self, job: Job, bound: dict[int, int]) -> None:
        for gate in job.gates:
            if gate in self._open_gates:
                continue
            wanted = ENDED if gate.any_outcome else ("succeeded", "removed")
            for blocker in ids(gate.spans):
                if blocker not in bound and (state := self.books.state_of(blocker)) not in wanted:
                    self.books.flag(
                        "order", f"job {job.name} is handed out while blocker {blocker} is {state}"
                    )
                    return
            if not bound:
                self._open_gates.add(gate)

    def Stopped(self, event: Event) -> None:
        for job in self._jobs(event["jobs"]):
            then = "remove" if event.get("remove") else event["then"]
            asked = {"redo": self._is_resubmitted, "cancel": self._is_canceled}.get(then)
            if not (asked(job) if asked else self._is_removed(job.id)):
                self.books.flag("P3", f"job {job.name} is stopped unasked")
            was_outdated = "updates" in self.books.features and job.stopped_to in ("redo", "discard")
            job.stopped_to = "discard" if then == "cancel" and was_outdated else then

    def Released(self, event: Event) -> None:
        runner = self.books.runners[event["runner"]]
        if runner.seal is None:
            self.books.flag("P4", f"the jobs of runner {runner.id} are freed without a seal")
        if sorted(runner.held) != sorted(ids(event.get("lost", ())) + ids(event.get("returned", ()))):
            self.books.flag("P3", f"runner {runner.id} is released with other jobs than it holds")
        own = runner.seal is not None and runner.seal["by_runner"]
        for job, held in list(runner.held.items()):
            outcome = "lost" if held.started else "returned" if own else "unheard"
            self._let_go(runner, job, outcome, "unruled" if held.started else "waiting")
        runner.released = True

    def HostExcluded(self, event: Event) -> None:
        self._host_excluded = True
        runners = self.books.runners.values()
        there = {runner.id for runner in runners if runner.joined["process"]["host"] == event["host"]}
        for job in self.books.jobs.values():
            job.failed_on = [name for name in job.failed_on if name not in there]

    def Requeued(self, event: Event) -> None:
        self._open_gates.clear()
        reason = event["reason"]
        for job in self._jobs(event["jobs"]):
            last = job.assignments[-1].outcome if job.assignments else None
            stopped_to = "cancel" if job.stopped_to == "discard" else None
            if reason in ("resubmit", "restored"):
                allowed = job.stopped_to in ("redo", "discard") or self._is_resubmitted(job)
                allowed = allowed and (job.state == "removed") == (reason == "restored")
                job.failed_on, job.may_start, job.resubmits = [], True, job.resubmits + 1
            elif reason == "bad_node":
                allowed = self._host_excluded and job.state != "succeeded"
            elif reason == "retry":
                allowed = job.state == "unruled" and self._may_retry(job)
            elif reason == "dependency":
                allowed = job.state == "waiting"
            else:
                causes = ("out_of_memory",) if reason == "memory" else ("interrupted", "lost")
                allowed = job.state == "unruled" and last in causes
            if job.state == "held":
                self.books.flag("P4", f"job {job.name} is put back in line while a runner has it")
            elif not allowed:
                self.books.flag("P3", f"job {job.name} is {job.state}, and nothing allows a '{reason}' rerun")
            job.state, job.stopped_to = "waiting", stopped_to

    def Failed(self, event: Event) -> None:
        for job in self._jobs(event["jobs"]):
            if job.state != "unruled":
                self.books.flag("P3", f"job {job.name} is {job.state}, and is declared failed")
            elif not event.get("reason") and (not job.failed_on or self._may_retry(job)):
                self.books.flag("P3", f"job {job.name} is declared failed with a retry left")
            job.state = "failed"
            self.books.failures += 1

    def Canceled(self, event: Event) -> None:
        for job in self._jobs(event["jobs"]):
            if event["reason"] == "dependency":
                blockers = (each for gate in job.gates if not gate.any_outcome for each in ids(gate.spans))
                allowed = any(self.books.state_of(each) in ("failed", "canceled") for each in blockers)
                allowed = allowed or self._is_canceled_with(job, event)
            else:
                allowed = job.stopped_to == "cancel" or self._is_canceled(job)
            if not allowed or job.state in ("held", "succeeded"):
                self.books.flag("P3", f"job {job.name} is {job.state}, and is canceled without cause")
            job.state, job.stopped_to = "canceled", None

    def _is_canceled_with(self, job: Job, event: Event) -> bool:
        together = set(ids(event["jobs"]))
        return any(not together.isdisjoint(ids(gate.spans)) for gate in job.gates if not gate.any_outcome)

    def _may_retry(self, job: Job) -> bool:
        last, codes = job.assignments[-1], job.needs.get("retry_on")
        if last.outcome not in ("failed", "timeout") or (codes and last.exit_code not in codes):
            return False
        return job.rerun and len(job.failed_on) <= int(last.needs.get("retries", 0))

    def _is_canceled(self, job: Job) -> bool:
        asked = [request.get("jobs") for request in self.books.granted("CancelRequested")]
        return any(spans is None or any(a <= job.id < b for a, b in spans) for spans in asked)

    def _is_removed(self, job: int) -> bool:
        asked = (request.get("removed", ()) for request in self.books.granted("UpdateRequested"))
        return any(start <= job < stop for spans in asked for start, stop in spans)

    def _is_resubmitted(self, job: Job) -> bool:
        """Named by a request that this commit grants, or downstream of such a job."""
        if self._resubmitted is None:
            reached = {job for each in self.books.granted("ResubmitRequested") for job in ids(each["jobs"])}
            for update in self.books.granted("UpdateRequested"):
                reached.update(ids(update.get("rerun", ())))
                # So are its new jobs, and those that were canceled and that it has freed.
                owned = ids(update["jobs"])
                reached.update(
                    job for job in owned if self.books.state_of(job) in ("unmaterialized", "canceled")
                )
            # A dropped job's blockers are not in history, so it may be a link.
            links = set(self.books.dropped) if reached else set()
            links |= {job for job in range(self.books.total) if job not in self.books.jobs and reached}
            size = 0
            while size != len(reached):
                size, upstream = len(reached), reached | links
                gates = {gate for each in self.books.jobs.values() for gate in each.gates}
                hit = {gate for gate in gates if not upstream.isdisjoint(ids(gate.spans))}
                reached |= {each.id for each in self.books.jobs.values() if not hit.isdisjoint(each.gates)}
            self._resubmitted = reached
        return job.id in self._resubmitted

    # --- A runner's events

    def Started(self, runner: Runner, event: Event) -> None:
        held = runner.held.get(event["job"])
        if held is None or held.started or held.attempt != event["attempt"]:
            self.books.flag("P4", f"attempt {event['attempt']} of job {event['job']} starts unassigned")
            return
        job = self.books.jobs[event["job"]]
        for blocker, attempt in held.bound.items():
            tries = self.books.jobs[blocker].assignments
            if not any(each.attempt == attempt and each.outcome == "succeeded" for each in tries):
                self.books.flag("order", f"job {job.name} starts before blocker {blocker} has succeeded")
        job.starts, job.may_start, held.started = job.starts + 1, False, True
        if held.attempt != job.starts:
            self.books.flag("P5", f"start {job.starts} of job {job.name} is called attempt {held.attempt}")
        runner.running += 1
        runner.load = [used + more for used, more in zip(runner.load, load_of(held.needs), strict=True)]
        if any(used > room for used, room in zip(runner.load, runner.room, strict=True)):
            self.books.flag("capacity", f"CPUs, memory and GPUs {runner.load} are used of {runner.room}")

    def Ended(self, runner: Runner, event: Event) -> None:
        held, outcome = runner.held.get(event["job"]), event["outcome"]
        if held is None or not held.started or held.attempt != event["attempt"]:
            self.books.flag("P4", f"attempt {event['attempt']} of job {event['job']} ends without running")
            return
        job, held.exit_code = self.books.jobs[event["job"]], event.get("exit_code")
        if outcome in ("failed", "timeout"):
            job.failed_on.append(runner.id)
        if outcome == "canceled" and job.stopped_to is None:
            self.books.flag("P3", f"job {job.name} ends as canceled, unasked")
        if outcome == "succeeded" and job.is_call:
            held.value = event.get("value")
            if held.value is None:
                self.books.flag("P3", f"call {job.name} succeeds with no value")
        if outcome == "succeeded" and runner.allocation is not None:
            self.books.allocations[runner.allocation].achieved = True
        self._let_go(runner, job.id, outcome, outcome if outcome in ("succeeded", "canceled") else "unruled")

    def Returned(self, runner: Runner, event: Event) -> None:
        for job in ids(event["jobs"]):
            if job not in runner.held or runner.held[job].started:
                self.books.flag("P4", f"job {job} is returned though it started, or is not this runner's")
            else:
                self._let_go(runner, job, "returned", "waiting")

    def _let_go(self, runner: Runner, job: int, outcome: str, state: str) -> None:
        held = runner.held.pop(job)
        held.outcome, self.books.jobs[job].state = outcome, state
        for each in held.team:
            each.exclusive_job = None
        if held.started:
            runner.running -= 1
            runner.load = [used - less for used, less in zip(runner.load, load_of(held.needs), strict=True)]

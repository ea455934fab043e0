"""The workflow's course and its spending: P6, the truth of each pause, and the finish."""

from chaos.checker.books import ENDED, Allocation, Books
from chaos.checker.commits import Event, ids

BARREN_FOR_PAUSE = 3
GENERATIONS_AHEAD = 10


class CourseRules:
    """A method for each type of event, named after it."""

    def __init__(self, books: Books) -> None:
        self.books = books

    def Created(self, event: Event) -> None:
        self.books.local = event["settings"]["backend"] == "local"
        self.Configured(event["settings"])

    def FeatureEnabled(self, event: Event) -> None:
        self.books.features.update(event["features"])

    def Relocated(self, event: Event) -> None:
        self.books.relocations += 1

    def NodesReconfigured(self, event: Event) -> None:
        self.books.node_settings = event["change"]["file"]

    def Acknowledged(self, event: Event) -> None:
        """What came with a request is in force once that is answered."""
        books = self.books
        features, relocations = books.asked_under.pop(event["request"], (set(), 0))
        books.features_in_force |= features
        books.relocations_in_force = max(books.relocations_in_force, relocations)

    def Configured(self, event: Event) -> None:
        books = self.books
        books.groups, books.limits = event["groups"], event.get("limits", {})
        books.most_nodes = max(books.most_nodes, books.node_limit())

    def Admitted(self, event: Event) -> None:
        runner = self.books.runners[event["runner"]]
        runner.slots = max(runner.slots, event["slots"])
        if event.get("allocation") is not None:
            runner.allocation = event["allocation"]
            self.books.allocations[event["allocation"]].admitted = True
        elif runner.allocation is None and runner.joined.get("token") is not None:
            self.books.flag("P6", f"runner {runner.id} is admitted, and its allocation is not on record")

    def Assigned(self, event: Event) -> None:
        books = self.books
        limit, number = books.limits.get("max_failures"), books.runners[event["runner"]].allocation
        joined = books.runners[event["runner"]].joined
        if not books.features_in_force.issubset(joined.get("features", ())):
            books.flag("P3", f"runner {event['runner']} lacks a feature of the workflow, and gets work")
        if joined.get("relocations", 0) < books.relocations_in_force:
            books.flag("P3", f"runner {event['runner']} gets work that it would run in the old place")
        if joined.get("node_settings", "") != books.node_settings:
            books.flag("P3", f"runner {event['runner']} gets work that it would run with the old settings")
        if books.paused or books.finished:
            books.flag("P6", "a job is handed out while the workflow is paused or finished")
        elif limit is not None and books.failures >= max(limit, 1):
            books.flag("P6", f"a job is handed out after {books.failures} failures; max_failures is {limit}")
        if number is not None and (books.allocations[number].condemned or books.allocations[number].ended):
            books.flag("P6", f"allocation {number} is condemned or over, and gets work")

    def AllocationIntended(self, event: Event) -> None:
        books = self.books
        books.allocations[event["number"]] = Allocation(event, bool(event.get("after")))
        if event.get("adopted") or books.local:
            return
        if books.paused or books.finished:
            books.flag("P6", "an allocation is ordered while the workflow is paused or finished")
        live = [
            each for each in books.allocations.values() if not (each.ended or each.waits or each.condemned)
        ]
        if event.get("ahead"):
            nodes = sum(each.intent["nodes"] for each in live if each.is_waiting_successor)
            limit = books.limits.get("queue_ahead", GENERATIONS_AHEAD * books.node_limit())
            if nodes > limit:
                books.flag("P6", f"{nodes} nodes are queued ahead; queue_ahead is {limit}")
        elif not event.get("after"):
            live = [each for each in live if not each.is_waiting_successor]
            for group in (event["group"], None):
                nodes = sum(each.intent["nodes"] for each in live if group in (None, each.intent["group"]))
                if nodes > books.node_limit(group):
                    books.flag("P6", f"{nodes} nodes are ordered; max_nodes is {books.node_limit(group)}")
        hours = books.limits.get("max_node_hours")
        if hours is not None and (used := self.reserved_node_s() / 3600) > hours + 1e-6:
            books.flag("P6", f"{used:.4g} node-hours are spent or reserved; max_node_hours is {hours}")

    def reserved_node_s(self) -> float:
        return sum(
            each.ended.get("seconds", 0) * each.intent["nodes"] if each.ended else each.node_s
            for each in self.books.allocations.values()
            if each.ended or each.admitted or not each.condemned
        )

    def can_afford_any_group(self) -> bool:
        """Whether one more allocation is within max_node_hours, whichever group it is for."""
        hours, groups = self.books.limits.get("max_node_hours"), self.books.groups.values()
        dearest_s = max(each.get("nodes_per_allocation", 1) * each.get("walltime_s", 0) for each in groups)
        return hours is None or self.reserved_node_s() + dearest_s <= hours * 3600

    def AllocationQueued(self, event: Event) -> None:
        self.books.allocations[event["number"]].slurm_id = event["slurm_id"]

    def AllocationObserved(self, event: Event) -> None:
        self.books.allocations[event["number"]].waits &= event["state"] != "running"
        self.books.allocations[event["number"]].started |= event["state"] == "running"

    def StandbyMoved(self, event: Event) -> None:
        self.books.allocations[event["number"]].waits = bool(event["after"])

    def Condemned(self, event: Event) -> None:
        for number in event["numbers"]:
            self.books.allocations[number].condemned = True

    def AllocationEnded(self, event: Event) -> None:
        allocation = self.books.allocations[event["number"]]
        allocation.ended = event
        seals = (each.seal for each in self.books.runners.values() if each.allocation == event["number"])
        if event.get("barren") and any(seal and seal.get("preempted") for seal in seals):
            self.books.flag("P2", f"allocation {event['number']} was preempted, and counts as wasted")
        self.books.barren += bool(event.get("barren")) and not allocation.achieved

    def Paused(self, event: Event) -> None:
        books, cause = self.books, event["cause"]
        limit = books.limits.get("max_failures")
        true = {
            "requested": bool(books.granted("PauseRequested")),
            "max_failures": limit is not None and books.failures >= limit,
            "max_node_hours": not self.can_afford_any_group(),
            "no_progress": books.barren >= BARREN_FOR_PAUSE,
        }
        if not true.get(cause, True):
            books.flag("P2", f"the workflow pauses for '{cause}', which history does not bear out")
        books.paused = event

    def Resumed(self, event: Event) -> None:
        books = self.books
        if not books.applying:
            books.flag("P6", "the workflow resumes unasked")
        books.paused, books.failures, books.barren = None, 0, 0

    def Reopened(self, event: Event) -> None:
        self.books.finished, self.books.failures, self.books.barren = None, 0, 0

    def Closing(self, event: Event) -> None:
        self.books.paused = None

    def Finished(self, event: Event) -> None:
        books = self.books
        states = {books.state_of(job) for job in range(books.total)}
        if not states.issubset(ENDED):
            books.flag("P3", f"the workflow finishes with jobs that are {sorted(states.difference(ENDED))}")
        elif event["verdict"] == "succeeded" and states - {"succeeded", "removed"}:
            books.flag("P3", "the workflow is said to have succeeded, and not every job has")
        books.finished = event["verdict"]
        if "updates" in books.features:
            self._check_successes_are_current()

    def _check_successes_are_current(self) -> None:
        """Each ran the command that the job has now, and after the last success of each job that it needs."""
        books = self.books
        succeeded = {job.id: job for job in books.jobs.values() if job.state == "succeeded"}
        for job in succeeded.values():
            last = job.assignments[-1]
            if last.command != job.command:
                books.flag("P3", f"job {job.name} counts as succeeded, and ran a command that it has no more")
            if not job.rerun:
                continue
            needed = (each for gate in job.gates if not gate.any_outcome for each in ids(gate.spans))
            for blocker in filter(None, map(succeeded.get, needed)):
                if blocker.assignments[-1].serial > last.serial:
                    books.flag("order", f"job {job.name} did not run again after job {blocker.name} did")

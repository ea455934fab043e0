"""Reads commits in the order of history, and checks that there is only one such order: P5."""

from collections.abc import Callable

from chaos.checker.books import Books, Runner
from chaos.checker.commits import CONTROL, Commit, Event
from chaos.checker.course_rules import CourseRules
from chaos.checker.job_rules import JobRules

BY_USERS = ("Created", "FeatureEnabled", "Relocated")


class Ledger:
    """Give it each stream's commits in order, a runner's before the control commit whose cut covers them."""

    def __init__(self, read_job_file: Callable[[str], bytes]) -> None:
        self.books = Books()
        self.course = CourseRules(self.books)
        self.order: list[tuple[str, int]] = []  # Of history.
        self.streams: dict[str, list[Commit]] = {}
        self.epoch = 0
        self.holder: Event | None = None
        self._jobs = JobRules(self.books, read_job_file)
        self._read: dict[str, int] = {}

    def add(self, commit: Commit) -> None:
        books, stream = self.books, self.streams.setdefault(commit.stream, [])
        books.where = f"{commit.stream} commit {commit.number}"
        if commit.number != len(stream) + 1:
            books.flag("P5", f"it follows commit {len(stream)}: a number is missing or was won twice")
        else:
            if commit.header["previous"] != (stream[-1].header["id"] if stream else ""):
                books.flag("P5", "it does not name the commit before it")
            if commit.stream != CONTROL:
                self._check_writer(commit, stream)
            stream.append(commit)
            if commit.stream == CONTROL:
                try:
                    self._add_control(commit)
                except KeyError as error:
                    books.flag("P5", f"it refers to {error}, which history does not have")
        books.where = ""

    def check_finish(self) -> None:
        """For a workflow that has had the time, and every `resume`, that it needs."""
        books = self.books
        if books.finished is None:
            cause = f"paused ({books.paused['cause']})" if books.paused else "not finished"
            books.flag("P1", f"the workflow is {cause}")
        for request in books.requests.values():
            books.flag("P1", f"{request['type']} {request['id']} was never answered")
        for name, commits in self.streams.items():
            unread = commits[self._read.get(name, 0) :] if name != CONTROL else ()
            if books.finished and any(event["type"] == "Ended" for each in unread for event in each.events):
                books.flag("P3", f"runner {name} committed a result that never became history")

    def _check_writer(self, commit: Commit, earlier: list[Commit]) -> None:
        if earlier and any(event["type"] == "Sealed" for event in earlier[-1].events):
            self.books.flag("P4", "it follows a seal")
        if commit.header["writer"] != commit.stream and [e["type"] for e in commit.events] != ["Sealed"]:
            self.books.flag("P7", "another than the runner wrote it, and it is not a seal")

    def _add_control(self, commit: Commit) -> None:
        books, events, where = self.books, commit.events, self.books.where
        self._check_lease(commit)
        for name, last in commit.header.get("cut", {}).items():
            first, commits = self._read.get(name, 0), self.streams.get(name, [])
            if not first < last <= len(commits):
                books.flag("P5", f"its cut takes {name} from {first} to {last}, of {len(commits)} commits")
                continue
            self._read[name] = last
            for covered in commits[first:last]:
                self._add_runner(covered, commit.number)
            books.where = where
        self.order.append((CONTROL, commit.number))
        # A request's effects come before its answer, in the same commit.
        answers = [event for event in events if event["type"] == "Acknowledged"]
        books.applying = [request for answer in answers if (request := self._answer(answer))]
        self._jobs.begin_commit()
        for event in events:
            kind = event["type"]
            if kind.endswith("Requested") and event["id"] not in books.answered:
                books.requests.setdefault(event["id"], event)
                books.asked_under.setdefault(event["id"], (set(books.features), books.relocations))
            for rules in (self.course, self._jobs):
                if rule := getattr(rules, kind, None):
                    rule(event)

    def _check_lease(self, commit: Commit) -> None:
        epoch, kinds = commit.header.get("epoch", 0), [event["type"] for event in commit.events]
        if not epoch:
            if commit.header.get("cut") or not all(k in BY_USERS or k.endswith("Requested") for k in kinds):
                self.books.flag("P5", "it decides something without the lease")
            return
        if kinds[:1] == ["LeaseAcquired"]:
            if commit.events[0]["epoch"] != self.epoch + 1:
                self.books.flag("P5", f"epoch {commit.events[0]['epoch']} follows epoch {self.epoch}")
            self.epoch, self.holder = commit.events[0]["epoch"], commit.events[0]
        if epoch != self.epoch or self.holder is None:
            self.books.flag("P5", f"epoch {epoch} wrote it after losing the lease")
        elif kinds[:1] != ["LeaseAcquired"] and not self.books.features <= set(
            self.holder.get("features", ())
        ):
            self.books.flag("P5", f"epoch {epoch} decides, and lacks a feature that the workflow uses")
        if "LeaseReleased" in kinds:
            self.holder = None

    def _answer(self, answer: Event) -> Event | None:
        request = self.books.requests.pop(answer["request"], None)
        self.books.answered.add(answer["request"])
        if request is None:
            self.books.flag("P3", f"request {answer['request']} is applied twice, or was never made")
        elif answer.get("error") or request["type"] in ("CancelRequested", "PauseRequested"):
            pass  # Refusing and stopping are right whatever the user saw.
        elif any(self._read.get(name, 0) < number for name, number in request["seen"].items()):
            self.books.flag("P5", f"request {request['id']} is applied before what its user saw was read")
        return None if answer.get("error") else request

    def _add_runner(self, commit: Commit, position: int) -> None:
        books = self.books
        books.where = f"{commit.stream} commit {commit.number}"
        self.order.append((commit.stream, commit.number))
        if commit.header.get("position", 0) >= position:
            books.flag("P5", f"it has read control commit {position}, whose cut covers it")
        for event in commit.events:
            kind = event["type"]
            if kind == "Joined":
                books.runners[commit.stream] = Runner(commit.stream, event)
            elif kind == "Sealed":
                runner = books.runners[commit.stream]
                runner.seal = event
                if event["by_runner"] and runner.running:
                    books.flag("P4", "the runner seals its stream while jobs run")
            elif kind in ("Started", "Ended", "Returned"):
                getattr(self._jobs, kind)(books.runners[commit.stream], event)

"""P9: damage a running workflow's folder, stop it, salvage it, and finish the work in the new folder."""

import re
from random import Random

from chaos.checker.books import Job
from chaos.simulator.disk import MemoryCodec, SimDisk
from chaos.simulator.user import RESUMES_MAX, User
from chaos.simulator.world import World
from walkaway.api.salvage.job_files import LOST_COMMAND
from walkaway.api.salvage.rebuild import Rebuilt, rebuild
from walkaway.api.salvage.stop import end_allocations
from walkaway.common.ranges import ids_in
from walkaway.eventstore.fold.definitions import Definitions
from walkaway.eventstore.fold.state import SUCCEEDED, State
from walkaway.eventstore.fold.validate import state_problems
from walkaway.eventstore.history.reader import History
from walkaway.eventstore.log.store import Store

SALVAGED = "/salvaged"
_REPEATING_REQUEST = re.compile(rb'"type":"(Resubmit|Update)Requested"')


class Damage:
    def __init__(self, world: World, rng: Random) -> None:
        self._world = world
        self._rng = rng
        self._gone: list[bytes] = []  # What the damaged files held.
        self._needed_attempt: dict[int, int] = {}  # By job: no success of an earlier one counts.
        self._proved: set[int] = set()
        self._may_be_repeated = False
        self._was_ever_repeated = False

    def strike(self) -> None:
        world, rng, books = self._world, self._rng, self._world.oracle.books
        self._needed_attempt = {job.id: _first_attempt_that_counts(job) for job in books.jobs.values()}
        self._proved = {
            job.id for job in books.jobs.values() if job.state == "succeeded" and not job.stopped_to
        }
        self._may_be_repeated = bool(books.requests)
        self._was_ever_repeated = any(_REPEATING_REQUEST.search(data) for data in world.fs.files.values())
        world.oracle.stand_down()
        world.fs.on_link = self._note_link
        world.is_damaged = True
        paths = [path for path in world.fs.files if not path.endswith(".tmp")]  # The oldest come first.
        kind = rng.choice(("a file is deleted", "a file is zeroed", "a file is cut short", "an age purge"))
        if kind == "an age purge":
            victims = paths[: rng.randint(2, max(2, len(paths) * 2 // 3))]
        else:
            newsworthy = [path for path in paths if world.fs.files[path].count(b"\n") != 1]
            victims = rng.sample(newsworthy, min(rng.choice((1, 1, 1, 2, 5)), len(newsworthy)))
        world.faults[kind] += 1
        for path in victims:
            world.kernel.tell("FAULT", f"{kind}: {path}")
            data = world.fs.files[path]
            self._gone.append(data)
            if kind == "a file is zeroed":
                world.fs.files[path] = bytes(len(data))
            elif kind == "a file is cut short":
                world.fs.files[path] = data[: rng.randrange(len(data) or 1)]
            else:
                world.fs.delete(path)

    def _note_link(self, _: object, __: str, data: bytes) -> None:
        if _REPEATING_REQUEST.search(data):
            self._may_be_repeated = self._was_ever_repeated = True

    def recover(self) -> None:
        world = self._world
        self._stop()
        rebuilt = None if world.kernel.violations else self._salvage()
        if rebuilt is None and len(self._gone) == 1 and self._proved and not world.kernel.violations:
            world.kernel.violate("P9", "one file is lost, and nothing could be salvaged")
        if rebuilt is not None and not world.kernel.violations:
            self._check_results(rebuilt)
            if rebuilt.evidence.has_settings:  # Otherwise the user has to give them again.
                self._finish(rebuilt)
            elif len(self._gone) == 1:
                world.kernel.violate("P9", "one file is lost, and the settings with it")

    def _stop(self) -> None:
        world, kills_all = self._world, self._rng.random() < 0.4  # Then no runner tells how its jobs ended.
        for process in list(world.processes.values()):
            if kills_all or process in world.workers or process.role not in ("runner", "submitter"):
                process.kill()
        for _ in range(RESUMES_MAX):  # As a user who is told to try again would.
            process = world.new_process(world.login, "cancel", None)
            world.start(process, lambda process=process: end_allocations(world.scheduler(process), process))
            world.run_until_quiet()
            if process.exit_code == 0:
                return

    def _salvage(self) -> Rebuilt | None:
        world, found = self._world, []
        world.run_for(max(world.fs.full_until_s - world.kernel.now, 0) + 1)
        world.fs.on_link = lambda *_: None
        for folder in ("", "/events", "/events/runners", "/jobs"):
            world.fs.add(SALVAGED + folder, None)
        process = world.new_process(world.login, "salvage", None)

        def main() -> None:
            disk = SimDisk(world.fs, process)
            old, new = Store(world.root, disk, process), Store(SALVAGED, disk, process)
            found.append(rebuild(old, new, MemoryCodec, process.identity, lambda *_: True, world.root))

        world.start(process, main)
        world.run_until_quiet()
        return found[0] if found else None

    def _definitions(self, rebuilt: Rebuilt) -> Definitions:
        return Definitions(rebuilt.state, lambda name: self._world.fs.files[f"{SALVAGED}/jobs/{name}"])

    def _check_results(self, rebuilt: Rebuilt) -> None:
        state, definitions, violate = rebuilt.state, self._definitions(rebuilt), self._world.kernel.violate
        exited_well = {(run.job, run.attempt, run.command) for run in self._world.runs if run.exit_code == 0}
        for job in ids_in(state.select(SUCCEEDED)):
            ref, name = definitions.locate(job), definitions.catalog.name_of(job)
            command = definitions.catalog.chunk(ref).commands[job - ref.first]
            if command != LOST_COMMAND and (name, state.starts(job), command) not in exited_well:
                violate("P9", f"job {name} has succeeded, and no such run of its command exited with 0")
            elif len(self._gone) == 1 and state.starts(job) < self._needed_attempt.get(job, 0):
                violate("P9", f"job {name} was to run again, and its old success stands")
        if len(self._gone) == 1 and not self._may_be_repeated:
            for job in self._proved.difference(ids_in(state.select(SUCCEEDED))):
                is_commit = self._gone[0].startswith(
                    b'{"format"'
                )  # A pack's results are in the snapshot too.
                if not (is_commit and b'"type":"Ended","job":%d,' % job in self._gone[0]):
                    violate("P9", f"the result of job id {job} was not in the lost file, and is gone")

    def _finish(self, rebuilt: Rebuilt) -> None:
        old = self._world
        with World(self._rng.randrange(1 << 30), local=old.local, checked=False) as world:
            for path in (*old.fs.folders, *old.fs.files):
                if path.startswith(SALVAGED):
                    world.fs.add(world.root + path.removeprefix(SALVAGED), old.fs.files.get(path))
            world.pasts, user = old.pasts, User(world)
            if _folded(world) != rebuilt.state and not world.kernel.violations:
                world.kernel.violate("P9", "the new folder folds to another state than salvage reported")
            user.set(max_node_hours=1e6, max_failures=10**6)
            for _ in range(RESUMES_MAX):
                world.run_until_quiet()
                if world.kernel.violations or (state := _folded(world)) is None or state.finished:
                    break
                user.resume()
            else:
                world.kernel.violate("P9", "the salvaged workflow does not finish")
            self._check_repeats(rebuilt, world)
            old.kernel.violations += world.kernel.violations

    def _check_repeats(self, rebuilt: Rebuilt, world: World) -> None:
        definitions, earlier = self._definitions(rebuilt), {run.job for run in self._world.runs}
        again = {run.job for run in world.runs}
        for job, code in enumerate(rebuilt.state.job_states):
            if (name := definitions.catalog.name_of(job)) not in again:
                continue
            if code == SUCCEEDED:
                world.kernel.violate("P9", f"job {name} has its result, and runs again")
            elif name in earlier and not definitions.needs(job).rerun and not self._was_ever_repeated:
                world.kernel.violate("P9", f"job {name} has rerun = false, and starts again after salvage")


def _first_attempt_that_counts(job: Job) -> int:
    is_under_way = job.state == "held" and job.assignments[-1].started and job.stopped_to != "redo"
    return job.starts + (not (is_under_way or job.state == "succeeded"))


def _folded(world: World) -> State | None:
    """From the very start, so that the new folder is proved whole."""
    states: list[State] = []
    process = world.new_process(world.login, "replay", None)

    def main() -> None:
        states.append(History(world.store(process), stop=lambda *_: False, codec=MemoryCodec).state)
        for problem in state_problems(states[0]):
            world.kernel.violate("P9", problem)

    world.start(process, main)
    world.run_until_quiet()
    return states[0] if states else None

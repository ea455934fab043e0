"""A user at the login node. Each command is a process, which can be killed or stalled like any other."""

from collections.abc import Callable
from typing import Any

from msgspec import structs

from chaos.simulator.disk import MemoryCodec
from chaos.simulator.kernel import Process
from chaos.simulator.seams import SimHost
from chaos.simulator.slurm import Stint
from chaos.simulator.world import World
from walkaway.api.sender import write_batch
from walkaway.api.update import plan_update
from walkaway.common.errors import InputError
from walkaway.common.ranges import Ranges
from walkaway.eventstore.fold.definitions import Definitions
from walkaway.eventstore.fold.state import STATE_NAMES, State
from walkaway.eventstore.fold.validate import state_problems
from walkaway.eventstore.format import events as ev
from walkaway.eventstore.history.reader import History
from walkaway.eventstore.log.store import Store
from walkaway.reports.workflow_view import WorkflowView
from walkaway.submitter.from_command import append_request, create, runner_positions, wait_until_applied
from walkaway.workflow.compile.batch import compile_batch
from walkaway.workflow.compile.settings import compile_settings
from walkaway.workflow.model.jobs import Resize
from walkaway.workflow.spec.options import Options
from walkaway.workflow.spec.spec import WorkflowSpec
from walkaway.workflow.update.origin import origin_of, with_first_batch

RESUMES_MAX = 40
RETURN_S = 120.0  # Until the user looks again.

Choice = Ranges | Callable[[State], Ranges]  # Jobs, or how to pick them from the state that the user sees.
_Make = Callable[[Store, State, str, dict[str, int]], ev.AnyRequest | None]


class User:
    def __init__(self, world: World) -> None:
        self._world = world
        self._spec: WorkflowSpec | None = None

    def submit(self, spec: WorkflowSpec) -> Process:
        world, self._spec = self._world, spec
        process = world.new_process(world.login, "submit", None)
        for folder in ("", "/events", "/jobs"):
            world.fs.add(world.root + folder, None)

        def main() -> None:
            settings = compile_settings(
                spec, Options(), cwd="/home", backend="local" if world.local else "slurm"
            )
            groups = {
                name: structs.replace(g, largest_node=world.shape) for name, g in settings.groups.items()
            }
            if (busy := world.slurm.busy) is not None:
                wait_s = busy.forecast_s()
                groups = {name: structs.replace(g, expected_wait_s=wait_s) for name, g in groups.items()}
            store, host = world.store(process), SimHost(world, process)
            draft = compile_batch(spec, Options(), batch=process.token(), groups=groups, earlier=None)
            checksum = write_batch(store, draft)
            if "updates" in store.features:
                origin = origin_of(spec, Options(), settings, draft)
                store.put_job_file(*origin.as_job_file(draft.batch))
                settings = with_first_batch(settings, draft, origin, checksum, {})
            request = ev.AddRequested(process.token(), {}, draft.batch, draft.counts, 0)
            created = ev.Created(process.token(), structs.replace(settings, groups=groups))
            if create(store, host, created, request):
                self._wait_until_applied(process, host, request.id, None)

        world.start(process, main)
        return process

    def add(
        self, spec: WorkflowSpec, *, inside: Stint | None = None, features: tuple[str, ...] = ()
    ) -> Process:
        """With `inside`, a job of that allocation calls it."""

        def make(store: Store, state: State, request: str, seen: dict[str, int]) -> ev.AnyRequest | None:
            catalog = Definitions(state, store.read_job_file).catalog
            try:
                draft = compile_batch(
                    spec, Options(), batch=request, groups=state.settings.groups, earlier=catalog
                )
            except InputError:  # A name is taken, or its blocker is not there yet.
                return None
            write_batch(store, draft)
            batches = len(state.batches)
            return ev.AddRequested(request, seen, draft.batch, draft.counts, batches, {}, inside is not None)

        return self._command("add", make, inside, features)

    def update(self, spec: WorkflowSpec, *, refresh_env: bool = False) -> Process:
        def make(store: Store, state: State, request: str, seen: dict[str, int]) -> ev.AnyRequest | None:
            history = History(store, codec=MemoryCodec)
            history.include_tails()
            if not history.state.batches:
                return None
            try:
                update = plan_update(WorkflowView(history), spec, refresh_env=refresh_env)
            except InputError:  # A job that came by `add` waits for one that is to go.
                return None
            for name, data in update.files.items():
                store.put_job_file(name, data)
            return update.request

        return self._command("update", make, features=("updates", "shared_gates"))

    def cancel(self, jobs: Choice | None = None) -> Process:
        def make(store: Store, state: State, request: str, seen: dict[str, int]) -> ev.AnyRequest | None:
            chosen = jobs(state) if callable(jobs) else jobs
            return None if chosen == () else ev.CancelRequested(request, seen, chosen)

        return self._command("cancel", make)

    def resubmit(self, jobs: Choice, resize: Resize | None = None) -> Process:
        def make(store: Store, state: State, request: str, seen: dict[str, int]) -> ev.AnyRequest | None:
            chosen = jobs(state) if callable(jobs) else jobs
            return ev.ResubmitRequested(request, seen, chosen, resize) if chosen else None

        return self._command("resubmit", make)

    def set(self, groups: dict[str, dict[str, Any]] | None = None, **limits: Any) -> Process:
        return self._command("set", lambda _, __, id, seen: ev.SetRequested(id, seen, groups or {}, limits))

    def relocate(self) -> Process:
        def relocated(state: State) -> ev.Relocated:
            return ev.Relocated(
                state.settings.cwd, f"{state.settings.cwd}2", self._world.root, state.workflow
            )

        return self._command(
            "set", lambda _, __, id, seen: ev.SetRequested(id, seen), None, ("relocation",), relocated
        )

    def pause(self) -> Process:
        return self._command("pause", lambda _, __, id, seen: ev.PauseRequested(id, seen))

    def resume(self, *, clear_hosts: bool = False) -> Process:
        return self._command("resume", lambda _, __, id, seen: ev.ResumeRequested(id, seen, clear_hosts))

    def see_to_the_end(self) -> None:
        """Wait, mend what `why` would name, and check the end. The oracle judges each pause and stall."""
        world, books = self._world, self._world.oracle.books
        for _ in range(RESUMES_MAX):
            world.run_until_quiet()
            if world.kernel.violations or (books.finished and not books.requests):
                break
            world.run_for(RETURN_S)
            cause = books.paused["cause"] if books.paused else None
            if not books.groups and self._spec is not None:
                self.submit(self._spec)
            elif cause == "max_node_hours":
                self.set(max_node_hours=books.limits["max_node_hours"] * 3)
            elif cause == "max_failures":
                self.set(max_failures=books.limits["max_failures"] * 3)
            else:
                self.resume()
        if not world.kernel.violations:
            world.oracle.check_end()
        if not world.kernel.violations:
            self._replay()

    def _replay(self) -> None:
        """P5: from the snapshot and from the very start, the fold gives one state, which is the checker's."""
        world = self._world
        process = world.new_process(world.login, "replay", None)

        def main() -> None:
            quick = world.history(process).state
            whole = History(world.store(process), stop=lambda *_: False, codec=MemoryCodec).state
            if differing := [f for f in State.__struct_fields__ if getattr(quick, f) != getattr(whole, f)]:
                world.kernel.violate("P5", f"the snapshot and a full replay differ in {differing}")
            for problem in state_problems(whole):
                world.kernel.violate("P5", problem)
            for job, code in enumerate(whole.job_states):
                if STATE_NAMES[code] != (ours := world.oracle.books.state_of(job)):
                    world.kernel.violate("P5", f"job {job} folds to {STATE_NAMES[code]}, and is {ours}")

        world.start(process, main)
        world.run_until_quiet()

    def _command(
        self,
        name: str,
        make: _Make,
        inside: Stint | None = None,
        features: tuple[str, ...] = (),
        relocated: Callable[[State], ev.Relocated] | None = None,
    ) -> Process:
        world = self._world
        process = world.new_process(inside.machines[0] if inside else world.login, name, inside)
        world.oracle.outsider_started()

        def main() -> None:
            store, host = world.store(process), SimHost(world, process)
            history = History(store, codec=MemoryCodec)
            history.include_tails()
            if request := make(store, history.state, process.token(), runner_positions(history.state)):
                append_request(store, host, request, features, relocated and relocated(history.state))
                self._wait_until_applied(process, host, request.id, inside)

        world.start(process, main)
        return process

    def _wait_until_applied(
        self, process: Process, host: SimHost, request: str, inside: Stint | None
    ) -> None:
        world = self._world
        scheduler = world.scheduler(process)
        wait_until_applied(
            lambda: world.history(process),
            host,
            scheduler,
            request,
            lambda _, seconds: process.sleep(seconds),
            on_compute_node=bool(inside),
        )

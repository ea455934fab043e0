"""Attempts that are Python calls. Each goes to a worker, and its exit waits for its value to be stored."""

from collections import OrderedDict, deque
from collections.abc import Callable, Iterator

from msgspec.structs import replace

from walkaway.calls.messages import CallRequest
from walkaway.eventstore.format.events import StoredValue
from walkaway.machine.processes import MARK_VARIABLE
from walkaway.runner.core.ports import Exit
from walkaway.runner.execute.environment import Profile
from walkaway.runner.execute.execution import Execution
from walkaway.runner.execute.pipes import Pipes
from walkaway.runner.execute.process_trees import ProcessTree, ProcessTrees
from walkaway.runner.execute.value_writer import PendingValue, ValueWriter
from walkaway.runner.execute.workers import Worker, Workers, needs_own_process

NOT_STORED_EXIT_CODE = 74  # EX_IOERR
RECENT_VALUES_MAX = 4096

_MARK = MARK_VARIABLE.encode()
_ATTEMPT_VARIABLES = (
    b"WALKAWAY_JOB_NAME", b"JADE_JOB_NAME", b"WALKAWAY_ATTEMPT", b"WALKAWAY_SCRATCH", b"WALKAWAY_JOB_DIR",
    _MARK,
)  # fmt: skip


class CallAttempts:
    def __init__(
        self, values_path: str, trees: ProcessTrees, pipes: Pipes, wake: Callable[[], None], hold_s: float
    ) -> None:
        self.workers = Workers(trees, pipes)
        self._pipes = pipes
        self._writer = ValueWriter(values_path, wake, hold_s)
        self._storing: deque[tuple[Execution, Exit, PendingValue]] = deque()
        # By job and attempt. A job that was sent behind its blockers starts before their ends are in history.
        self._recent: OrderedDict[tuple[int, int], StoredValue] = OrderedDict()

    def start(
        self,
        execution: Execution,
        profile: Profile,
        env: dict[bytes, bytes],
        start_worker: Callable[[int], None],
    ) -> None:
        """`start_worker` starts a worker's process for the attempt, with the given standard input."""
        launch = execution.launch
        assert launch.context.calls is not None
        own_env = {name: env[name] for name in _ATTEMPT_VARIABLES}
        recent = {key[0]: self._recent[key] for key in launch.after if key in self._recent}
        request = CallRequest(
            launch.command, launch.context.calls, launch.attempt, own_env, _spool(execution), recent
        )
        alone = needs_own_process(launch)
        if not alone and (worker := self.workers.reuse(launch, profile, execution.cpus, request)):
            execution.tree, execution.pipes, worker.tree.mark = worker.tree, worker.pipes, env[_MARK].decode()
            execution.pipes[0].log, execution.pipes[1].log = execution.out, execution.err
        else:
            worker = Worker(launch, profile, execution.cpus)
            with self.workers.starting(worker, request) as stdin:
                start_worker(stdin)
                worker.tree = execution.tree
            if alone:
                worker.let_go()
        execution.worker = worker

    def answered(self, by_tree: dict[ProcessTree, Execution]) -> Iterator[Execution]:
        """The calls that have ended while their worker stays alive. They are removed from `by_tree`."""
        for worker, record in self.workers.take_answered():
            execution = by_tree.pop(worker.tree)
            for pipe in execution.pipes:
                self._pipes.drain(pipe)
            execution.tree, worker.pipes, execution.pipes = record, execution.pipes, []
            yield execution

    def store(self, execution: Execution, ended: Exit, value: bytes | None) -> bool:
        """Queue a call's value, after which `stored` gives its exit. Returns whether the wait is short."""
        is_soon = value is not None and not self._writer.full
        self._storing.append(
            (execution, ended, self._writer.add(_spool(execution) if value is None else value))
        )
        return is_soon

    def stored(self) -> Iterator[tuple[Execution, Exit, str]]:
        """Each exit with its value. If that could not be stored, a failure and the reason."""
        while self._storing and self._storing[0][2].done:
            execution, ended, value = self._storing.popleft()
            if value.place is None:
                yield (
                    execution,
                    replace(ended, exit_code=ended.exit_code or NOT_STORED_EXIT_CODE),
                    value.error,
                )
                continue
            self._recent[ended.job, execution.launch.attempt] = value.place
            if len(self._recent) > RECENT_VALUES_MAX:
                self._recent.popitem(last=False)
            yield execution, replace(ended, value=value.place), ""

    def close(self, wait_s: float) -> None:
        self.workers.close()
        self._writer.close(wait_s)


def _spool(execution: Execution) -> str:
    """Where a worker puts a large value: beside the attempt's scratch folder, which goes sooner."""
    return f"{execution.scratch}.value.{execution.launch.job}.{execution.launch.attempt}"

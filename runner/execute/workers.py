"""Keeps the processes that run Python calls, so that one call's imports serve the next."""

import contextlib
import os
import shlex
import signal
import socket
import sys
import time
from collections.abc import Iterator

from walkaway.calls import messages
from walkaway.runner.core.ports import Launch
from walkaway.runner.execute.environment import Profile
from walkaway.runner.execute.pipes import Pipe, Pipes
from walkaway.runner.execute.process_trees import ProcessTree, ProcessTrees
from walkaway.workflow.model.calls import FRESH_PROCESS

WORKER_COMMAND = shlex.join([sys.executable, "-P", "-m", messages.WORKER_MODULE])
IDLE_PER_BUSY_MAX = 2  # Workers may wait up to this many times the most that were ever busy at once.
EXIT_WAIT_S = 5.0


class Worker:
    """It serves calls with the same profile, GPUs and pinned CPUs, because a library reads those once."""

    tree: ProcessTree

    def __init__(self, launch: Launch, profile: Profile, cpus: tuple[int, ...]) -> None:
        self.profile = profile
        self.gpus = launch.gpus
        self.cpus = cpus
        self.channel, self.its_end = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self.channel.setblocking(False)
        self.pipes: list[Pipe] = []  # While it is idle. During a call they are the attempt's.
        self.busy = False
        self.leaving = False
        self.declared_memory = bool(launch.needs.memory_bytes)
        self.reply: messages.CallReply | None = None
        self.earlier_cpu_seconds = 0.0

    def send(self, request: messages.CallRequest) -> None:
        self.channel.send(messages.encode(request), socket.MSG_NOSIGNAL)
        self.busy, self.reply = True, None

    def let_go(self) -> None:
        """It exits as any Python program does, once its call has ended."""
        self.leaving = True
        with contextlib.suppress(OSError):
            self.channel.shutdown(socket.SHUT_WR)


def needs_own_process(launch: Launch) -> bool:
    """A call that saves checkpoints installs a signal handler, which must not outlive it."""
    return bool(launch.hosts or launch.needs.checkpoint or launch.command.endswith(FRESH_PROCESS))


class Workers:
    def __init__(self, trees: ProcessTrees, pipes: Pipes) -> None:
        self._trees = trees
        self._pipes = pipes
        self._by_tree: dict[ProcessTree, Worker] = {}
        self._idle: list[Worker] = []  # The longest idle first.
        self._answered: list[Worker] = []
        self._busy_max = 0

    def reuse(
        self, launch: Launch, profile: Profile, cpus: tuple[int, ...], request: messages.CallRequest
    ) -> Worker | None:
        """Give the call to an idle worker, if one suits it."""
        for worker in reversed(self._idle):
            suits = worker.profile is profile and worker.gpus == launch.gpus and worker.cpus == cpus
            if suits and worker.tree.exit_code is None:
                with contextlib.suppress(OSError):  # It has just died, and `forget` will hear of it.
                    worker.send(request)
                    self._idle.remove(worker)
                    worker.declared_memory |= bool(launch.needs.memory_bytes)
                    return worker
        return None

    def make_room(self, launch: Launch, now: float) -> None:
        """Before a new process starts, end the idle workers that hold what it was promised."""
        surplus = len(self._idle) - IDLE_PER_BUSY_MAX * self._busy_max
        for number, worker in enumerate(list(self._idle)):
            shares_gpu = not set(launch.gpus).isdisjoint(worker.gpus)
            if number < surplus or shares_gpu or worker.declared_memory or launch.needs.memory_bytes:
                self._idle.remove(worker)
                self._trees.signal(worker.tree, signal.SIGKILL, now)

    @contextlib.contextmanager
    def starting(self, worker: Worker, request: messages.CallRequest) -> Iterator[int]:
        """Yields the standard input for its process. The caller starts that, and sets the worker's `tree`."""
        try:
            worker.send(request)
            yield worker.its_end.fileno()
        except BaseException:
            worker.channel.close()
            raise
        finally:
            worker.its_end.close()
        self._by_tree[worker.tree] = worker
        self._busy_max = max(self._busy_max, sum(each.busy for each in self._by_tree.values()))
        self._pipes.watch(worker.channel.fileno(), lambda: self._receive(worker))

    def take_answered(self) -> Iterator[tuple[Worker, ProcessTree]]:
        """Workers that have answered and stay alive, each with its call's exit code and usage as a tree."""
        answered, self._answered = self._answered, []
        for worker in answered:
            tree, reply = worker.tree, worker.reply
            assert reply is not None
            # A signal that we sent may not have arrived yet, and it must not hit the next call.
            if worker.leaving or reply.leaving or tree.signalled or tree.exit_code is not None:
                worker.let_go()
                continue
            record = ProcessTree(tree.pid, tree.mark)
            record.exit_code, record.max_rss_kib = reply.exit_code, reply.max_rss_kib
            record.cpu_seconds = max(reply.cpu_seconds - worker.earlier_cpu_seconds, 0)
            worker.busy, worker.earlier_cpu_seconds = False, reply.cpu_seconds
            self._idle.append(worker)
            yield worker, record

    def forget(self, tree: ProcessTree) -> bool:
        """Note that these processes have ended. Returns whether they were a worker that had no call."""
        worker = self._by_tree.pop(tree, None)
        if worker is None:
            return False
        self._receive(worker)
        self._pipes.unwatch(worker.channel.fileno())
        worker.channel.close()
        if worker.busy:
            tree.cpu_seconds = max(tree.cpu_seconds - worker.earlier_cpu_seconds, 0)
            if tree.exit_code == 0 and worker.reply is not None:
                tree.exit_code = worker.reply.exit_code
            return False
        if worker in self._idle:
            self._idle.remove(worker)
        for pipe in worker.pipes:
            self._pipes.take_back(pipe, reusable=False)
        return True

    def close(self) -> None:
        """Call it when no call is running. Workers get a moment to write out their open files."""
        for worker in self._by_tree.values():
            worker.let_go()
        for is_patient in (True, False):
            deadline = time.monotonic() + EXIT_WAIT_S
            while any(not each.busy for each in self._by_tree.values()) and time.monotonic() < deadline:
                time.sleep(0.002)
                for tree in self._trees.collect(time.monotonic()):
                    self.forget(tree)
            if is_patient:
                for tree in self._by_tree:
                    self._trees.signal(tree, signal.SIGKILL, time.monotonic())

    def _receive(self, worker: Worker) -> None:
        try:
            packet = os.read(worker.channel.fileno(), messages.PACKET_BYTES_MAX)
        except BlockingIOError:
            return
        except OSError:
            packet = b""
        if packet:
            worker.reply = messages.decode_reply(packet)
            self._answered.append(worker)
        else:
            self._pipes.unwatch(worker.channel.fileno())

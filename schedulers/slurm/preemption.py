"""How a runner learns that its allocation is preempted, and how long the grace lasts. Nothing here polls.

When the grace begins, Slurm sends CONT and TERM to the allocation's steps, and nothing to its batch script.
On several nodes each runner is a step. On one it is the batch script, so it keeps a step that relays them.
"""

import logging
import os
import re
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Mapping
from queue import SimpleQueue

from walkaway.schedulers.slurm import site_config
from walkaway.schedulers.slurm.commands import call, query_environment

log = logging.getLogger(__name__)

CLOSE_WAIT_S = 5.0

# It lasts until its input ends, and so no longer than the runner.
_RELAY = """
import os, signal, sys
for number in signal.SIGCONT, signal.SIGTERM:
    signal.signal(number, lambda number, _: os.kill(int(sys.argv[1]), number))
for number in signal.SIGUSR1, signal.SIGUSR2:
    signal.signal(number, signal.SIG_IGN)
print("relaying", flush=True)
sys.stdin.read()
"""
_RELAY_OPTIONS = (
    "--job-name=walkaway-preemption", "--nodes=1", "--ntasks=1", "--overlap", "--mem=0", "--gres=none",
    "--mpi=none", "--cpu-bind=none", "--chdir=/",
)  # fmt: skip


class SlurmPreemptionWatch:
    def __init__(self, scheduler_id: str, environ: Mapping[str, str], *, is_step: bool) -> None:
        self.grace_ends_at: float | None = None
        self._scheduler_id = scheduler_id
        self._job_id = environ.get("SLURM_JOB_ID")  # srun takes no array's id.
        self._environ = query_environment(environ)
        self._is_step = is_step
        self._relay: subprocess.Popen[bytes] | None = None
        self._signals: SimpleQueue[None] = SimpleQueue()  # Unlike an Event, it is safe in a signal handler.
        self._is_signalled = False
        self._thread = threading.Thread(target=self._watch, name="preemption", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def signalled(self) -> None:
        self._is_signalled = True
        self._signals.put(None)

    def close(self) -> None:
        if self._is_signalled:
            self._thread.join(CLOSE_WAIT_S)
        if self._relay is not None:  # Left to Slurm, its step would be recorded as canceled.
            try:
                self._relay.communicate(timeout=CLOSE_WAIT_S)
            except subprocess.TimeoutExpired:
                self._relay.kill()

    def _watch(self) -> None:
        if not self._is_step:
            if not site_config.may_preempt(site_config.read_config(self._environ, None)):
                return
            self._start_relay()
            if self._ask():  # The signals came before there was a step to get them.
                os.kill(os.getpid(), signal.SIGTERM)
                return
        self._signals.get()
        self._ask()

    def _start_relay(self) -> None:
        relay = [sys.executable, "-I", "-S", "-c", _RELAY, str(os.getpid())]
        argv, pipe = ["srun", f"--jobid={self._job_id}", *_RELAY_OPTIONS, *relay], subprocess.PIPE
        said = b""
        try:
            process = subprocess.Popen(
                argv, stdin=pipe, stdout=pipe, stderr=subprocess.STDOUT, env=self._environ, cwd="/"
            )
        except OSError as error:
            said = str(error).encode()
        else:
            for line in process.stdout or ():  # A site's wrapper may print a banner first.
                if line.endswith(b"relaying\n"):
                    self._relay = process
                    log.info("a step watches for preemption")
                    return
                said = line
            process.communicate()
        reason = said.decode(errors="replace").strip()
        log.warning(
            "srun could not start the step that watches for preemption, so jobs will be told of a "
            "preemption only when its grace time is over: %s",
            reason,
        )

    def _ask(self) -> bool:
        """Whether it is preempted. Both times are the controller's, so our own clock may be wrong."""
        asked_at, fields = time.monotonic(), "--Format=PreemptTime:20,EndTime:20"
        answer = call(
            ["squeue", "--noheader", "--states=all", f"--jobs={self._scheduler_id}", fields], self._environ
        )
        times = re.search(r"^([1-9]\d*) +(\d+) *$", answer.out, re.MULTILINE)
        if times is None:
            return False
        grace_s = max(int(times[2]) - int(times[1]), 0)
        self.grace_ends_at = asked_at + grace_s
        log.info("the allocation is preempted, and has %d s of grace time left", grace_s)
        return True

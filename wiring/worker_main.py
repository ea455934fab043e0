"""The runner on one node of the user's own allocation. Its one argument is the WorkerArgs, as JSON."""

import os
import signal
import sys
import time

import msgspec
from msgspec import structs

from walkaway.common.errors import WalkawayError
from walkaway.machine.capacity import detect_grant
from walkaway.machine.processes import this_process
from walkaway.runner.execute.supervisor import fork_supervisor
from walkaway.schedulers.slurm.own_allocation import WorkerArgs
from walkaway.schedulers.slurm.steps import Steps
from walkaway.wiring.boot import RunnerStart
from walkaway.wiring.runner_main import run_here


def main() -> int:
    args = msgspec.json.decode(sys.argv[1], type=WorkerArgs)
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # A shell starts background commands with it ignored.
    try:
        on_named = fork_supervisor(args.output)
        granted = detect_grant(os.environ)
        if 0 < args.memory_bytes < granted.memory_bytes:
            granted = structs.replace(granted, memory_bytes=args.memory_bytes)
        start = RunnerStart(
            this_process(),
            granted,
            scheduler_id=args.scheduler_id,
            restarts=args.restarts,
            left_s=None if args.ends_at is None else max(args.ends_at - time.time(), 0.0),
            walltime_s=args.walltime_s,
        )
        run_here(args.output, start, on_named, Steps)
    except (WalkawayError, OSError) as error:
        print(f"walkaway: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())

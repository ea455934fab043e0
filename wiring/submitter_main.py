"""The process that a runner starts beside itself. Its one argument is the SubmitterArgs, as JSON."""

import gc
import sys

import msgspec

from walkaway.common.errors import WalkawayError
from walkaway.eventstore.history.reader import History
from walkaway.eventstore.log.clock import SystemClock
from walkaway.eventstore.log.store import open_store
from walkaway.schedulers.registry import scheduler_for
from walkaway.submitter.effects.packer import PackSizes
from walkaway.submitter.loop import SubmitterLocation
from walkaway.submitter.takeover import take_over_if_free
from walkaway.wiring.log_file import log_to_file
from walkaway.wiring.logs import log
from walkaway.wiring.submitter_child import SubmitterArgs
from walkaway.wiring.system_host import SystemHost


def main() -> int:
    args = msgspec.json.decode(sys.argv[1], type=SubmitterArgs)
    clock = SystemClock()
    store = open_store(args.output, clock)
    host = SystemHost(store.layout, clock, link_fd=args.link_fd)
    log_to_file("submitter", store.layout.runner_log(args.runner))
    gc.set_threshold(50_000)  # A large state is millions of objects and no cycles.
    try:
        history = History(store, keep=True)
        scheduler = scheduler_for(store.layout, history.state.workflow, history.state.settings)
        location = SubmitterLocation(args.runner, args.scheduler_id, args.left_s, on_compute_node=True)
        take_over_if_free(history, host, scheduler, location, args.expired_at, PackSizes())
    except (WalkawayError, OSError) as error:
        log.error("%s", error)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())

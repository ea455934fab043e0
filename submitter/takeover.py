"""The submitter beside a runner: load the state first, then take the lease if it is over."""

import logging

from walkaway.eventstore.history.reader import History
from walkaway.schedulers.base import Scheduler
from walkaway.submitter.effects.packer import PackSizes
from walkaway.submitter.effects.ports import Host
from walkaway.submitter.lease import takeover_reason
from walkaway.submitter.loop import Submitter, SubmitterLocation
from walkaway.submitter.planning.lifecycle import is_closed

log = logging.getLogger(__name__)


def take_over_if_free(
    history: History,
    host: Host,
    scheduler: Scheduler,
    location: SubmitterLocation,
    expired_at: int | None,
    sizes: PackSizes,
) -> None:
    store = history.store
    history.catch_up(sure=True)
    if is_closed(history.state) or host.terminated:
        return
    reason = takeover_reason(
        history.state, host, store.clock.now(), expired_at=expired_at, scheduler=scheduler
    )
    if reason is not None:
        log.info("taking the lease (%s)", reason)
        released = Submitter(history, host, scheduler, location, sizes).run(reason)
        log.info("released the lease" if released else "another submitter has the lease")

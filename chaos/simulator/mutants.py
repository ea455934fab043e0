"""The product with one safeguard taken out. The checks must fail under each."""

from collections import Counter
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from unittest.mock import patch

from walkaway.api.salvage.verdicts import Verdicts, _JobDecider
from walkaway.eventstore.format import events as ev
from walkaway.eventstore.format.commit import Commit
from walkaway.eventstore.log.stream import Stream
from walkaway.runner.core.gpu_shares import GpuShares
from walkaway.submitter.loop import Submitter
from walkaway.submitter.planning.fleet import provision
from walkaway.submitter.planning.instructions import Plan, SubmitOrder
from walkaway.submitter.planning.jobs import update
from walkaway.submitter.planning.placement import pools


def _no_fencing() -> AbstractContextManager[object]:
    """A holder that finds another epoch's commit takes the next number and carries on."""
    fold_request = Submitter._fold_request

    def pass_over(self: Submitter, commit: Commit) -> None:
        if commit.header.epoch:
            self.history.record(commit)
            self.state.position = commit.number
        else:
            fold_request(self, commit)

    return patch.object(Submitter, "_fold_request", pass_over)


def _no_seal() -> AbstractContextManager[object]:
    """A runner that seems dead is taken to be, and its stream stays open."""

    def assume(self: Submitter, runner: str, seal: ev.Sealed) -> None:
        self.state.runners[runner].sealed = seal

    return patch.object(Submitter, "_seal", assume)


def _no_intent() -> AbstractContextManager[object]:
    """sbatch comes first, and the record after it."""
    store_chunks = Submitter._store_chunks

    def order_first(self: Submitter, decided: Plan) -> None:
        self._scheduler_calls.submit(self.state, [each.order for each in decided.all(SubmitOrder)])
        decided.instructions = [each for each in decided.instructions if not isinstance(each, SubmitOrder)]
        store_chunks(self, decided)

    return patch.object(Submitter, "_store_chunks", order_first)


def _no_standby() -> AbstractContextManager[object]:
    return patch.object(provision, "keep_standby", lambda *_: False)


def _no_tombstones() -> AbstractContextManager[object]:
    """Packed commits are deleted."""

    def delete(self: Stream, first: int, last: int) -> None:
        for number in range(first, last + 1):
            self.store.discard(self.path(number))

    return patch.object(Stream, "replace_with_tombstones", delete)


def _no_pool_count() -> AbstractContextManager[object]:
    """What runners hold from earlier rounds is not counted against the pools."""
    return patch.object(pools, "amounts_in_use", lambda *_: Counter())


def _no_rerun_on_update() -> AbstractContextManager[object]:
    """An update gives jobs their new definitions, and runs none of them again."""
    return patch.object(update, "run_again", lambda *_: None)


def _no_gpu_count() -> AbstractContextManager[object]:
    """A runner goes by the sum of its jobs' shares, and forgets which GPU each has."""
    return patch.object(GpuShares, "occupy", lambda *_: None)


def _no_proof() -> AbstractContextManager[object]:
    """Salvage takes an attempt whose end is lost for a success."""
    decide = _JobDecider.decide

    def assume(self: _JobDecider, still_running: bool) -> Verdicts:
        for job, _ in list(self._jobs.held()):
            self._jobs.conclude_success(job)
        return decide(self, still_running)

    return patch.object(_JobDecider, "decide", assume)


MUTANTS: dict[str, Callable[[], AbstractContextManager[object]]] = {
    "fencing": _no_fencing,
    "gpus": _no_gpu_count,
    "seal": _no_seal,
    "intent": _no_intent,
    "pools": _no_pool_count,
    "proof": _no_proof,
    "rerun": _no_rerun_on_update,
    "standby": _no_standby,
    "tombstones": _no_tombstones,
}


def mutated(name: str | None) -> AbstractContextManager[object]:
    return nullcontext() if name is None else MUTANTS[name]()

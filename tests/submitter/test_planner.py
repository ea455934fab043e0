"""`plan` by itself: state and inputs go in, and events and instructions come out, with no disk."""

import pytest

from tests.desk import flow_of
from walkaway.eventstore.fold.state import READY, IndexChanges, State
from walkaway.eventstore.fold.validate import state_problems
from walkaway.eventstore.format import events as ev
from walkaway.schedulers.registry import backend_named
from walkaway.submitter.planning.index.job_index import JobIndex
from walkaway.submitter.planning.inputs import LeaseMemory, RoundInputs
from walkaway.submitter.planning.instructions import RunHook, Stay, SubmitOrder
from walkaway.submitter.planning.planner import plan
from walkaway.workflow.compile.batch import compile_batch
from walkaway.workflow.compile.settings import compile_settings
from walkaway.workflow.spec.options import Options


def first_plan(flow, backend="slurm", **inputs):
    options = Options.of(walltime="1h")
    settings = compile_settings(flow.spec(), options, cwd="/", backend=backend)
    batch = compile_batch(flow.spec(), options, batch="b", groups=settings.groups, earlier=None)
    state = State("w", settings, 0.0, index_changes=IndexChanges())
    state.requests["r"] = ev.AddRequested("r", {}, "b", batch.counts, 0)
    given = RoundInputs(capabilities=backend_named(backend).capabilities, output="/out", **inputs)
    decided = plan(state, JobIndex(state, dict(batch.files()).__getitem__), LeaseMemory(), given)
    assert list(state_problems(state)) == []
    return state, decided


@pytest.mark.parametrize(("backend", "walltime_s"), [("slurm", 3600), ("local", None)])
def test_new_work_gets_an_order_whose_intent_is_among_the_events(backend, walltime_s):
    _, decided = first_plan(flow_of(a={}), backend)
    intent, [submit] = decided.events[-1], decided.all(SubmitOrder)
    assert (intent.token, intent.walltime_s) == (submit.order.token, walltime_s) and decided.has(Stay)


def test_setup_comes_before_any_order():
    _, decided = first_plan(flow_of({"setup": "true"}, a={}))
    assert decided.instructions == [Stay("a hook must end before jobs start"), RunHook(decided.events[-1])]


def test_a_submitter_that_may_not_submit_orders_nothing():
    assert first_plan(flow_of(a={}), may_submit=False)[1].instructions == []


def test_the_validator_notices_a_count_that_has_drifted():
    state, _ = first_plan(flow_of(a={}))
    state.counts[READY] += 1
    assert "the counts are" in next(state_problems(state))

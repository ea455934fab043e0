import inspect
from datetime import timedelta
from pathlib import Path

import pytest

from tests.workflow.support import rows_of
from walkaway.common.errors import InputError
from walkaway.workflow.read.builder import WorkflowBuilder
from walkaway.workflow.spec.spec import JobSpec


def test_handles_stand_for_jobs_and_sweeps_named_or_not():
    flow = WorkflowBuilder("study")
    cases = flow.sweep("cases", case=(c for c in "ab"), seed=range(1))
    first = flow.add("true")
    prep = flow.add("prep {case}", name="prep-{case}", sweep=cases, after=first)
    sims = flow.add("sim {case}", sweep=cases, after="prep-{case}")
    flow.add("post", name="post", after=[sims, [first]], after_any=prep)
    rows = rows_of(flow.spec())
    assert (rows["prep-a"].after, rows["5"].after) == ({"1"}, {"prep-b"})
    assert (rows["post"].after, rows["post"].after_any) == ({"1", "4", "5"}, {"prep-a", "prep-b"})


def test_a_list_that_grows_between_calls_is_read_each_time():
    flow, jobs = WorkflowBuilder(), []
    for _ in range(12):
        jobs.append(flow.add("true", after=jobs))
    assert [len(row.after) for row in rows_of(flow.spec()).values()] == list(range(12))


def test_python_values():
    flow = WorkflowBuilder()
    big = flow.group("big", walltime=timedelta(days=1))
    flow.add(["ls", Path("a b"), 3], group=big, timeout=timedelta(seconds=90), cwd=Path("/x"), env={"N": 1})
    (row,) = rows_of(flow.spec()).values()
    assert (row.command, row.needs.group, row.needs.timeout_s) == ("ls 'a b' 3", "big", 90)
    assert (row.context.cwd, row.context.env, row.context.shell) == ("/x", (("N", "1"),), False)


def test_add_takes_every_job_key():
    assert set(inspect.signature(WorkflowBuilder().add).parameters) == set(JobSpec.__struct_fields__)


def test_mistakes_are_refused_at_the_call():
    with pytest.raises(InputError, match="another workflow"):
        WorkflowBuilder().add("b", after=WorkflowBuilder().add("a"))
    with pytest.raises(InputError, match="Did you mean 'partition'"):
        WorkflowBuilder().group("g", partiton="p")

"""What `call`, `map` and `Executor` refuse at once, and how calls are packed."""

import subprocess
import sys
import threading

import pytest

import walkaway
from walkaway.workflow.compile.batch import compile_batch
from walkaway.workflow.model.settings import Group
from walkaway.workflow.spec.options import Options


def compiled(flow):
    return compile_batch(flow.spec(), Options(), batch="b", groups={"default": Group()}, earlier=None)


def test_a_function_is_stored_once_and_files_do_not_grow_with_calls():
    table, flow = b"x" * 30_000, walkaway.Workflow()
    for number in range(5000):
        flow.call(lambda at: table[at], args=(number,), max_running=3)
    draft = compiled(flow)
    assert len(dict(draft.files())) == 5 and "calls" in draft.features
    assert [len(file.functions) for file in draft.calls.files.values()] == [1, 0]
    assert len(draft.needs) == 1  # So they share the limit.


def test_what_a_function_refers_to_is_taken_as_it_is_at_each_call():
    settings, flow = {"rate": 1}, walkaway.Workflow()

    def rate():
        return settings["rate"]

    first = flow.call(rate)
    settings["rate"] = 2
    assert flow.call(rate).command != first.command


def test_mistakes_are_refused_at_once_and_leave_nothing(tmp_path):
    flow, lock, output = walkaway.Workflow(), threading.Lock(), tmp_path / "output"
    sweep, foreign = flow.add("echo {i}", sweep={"i": [1, 2]}), walkaway.Workflow().add("true")
    mistakes = {
        "argument of repr cannot be pickled.*lock": lambda: flow.call(repr, args=(lock,)),
        "function lambda cannot be pickled.*lock": lambda: flow.call(lambda: lock),
        "5 is not a function": lambda: flow.call(5),
        r"write args=\('abc',\)": lambda: flow.call(len, args="abc"),
        "no option 'gpu'.*gpus": lambda: flow.call(len, gpu=1),
        "is a sweep": lambda: flow.call(len, args=(sweep,)),
        "of another workflow": lambda: flow.call(len, args=([foreign],)),
        "uses a job.*args": lambda: flow.call(lambda: sweep),
        "no items": lambda: walkaway.map(len, [], output=output, local=True),
        "no option 'waltime'": lambda: walkaway.map(len, ["a"], output=output, waltime=1),
        "cpus": lambda: walkaway.Executor(output, local=True, cpus="many"),
    }
    for message, mistake in mistakes.items():
        with pytest.raises(walkaway.InputError, match=message):
            mistake()
    assert len(flow.spec().jobs) == 1 and not output.exists()


def test_importing_walkaway_loads_nothing_else():
    program = "import sys, walkaway; print([n for n in sys.modules if 'walkaway' in n or 'pickle' in n])"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "['walkaway']\n"

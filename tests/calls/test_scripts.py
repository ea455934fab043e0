"""What a script defines behaves in one warm worker as it does in the script."""

import json
import subprocess
import sys

import pytest

from chaos.testbed.harness import HANG_S

SCRIPT = """
import functools, json, multiprocessing, os, sys, typing
import numpy, walkaway

class Config:
    rate = 1
    def scaled(self):
        return SCALE

class Unprintable(Exception):
    def __str__(self):
        return self.missing

class ByName:
    def __reduce__(self):
        return "BY_NAME"

SCALE, BY_NAME, Seed = 2, ByName(), typing.NewType("Seed", int)

def rate(*_):
    return Config.rate, hasattr(Config, "extra")

@functools.lru_cache(maxsize=None)
def fibonacci(n: Seed):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)

def square(n):
    return n * n

def in_pool(method):
    with multiprocessing.get_context(method).Pool(1) as pool:
        return pool.map(square, [2, 3]) + pool.map(fibonacci, [10])

def forks():
    if (child := os.fork()) == 0:
        sys.exit(0)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])

def fail(kind):
    raise kind()

def fails_once():
    return 1 // (int(os.environ["WALKAWAY_ATTEMPT"]) - 1)

flow, seen = walkaway.Workflow(), {}
flow.call(fail, args=(StopIteration,), name="stop")
flow.call(rate, name="rate-1")
Config.rate = Config.extra = 2
flow.call(rate, args=(Config(),), name="rate-2")
Config.rate = 1
del Config.extra
flow.call(rate, name="rate-3")
flow.call(lambda: Config(), name="instance")
flow.call(fibonacci, args=(80,), name="cached")
flow.call(in_pool, args=("fork",), name="pool")
flow.call(in_pool, args=("spawn",), name="spawn")
flow.call(forks, name="forks")
flow.call(fail, args=(Unprintable,), name="unprintable")
flow.call(lambda a: a.__iadd__(1).tolist(), args=(numpy.arange(2),), name="array")
flow.call(fails_once, name="again")
try:
    flow.call(lambda: BY_NAME)
except walkaway.InputError as error:
    seen["by name"] = str(error)
run = flow.submit("output", local=True, slots=1, poll=0.1, monitor="none")
run.wait()
run.resubmit("again")
seen["last"] = list(run.values(return_exceptions=True))[-1]
for name in ("rate-1", "rate-2", "rate-3", "cached", "pool", "spawn", "forks", "unprintable", "array"):
    try:
        seen[name] = run.value(name)
    except Exception as error:
        seen[name] = type(error).__name__
try:
    next(run.values())
except walkaway.CallError as error:
    seen["stop"] = str(error)
SCALE = 3
seen["own class"] = [type(run.value("instance")) is Config, Config().scaled()]
run.wait()
print(json.dumps(seen))
"""


@pytest.fixture(name="seen", scope="module")
def seen_fixture(tmp_path_factory):
    folder = tmp_path_factory.mktemp("script")
    (folder / "script.py").write_text(SCRIPT)
    return json.loads(subprocess.check_output([sys.executable, "script.py"], cwd=folder, timeout=HANG_S))


def test_each_call_has_the_class_as_it_was_when_the_call_was_made(seen):
    assert [seen[f"rate-{number}"] for number in (1, 2, 3)] == [[1, False], [2, True], [1, False]]


def test_loading_a_value_leaves_the_scripts_class_alone(seen):
    assert seen["own class"] == [True, 3]


def test_a_cached_function_is_sent_and_other_names_in_the_script_are_refused(seen):
    assert seen["cached"] == 23416728348467685
    assert "'BY_NAME' can only be sent by its name" in seen["by name"]


def test_child_processes(seen):
    assert (seen["pool"], seen["spawn"], seen["forks"]) == ([4, 9, 55], "PicklingError", 0)


def test_awkward_exceptions(seen):
    assert (seen["unprintable"], seen["stop"]) == ("Unprintable", "Job 'stop' raised StopIteration().")


def test_an_array_is_writable_and_values_waits_for_a_resubmitted_call(seen):
    assert (seen["array"], seen["last"]) == ([1, 2], 1)

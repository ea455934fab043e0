"""A call's command is the same in another process, unless its code or its arguments have changed."""

import json
import os
import subprocess
import sys

import pytest

import walkaway

HELPERS = """
import dataclasses, enum, functools, pathlib, threading, types
import numpy
SCALE = 2
LOCK = threading.Lock()

def inner(x):
    return x * SCALE + 100

@functools.cache
def outer(x, offset=200):
    with LOCK:
        return inner(x) + offset if x not in {"p", "q", "r"} else None

@dataclasses.dataclass
class Config:
    rate: float

class Mode(enum.Enum):
    FAST = "mode-a"

CONFIG, GRID, PATH = Config(0.25), numpy.array([0.75]), pathlib.Path("path-a")
SPACE = types.SimpleNamespace(word="space-a", lock=LOCK)
SPACE.itself = SPACE
def config(): return CONFIG
def grid(): return GRID
def path(): return PATH
def space(): return SPACE
def mode(): return Mode.FAST

def unrelated():
    return 300

class Model:
    @property
    def size(self):
        return 400
"""
SCRIPT = """
import dataclasses, enum, functools, json, typing
import numpy, walkaway, helpers
from helpers import Model, outer

T = typing.TypeVar("T")
LIMIT = 500

class Color(enum.Enum):
    RED = 1

@dataclasses.dataclass
class Case(typing.Generic[T]):
    tags: set
    color: Color
    def cost(self):
        return 600

def own(x):
    return own(x - 1) if x in {"a", "b", "c", "d"} else LIMIT

def through_module(x):
    return helpers.inner(x)

def imports_late():
    from late import answer
    return answer()

@functools.cache
def cached(n):
    return cached(n - 1) if n else "cached-a"

def closure(n):
    return lambda: n

flow = walkaway.Workflow()
source = flow.call(len, args=("700",))
jobs = {
    **{name: flow.call(getattr(helpers, name)) for name in ("config", "grid", "path", "space", "mode")},
    "late": flow.call(imports_late),
    "cached": flow.call(cached, args=(1,)),
    "own": flow.call(own, args=(1,)),
    "imported": flow.call(outer, args=(1,)),
    "through_module": flow.call(through_module, args=(1,)),
    "closure": flow.call(closure(800)),
    "partial": flow.call(functools.partial(max, 900), args=(1,)),
    "instance": flow.call(repr, args=(Case({"w", "x", "y", "z"}, Color.RED),)),
    "imported_class": flow.call(repr, args=(Model(),)),
    "array": flow.call(len, kwargs={"a": numpy.full(5, 1000)}),
    "dependent": flow.call(repr, args=([source],)),
}
print(json.dumps({name: job.command for name, job in jobs.items()}))
"""
FILES = {
    "helpers.py": HELPERS,
    "script.py": SCRIPT,
    "late.py": "import later\ndef answer(): return later.WORD",
    "later.py": "WORD = 'later-a'",
}


def commands(folder, edits, hash_seed):
    folder.mkdir(exist_ok=True)
    for name, text in FILES.items():
        for old, new in edits.items():
            text = text.replace(old, new)
        (folder / name).write_text(text)
    env = os.environ | {"PYTHONHASHSEED": str(hash_seed)}
    return json.loads(subprocess.check_output([sys.executable, "script.py"], cwd=folder, env=env))


@pytest.fixture(name="before", scope="module")
def before_fixture(tmp_path_factory):
    return commands(tmp_path_factory.mktemp("before"), {}, hash_seed=1)


@pytest.mark.parametrize(
    ("edits", "changed"),
    [
        (
            {
                "\ndef ": "\n# A comment.\ndef ",
                "300": "301",
                "source =": "__import__('late')\nflow.add('true')\nsource =",
            },
            set(),
        ),
        ({"100\n": "101\n", "500": "501", "800": "801"}, {"imported", "through_module", "own", "closure"}),
        (
            {'-a"': '-b"', "later-a": "later-b", "0.25": "0.5", "0.75": "0.5"},
            {"config", "grid", "path", "space", "mode", "late", "cached"},
        ),
        ({"SCALE = 2": "SCALE = 3", "600": "601"}, {"imported", "through_module", "instance"}),
        (
            {"200": "201", "400": "401", "700": "701", "900": "901", "1000": "1001"},
            {"imported", "imported_class", "dependent", "partial", "array"},
        ),
    ],
)
def test_only_the_calls_that_an_edit_reaches_change(before, tmp_path, edits, changed):
    after = commands(tmp_path, edits, hash_seed=2)
    assert {name for name in before if before[name] != after[name]} == changed


def test_arguments_that_are_equal_but_of_other_types_differ():
    flow = walkaway.Workflow()
    values = [1, 1.0, True, "1", b"1", (1,), [1], {1}, frozenset([1]), ["1"], [b"1"], 0.0, -0.0, None]
    assert len({flow.call(repr, args=(value,)).command for value in values}) == len(values)

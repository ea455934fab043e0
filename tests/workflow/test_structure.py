"""Names and dependencies that are resolved by structure must equal those found by spelling out every job."""

import fnmatch
import glob
import graphlib
import itertools
import random
from collections import Counter

import pytest

from tests.workflow.support import Store, job
from walkaway.common.errors import InputError

WORDS = ["a", "b", "ab", "a-b", "1", "11", "b-1", "*", "x y", "[a]"]
RANGES = {
    "1..3": ["1", "2", "3"],
    "9..12": ["9", "10", "11", "12"],
    "08..10": ["08", "09", "10"],
    "0..120..55": ["0", "55", "110"],
    "1..-1": ["1", "0", "-1"],
}


def random_sweep(rng):
    sweep = {"i": rng.choice(list(RANGES))}
    if rng.random() < 0.5:
        sweep["c"] = rng.sample(WORDS, rng.randint(1, 3))
    elif rng.random() < 0.5:
        sweep["rows"] = [{"c": c, "d": rng.choice("ab")} for c in rng.sample(WORDS, 3)]
    return dict(rng.sample(list(sweep.items()), len(sweep)))


def points(sweep):
    axes = [
        values if key == "rows" else [{key: v} for v in (RANGES[values] if key == "i" else values)]
        for key, values in (sweep or {}).items()
    ]
    return [{k: v for part in parts for k, v in part.items()} for parts in itertools.product(*axes)]


def random_jobs(rng):
    shared, jobs = random_sweep(rng), []
    for _ in range(rng.randint(2, 4)):
        sweep = rng.choice([shared, shared, random_sweep(rng), None])
        keys = list(points(sweep)[0])
        pieces = [f"{{{key}}}" for key in rng.sample(keys, len(keys))]
        pieces.insert(
            rng.choice([0, 0, len(pieces)]), rng.choice(["p", "q", "r", "s", "a", "1", "p-1", "t[1]"])
        )
        name = rng.choice(["-", "-", "-", ""]).join(pieces)
        jobs.append(job(name if rng.random() < 0.9 else None, sweep=sweep))
    for waiter in rng.sample(jobs, rng.randint(1, 2)):
        target = rng.choice([other for other in jobs if other is not waiter])["name"] or rng.choice(
            ["2", "1?"]
        )
        for key in "icd":
            if key not in points(waiter["sweep"])[0] or rng.random() < 0.3:
                target = target.replace(f"{{{key}}}", rng.choice(["*", "*", "*", "?", "1*", "[a1]*"]))
        waiter["after"] = [target]
    return jobs


def brute_force(jobs):
    """The dependencies by name, or a word from the error to expect."""
    spelled = [(entry, point) for entry in jobs for point in points(entry["sweep"])]
    names = [(entry["name"] or str(at + 1)).format(**point) for at, (entry, point) in enumerate(spelled)]
    if len(set(names)) < len(names):
        return "named"
    graph = {name: set() for name in names}
    for name, (entry, point) in zip(names, spelled, strict=True):
        for target in entry.get("after", []):
            if target.format(**point) in graph:
                graph[name] = {target.format(**point)}
                continue
            matched = set(
                fnmatch.filter(names, target.format(**{k: glob.escape(v) for k, v in point.items()}))
            )
            same_for_all = entry["sweep"] and "{" not in target
            graph[name] = matched if same_for_all else matched - {name}
            if not graph[name]:
                return "no (other )?job"
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError:
        return "cycle"
    return graph


def test_resolution_equals_brute_force():
    outcomes = Counter()
    for seed in [*range(1500), 2935, 6489, 7471]:
        jobs = random_jobs(random.Random(seed))
        expected = brute_force(jobs)
        outcomes[expected if isinstance(expected, str) else "valid"] += 1
        print(seed, jobs)
        if isinstance(expected, str):
            with pytest.raises(InputError, match=expected):
                Store().add(jobs)
            continue
        store = Store().add(jobs)
        assert {name: row.after for name, row in store.rows().items()} == expected
        for pattern in ("*", "*1", "?-*", "*a*b*", "[!p]*0*", "p-1*", *list(expected)[::4]):
            wanted = [pattern] if pattern in expected else fnmatch.filter(expected, pattern)
            assert store.find(pattern) == wanted
    assert len(outcomes) == 4 and min(outcomes.values()) > 20, outcomes


def test_number_ranges_match_globs_as_their_text_does():
    rng = random.Random(1)
    for _ in range(200):
        start, step, width = rng.randint(0, 150), rng.choice([1, 1, 3, 10]), rng.randint(1, 4)
        numbers = range(start, start + rng.randint(1, 1200), step)
        store = Store().add([job(f"n{{i:0{width}d}}", sweep={"i": f"{start}..{numbers[-1]}..{step}"})])
        pattern = "n" + "".join(rng.choices(["*", "?", "0", "1", "9", "[2-5]"], k=rng.randint(1, 4)))
        assert store.find(pattern) == fnmatch.filter([f"n{n:0{width}d}" for n in numbers], pattern)


def test_ten_million_jobs_are_never_spelled_out(monkeypatch):
    from walkaway.workflow.model.template import Grid

    spelled, cells = [], Grid.cells
    monkeypatch.setattr(Grid, "cells", lambda *args: spelled.append(len(found := cells(*args))) or found)
    store = Store().add(
        {
            "sweeps": {"all": {"case": ["a", "b"], "i": "1..2500000"}},
            "jobs": [
                job("prep-{case}-{i}", sweep="all"),
                job("sim-{case}-{i}", sweep="all", after="prep-{case}-{i}"),
                job("sum-{case}", sweep={"case": ["a", "b"]}, after="sim-{case}-*"),
                job("post", after=["sum-*", "prep-*-7"]),
            ],
        }
    )
    store.add([job("sim-a-{i}", sweep={"i": "2500001..9000000"}, after="post")])
    store.add([job("sim-{case}-{i}", sweep={"case": ["c"], "i": "1..9000000"})])
    assert sum(spelled) < 200
    assert sum(map(len, store.files.values())) < 4000
    assert store.catalog.find("sim-b-*") == ((7_500_000, 10_000_000),)
    assert store.row(9_999_999).after == {"prep-b-2500000"}
    assert store.catalog.chunk(store.catalog.locate(10_000_001)).gates[1].own == ((7_500_000, 10_000_000),)
    assert store.row(10_000_002).after == {"sum-a", "sum-b", "prep-a-7", "prep-b-7"}

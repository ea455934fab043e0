"""Large gates, searches among many names, and subsets: the shortcuts must give what the plain way gives."""

import json
import random
from fnmatch import fnmatchcase

import pytest

from tests.workflow.support import Store, job
from walkaway.common.errors import InputError, WalkawayError
from walkaway.common.ranges import ids_in
from walkaway.workflow.model.jobs import Gate, Match
from walkaway.workflow.names.globs import Glob, glob_tokens

STRIDED = {"i": "1..2500", "c": ["x", "y"]}


def interleaved(pairs):
    return [each for i in range(pairs) for each in (job(f"a-{i}"), job(f"b-{i}", after=["a-*"]))]


def strided(sweep=STRIDED, **keys):
    return [job("a-{i}-{c}", sweep=sweep), job("b-{i}-{c}", sweep=sweep, **keys)]


def row(store, name):
    return store.row(store.catalog.find(name)[0][0])


def manifest(store):
    return json.loads(store.files[f"{store.draft.batch}/batch.json"])


def gates(store, name):
    at = store.catalog.find(name)[0][0]
    ref = store.catalog.locate(at)
    return store.catalog.chunk(ref).gates_of(at - ref.first)


def test_a_large_gate_of_listed_jobs_is_stored_once():
    store = Store().add([job("a-old")]).add(interleaved(2500))
    assert (manifest(store)["format"], store.draft.features) == (2, ("shared_gates",))
    assert len(manifest(store)["gates"]) == 1
    assert gates(store, "b-0") == gates(store, "b-2499") == [Gate(shared=0)]
    assert row(store, "b-2499").after == {"a-old", *(f"a-{i}" for i in range(2500))}


def test_a_large_gate_of_a_whole_sweep_is_stored_once():
    store = Store().add(strided(after_any=["a-*-y"]))
    assert gates(store, "b-2500-x") == [Gate(any_outcome=True, shared=0)]
    assert row(store, "b-2500-x").after_any == {f"a-{i}-y" for i in range(1, 2501)}


def test_strided_gates_are_derived_from_the_manifest_even_if_another_batch_came_between():
    store = Store().add([job("a-old-y")])
    draft = store.write(strided(after=["a-*-{c}"]), batch="late")
    assert (manifest(store)["format"], draft.features) == (2, ("shared_gates",))
    store.add([job("a-racer-y")]).commit(draft)
    assert gates(store, "b-1-y") == gates(store, "b-2500-y") == [Gate(match=Match(1, 0, ("y",)))]
    assert row(store, "b-7-x").after == {f"a-{i}-x" for i in range(1, 2501)}
    assert row(store, "b-2500-y").after == {"a-old-y", *(f"a-{i}-y" for i in range(1, 2501))}


@pytest.mark.parametrize(
    "jobs",
    [
        interleaved(100),
        strided({"i": "1..100", "c": ["x", "y"]}, after=["a-*-{c}"]),
        strided(after=["a-*", "a-{i}-*"]),
        [
            job("a-{i}-{c}", sweep={"i": "1..90000", "c": [1, 2]}),
            job("b{c}", sweep={"c": [1, 2]}, after=["a-*-{c}"]),
        ],
    ],
    ids=["small list", "small sweeps", "few ranges", "one waiter for each gate"],
)
def test_other_batches_keep_the_first_format(jobs):
    store = Store().add(jobs)
    assert (manifest(store)["format"], store.draft.features) == (1, ())
    assert list(manifest(store)) == ["format", "assumed_first", "sources", "sweeps"]
    assert not any(b'"shared"' in data for data in store.files.values())


def test_a_job_is_left_out_of_a_shared_gate_that_it_waits_for():
    store = Store().add([*interleaved(400), job("a-last", after=["a-*"]), job("c", after=["b-*"])])
    assert row(store, "a-last").after == {f"a-{i}" for i in range(400)}
    assert row(store, "b-0").after == {"a-last", *(f"a-{i}" for i in range(400))}


@pytest.mark.parametrize("options", [{}, {"limit": 1}])
def test_many_jobs_that_match_their_own_glob_are_a_cycle(options):
    with pytest.raises(InputError, match=r"cycle.*'a-0' waits for 'a-1' waits for 'a-0'"):
        Store().add([job(f"a-{i}", after=["a-*"]) for i in range(50)], **options)
    with pytest.raises(InputError, match="cycle"):
        Store().add([job("a-{i}-{c}", sweep=STRIDED, after=["a-*-{c}"])], **options)


@pytest.mark.parametrize(
    "gate", [Gate(shared=5), Gate(match=Match(0, 0, ("x",))), Gate(match=Match(9, 0, ()))]
)
def test_a_gate_that_refers_to_nothing_is_damage_and_never_an_open_gate(gate):
    store = Store().add(interleaved(2))
    with pytest.raises(WalkawayError, match="is damaged"):
        store.catalog.members(gate, store.catalog.locate(0))
    with pytest.raises(ValueError, match="only Catalog"):
        gate.members(0)


@pytest.mark.parametrize(
    "jobs",
    [
        [job(f"sim-{s}-c{c}") for c in range(120) for s in ("a", "bc", "c1")],
        [job("sim-{c}-{s}", sweep={"c": [f"c{c}" for c in range(120)], "s": ["", "1", "c1"]})],
        [job("{s}-{c}.x", sweep={"s": ["a", "1"], "c": ["", *(f"c{c}" for c in range(120))]})],
        [job("j{a}-{b}", sweep={"a": "95..215", "b": "8..11"})],
    ],
    ids=["listed", "texts", "texts last", "numbers"],
)
def test_a_long_series_of_globs_matches_as_fnmatch_does(jobs):
    store, chance = Store().add(jobs), random.Random(1)
    names = list(store.rows())
    for _ in range(300):
        letters = list(chance.choice(names))
        for _ in range(chance.randint(1, 3)):
            at = chance.randrange(len(letters) + 1)
            letters[at : at + chance.randint(0, 4)] = [chance.choice(["*", "*", "?", "[1-3c]"])]
        glob = "".join(letters)
        assert store.find(glob) == [name for name in names if fnmatchcase(name, glob)], glob


def test_globs_whose_literals_are_each_common_but_rare_together():
    points = [(m, c) for m in range(20) for c in range(20)]
    store = Store().add([job(f"sim-m{m}-{s}-c{c}") for m, c in points for s in "ab"])
    for m, c in points:
        assert store.find(f"sim-m{m}-*-c{c}") == [f"sim-m{m}-a-c{c}", f"sim-m{m}-b-c{c}"]
        assert store.find(f"*m{m}-*b*-c{c}") == [f"sim-m{m}-b-c{c}"]


@pytest.mark.parametrize("glob", ["j*345", "j*1?5*", "j2*[05]", "*00*7"])
def test_globs_on_long_runs_of_numbers(glob):
    store = Store().add([job("j{a}", sweep={"a": "7..32000"})])
    expected = [a - 7 for a in range(7, 32001) if fnmatchcase(f"j{a}", glob)]
    assert list(ids_in(store.catalog.find(glob))) == expected
    first = Store().add([job("j{a}", sweep={"a": "7..32000"})], only=glob, limit=25)
    assert list(first.rows()) == [f"j{at + 7}" for at in expected[:25]]


def test_only_on_a_huge_sweep():
    jobs = [job("j{a}", sweep={"a": "1..50000000"})]
    assert Store().add(jobs, only="j*12345").catalog.total == 500
    assert list(Store().add(jobs, only="j*[05]", limit=3).rows()) == ["j5", "j10", "j15"]


def test_only_ignores_what_is_wrong_with_the_jobs_that_it_leaves_out():
    left_out = [
        job("old"),
        job("twice"),
        job("twice"),
        job("lost", after=["nothing"]),
        job("hen", after=["egg"]),
        job("egg", after=["hen"]),
    ]
    jobs = [job("new"), *left_out, job("s{i}", sweep={"i": "1..2"}, after=["t{i}"]), job("t1")]
    assert list(Store().add([job("old")]).add(jobs, only=["new", "s1"]).rows()) == ["old", "new", "s1", "t1"]
    assert list(Store().add([job("old")]).add(jobs, limit=1).rows()) == ["old", "new"]
    for only, problem in {
        "old": "already has a job named 'old'",
        "twice": "two jobs are named 'twice'",
        "lost": "there is no job 'nothing'",
        "hen": "a cycle",
        "s2": "there is no job 't2'",
    }.items():
        with pytest.raises(InputError, match=problem):
            Store().add([job("old")]).add(jobs, only=only)


@pytest.mark.parametrize("after", ["a-{i}-*", "a-{i}-x"])
def test_a_file_can_be_added_one_stage_at_a_time(after):
    jobs = strided({"i": "1..2", "c": ["x", "y"]}, after=[after])
    store = Store().add(jobs, only="a-1-*").add(jobs, only="b-?-x")
    whole = Store().add(jobs).rows()
    assert store.catalog.total == len(store.rows()) == 4 + len(whole["b-2-x"].after)
    assert all(added.after == whole[name].after for name, added in store.rows().items())


@pytest.mark.parametrize("values", ["7..3200", "0005..3200..7", "0..90000..130", ["", "1", "x5"]])
def test_matches_are_counted_as_fnmatch_counts_them(values):
    store = Store().add([job("j{a}-{b}", sweep={"a": values, "b": "9..11"})])
    (pattern,) = store.catalog.name_index().patterns
    names = pattern.grid.render(pattern.template, range(pattern.grid.count))
    for glob in ["*", "j*5-*", "*1?5*", "j2*[05]", "*00*1", "k*", "j-9"]:
        expected = sum(fnmatchcase(name, glob) for name in names)
        assert pattern.count_matches(Glob(glob_tokens(glob))) == expected, glob


@pytest.mark.parametrize("name", ["j{a}", None])
def test_only_refuses_too_many_scattered_jobs_without_listing_them(name, monkeypatch):
    monkeypatch.delattr("walkaway.workflow.names.index.NameIndex.find")
    with pytest.raises(InputError, match="at most 2,000,000 jobs"):
        Store().add([job(name, sweep={"a": "1..20000010"})], only="*5")


def test_a_glob_that_would_search_a_huge_sweeps_list_for_each_value_is_refused():
    cases = [f"c{case}" for case in range(5000)]

    def jobs(after):
        simulations = job("sim-{case}-{seed}", sweep={"case": cases, "seed": "1..401"})
        return [simulations, job("sum_{case}", sweep={"case": cases}, after=[after])]

    for options in ({}, {"only": "sum_*"}):
        with pytest.raises(InputError, match=r"'sum_\{case\}': after: .* more than 2,000,000 jobs"):
            Store().add(jobs("*-{case}-*"), **options)
    assert Store().add(jobs("*-{case}-*"), only="sum_c7").catalog.total == 402
    assert Store().add(jobs("sim-{case}-*")).catalog.total == 5000 * 402

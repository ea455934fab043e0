import subprocess
import sys
from collections import Counter

import msgspec
import pytest

from tests.workflow.support import Store, job
from walkaway.common.errors import InputError, WalkawayError
from walkaway.workflow.catalog.catalog import NAMES_FILE, Catalog, ChunkRef, Source
from walkaway.workflow.model.batch import chunk_name
from walkaway.workflow.model.jobs import Context
from walkaway.workflow.spec.spec import WorkflowSpec

TWO = {"i": "1..2"}


def test_sources_are_cut_into_chunks_from_their_own_start():
    store = Store().add(WorkflowSpec(commands=["true"] * 4097))
    store.add([job("a"), job("s{i}", sweep={"i": "1..5000"}), job("z")])
    assert list(store.files) == [
        "b0/0.json",
        "b0/1.json",
        "b0/batch.json",
        "b1/0.json",
        "b1/3.json",
        "b1/batch.json",
    ]
    assert store.catalog.sources()[1:3] == [Source(4097, 1, False), Source(4098, 5000, True)]
    assert store.catalog.locate(9000) == ChunkRef("b1/2.json", 8194, 904, 4097, True, "b1")
    assert [store.catalog.name_of(n) for n in (4096, 4097, 4098, 9098)] == ["4097", "a", "s1", "z"]


def test_no_folder_grows_large():
    folders = Counter(chunk_name("b", number).rpartition("/")[0] for number in range(30_000))
    assert max(folders.values()) + len(folders) < 1000


def test_numbers_are_found_without_reading_chunks():
    store = Store().add(WorkflowSpec(commands=["true"] * 30))
    assert store.reads == []
    assert (store.find("2?")[::9], store.find("31"), store.find("07")) == (["20", "29"], [], [])
    assert store.reads == ["b0/batch.json"]


def test_added_jobs_wait_for_earlier_ones_but_never_for_later_ones():
    store = Store().add([job("p-1-a"), job("p-2-a"), job()])
    store.add({"env": {"A": 1}, "jobs": [job("q{i}", sweep=TWO, after=["p-{i}-*", "3"], cwd="x")]}, cwd="/b")
    store.add([job("p-1-late")])
    assert store.rows()["q1"].after == {"p-1-a", "3"}
    assert store.rows()["q1"].context == Context("/b/x", (("A", "1"),))


@pytest.mark.parametrize("added", [job("s2"), job("s{i}", sweep={"i": "2..9"}), job(), job("1")])
def test_an_added_name_may_not_repeat_an_earlier_one(added):
    store = Store().add([job(), job("s{i}", sweep=TWO), job("5")])
    with pytest.raises(InputError, match="already has a job named"):
        store.add([added])


@pytest.mark.parametrize(
    ("mine", "rival", "clash"),
    [
        ([job("s{i}", sweep=TWO)], job("s2"), "s2"),
        ([job("s{i}", sweep=TWO)], job("s3"), None),
        ([job("2")], job(), "2"),
        ([job(), job()], job(), "4"),
        ([job(), job("3")], job("x"), "3"),
        ([job()], job(), None),
    ],
)
def test_a_racing_add_is_checked_again(mine, rival, clash):
    store = Store().add([job("4")])
    store.write(mine, batch="mine")
    assert store.catalog.clash("mine", 1) is None
    assert store.add([rival]).catalog.clash("mine", 1) == clash


def test_a_batch_that_lost_a_race_keeps_its_dependencies():
    store = Store().add([job("p-1-old")])
    draft = store.write([job("p-{i}-new", sweep=TWO), job("q{i}", sweep=TWO, after="p-{i}-*")], batch="mine")
    store.add([job("p-1-rival")]).commit(draft)
    assert store.rows()["q1"].after == {"p-1-old", "p-1-new"}


@pytest.mark.parametrize("name", ["b0/batch.json", "b0/0.json"])
@pytest.mark.parametrize("damage", [None, b"", b"\xff{", b"{}", b'{"commands":[],"needs":[]}'])
def test_damage_is_reported_with_the_file(name, damage):
    store = Store().add([job("a")])
    store.files[name] = damage
    if damage is None:
        del store.files[name]
    with pytest.raises(WalkawayError, match=f"{name} .*damaged"):
        store.rows()


def test_a_stored_sweep_always_expands_to_the_same_chunk():
    store = Store()
    store.files["b/batch.json"] = (
        b'{"format":1,"assumed_first":0,"sources":[{"type":"swept","count":2,"sweep":0,"needs":[{}],'
        b'"command":["run ",{"axis":0}],"name":["s",{"axis":0,"format":"02d"}]}],'
        b'"sweeps":[[{"names":["i"],"span":[1,3,1]}]]}'
    )
    store.catalog.add("b", 0, (2,))
    assert msgspec.json.encode(store.catalog.chunk(store.catalog.locate(1))) == (
        b'{"commands":["run 1","run 2"],"needs":[{}],"names":["s01","s02"],"params":[{"i":"1"},{"i":"2"}]}'
    )


def test_importing_it_loads_no_parser():
    unwanted = "{'tomllib', 'csv', 'difflib'}"
    code = f"import sys, walkaway.workflow.catalog.catalog; print(*{unwanted} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "\n"


def after_many_adds(prefix="b"):
    store = Store()
    for n in range(40):
        jobs = [[job(f"listed{n}")], [job()], [job(f"swept{n}-{{i}}", sweep=TWO)]][n % 3]
        store.add(jobs, batch=f"{prefix}{n}")
        if names := store.catalog.names_file():
            store.files[NAMES_FILE] = names
    return store


def reopened(store):
    old, store.catalog = store.catalog, Catalog(store.read)
    for batch, places in old._by_batch.items():
        store.catalog.add(batch, places[0].first, tuple(place.size for place in places))
    store.reads.clear()
    return store


def test_a_late_add_reads_only_the_batches_since_the_names_were_saved():
    store = reopened(after_many_adds())
    store.add([job("last", after=["listed0", "2", "swept2-*", "listed39"])])
    assert {name.partition("/")[0] for name in store.reads} == {NAMES_FILE, *(f"b{n}" for n in range(33, 40))}
    assert store.rows()["last"].after == {"listed0", "2", "swept2-1", "swept2-2", "listed39"}
    for taken in ("listed0", "2", "swept2-1", "listed39"):
        with pytest.raises(InputError, match="already has a job named"):
            store.write([job(taken)])


@pytest.mark.parametrize("fault", ["cut short", "of another workflow", "from before an update"])
def test_saved_names_that_may_be_wrong_are_not_used(fault):
    store = reopened(after_many_adds())
    data = (after_many_adds("other") if fault == "of another workflow" else store).files[NAMES_FILE]
    data = data.replace(b'"listed0"', b'"wrong"')
    store.files[NAMES_FILE] = data[:-9] if fault == "cut short" else data
    if fault == "from before an update":
        store.catalog.redefine("b39", (), ())
    assert (store.find("listed0"), store.find("wrong")) == (["listed0"], [])

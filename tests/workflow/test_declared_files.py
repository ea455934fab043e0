"""`inputs`, `outputs` and sweeps over files, as the compiler sees them."""

import os

import pytest

from tests.workflow.support import Store, job, rows_of
from walkaway.common.errors import InputError
from walkaway.workflow.read.builder import WorkflowBuilder

PIPELINE = {
    "sweeps": {"samples": {"files": "data/{s}.txt"}},
    "jobs": [
        job("merge", inputs=["clean/*.txt"], outputs=["clean/all.txt"]),
        job("clean-{s}", sweep="samples", inputs=["data/{s}.txt"], outputs=["clean/{s}.txt"]),
    ],
}


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    touch("data/b.txt", "data/a.txt", "data/.hidden.txt")


def touch(*paths):
    for path in paths:
        os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
        open(path, "w").close()


def test_files_give_the_order_and_compile_alike_before_and_after_the_run():
    store = Store().add(PIPELINE)
    rows = store.rows()
    assert list(rows) == ["merge", "clean-a", "clean-b"]
    assert rows["merge"].after == {"clean-a", "clean-b"}
    assert rows["merge"].context.inputs == ("clean/a.txt", "clean/b.txt")
    assert rows["clean-a"].params == {"s": "a"}
    assert store.draft.features == ("files",)
    touch("clean/a.txt", "clean/b.txt", "clean/all.txt")
    assert Store().add(PIPELINE).files == store.files


@pytest.mark.parametrize(
    "name", ["a b", "it's", 'q"', "x\ny", "{s}", "*", "[a]", "?", "-n", "é", "%s", "$(x)"]
)
def test_a_file_may_have_any_name(name):
    touch(f"data/{name}.txt")
    each = job("check-{s}", sweep="samples", inputs=["clean/{s}.t*"])
    rows = rows_of(PIPELINE | {"jobs": [*PIPELINE["jobs"], each]})
    assert rows[f"clean-{name}"].context.inputs == (f"data/{name}.txt",)
    assert rows[f"check-{name}"].after == {f"clean-{name}"}
    assert len(rows["merge"].after) == 3


def test_a_name_that_is_not_utf8_is_shown():
    touch(os.fsdecode(b"data/\xe9.txt"))
    for spec in (PIPELINE, [job(inputs="data/*")]):
        with pytest.raises(InputError, match=r"data/\\xe9.txt', whose name is not UTF-8"):
            rows_of(spec)


def test_several_names_and_stars():
    touch("r/x/x_1.a", "r/x/x_1.b", "r/x/y_2.a", "r/y/y_3.a")
    sweep = {"files": "r/{run}/{run}_{n}.*"}
    assert list(rows_of([job("{run}{n}", sweep=sweep)])) == ["x1", "y3"]
    assert list(rows_of([job("{files}", sweep=sweep)])) == ["r/x/x_1.a", "r/x/x_1.b", "r/y/y_3.a"]
    assert len(rows_of([job("all", inputs="r/**/*.a")])["all"].context.inputs) == 3


def test_spellings_of_one_file_are_one_file(tmp_path):
    os.symlink("data", "link")
    spellings = ["./data//new", f"{tmp_path}/data/new", "link/new", "data/../data/new", "link/n*"]
    readers = [job(f"r{at}", inputs=path) for at, path in enumerate(spellings)]
    rows = rows_of([job("make", cwd="data", outputs="new"), *readers])
    assert [row.after for row in rows.values()] == [set()] + [{"make"}] * len(spellings)


def test_folders_as_inputs_and_outputs():
    jobs = [
        job("train", outputs="model/"),
        job("one", inputs="model/best.pt", outputs="scores/one"),
        job("all", inputs="model/*.pt"),
        job("plot", inputs="scores"),
    ]
    rows = rows_of(jobs)
    assert [row.after for row in rows.values()] == [set(), {"train"}, {"train"}, {"one"}]
    touch("model/best.pt", "scores/one")
    assert rows_of(jobs) == rows


def test_paths_start_in_the_folder_of_the_jobs(tmp_path, monkeypatch):
    monkeypatch.chdir("/")
    assert len(rows_of(PIPELINE, cwd=str(tmp_path))) == 3


@pytest.mark.parametrize(
    ("jobs", "message"),
    [
        ([job("a", inputs="nope")], "job 'a': inputs: there is no file 'nope'"),
        ([job("a", inputs="*.nope")], "matches no file and no job's output"),
        (
            [job("a", outputs="x"), job("b", outputs="./x")],
            "job 'b': outputs: 'x' is also an output of job 'a'",
        ),
        ([job("a", inputs="data/a.txt", outputs="data/a.txt")], "own output"),
        ([job("a", outputs="*.txt")], "is a glob"),
        ([job("a", outputs="")], "a path has 1 to"),
        ([job("a", outputs={"x": 1})], "expected paths"),
        ([job("a", inputs="y", outputs="x"), job("b", inputs="x", outputs="y")], "cycle.*`inputs`"),
        ([job(sweep={"files": "nope/{s}"})], "no file matches"),
        ([job(sweep={"files": "data/*"})], "no name in braces"),
        ([job(sweep={"files": "data/{s}.txt"}, outputs="data/{s}.new.txt")], "matches its own sweep"),
        ([job(sweep={"n": "1..2000000"}, outputs="{n}")], "more than 1,000,000 files"),
    ],
)
def test_refusals(jobs, message):
    with pytest.raises(InputError, match=message):
        rows_of(jobs)


def test_only_brings_the_makers_and_minds_no_other_job():
    spec = PIPELINE | {"jobs": [*PIPELINE["jobs"], job("later", inputs="nope")]}
    assert rows_of(spec, only="merge")["merge"].after == {"clean-a", "clean-b"}
    store = Store().add(spec, only="clean-a").add(spec, only="merge")
    assert store.rows()["merge"].after == {"clean-a", "clean-b"}


def test_added_jobs_know_the_files_of_earlier_ones():
    store = Store().add(PIPELINE).add([job("plot", inputs="clean/all.txt")])
    assert store.rows()["plot"].after == {"merge"}
    with pytest.raises(InputError, match="also an output of job 'clean-b'"):
        store.add([job("again", outputs="clean/b.txt")])


def test_a_sweep_without_files_stays_lazy_beside_one_with_them():
    lazy = job("x-{s}-{n}", sweep={"s": ["a"], "n": "1..3"}, after="clean-{s}")
    store = Store().add(PIPELINE | {"jobs": [*PIPELINE["jobs"], lazy]})
    assert [source.swept for source in store.catalog.sources()] == [False, False, True]
    assert store.rows()["x-a-3"].after == {"clean-a"}


def test_python_takes_paths(tmp_path):
    flow = WorkflowBuilder()
    flow.add("true", name="a", inputs=(tmp_path / "data").glob("[ab].txt"), outputs=tmp_path / "x")
    flow.add("true", name="b", inputs="x")
    rows = rows_of(flow.spec())
    assert rows["a"].context.inputs == (f"{tmp_path}/data/a.txt", f"{tmp_path}/data/b.txt")
    assert rows["b"].after == {"a"}

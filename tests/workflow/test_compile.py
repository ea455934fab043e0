import pytest

from tests.workflow.support import Store, job, rows_of
from walkaway.common.errors import InputError
from walkaway.workflow.compile.settings import compile_groups, compile_settings, wants_slurm
from walkaway.workflow.model.jobs import Checkpoint, Context
from walkaway.workflow.model.resources import Resources
from walkaway.workflow.model.settings import Group, Limits
from walkaway.workflow.read.from_dict import workflow_from_table
from walkaway.workflow.spec.options import Options
from walkaway.workflow.spec.spec import WorkflowSpec

THREE = {"i": "1..3"}


def spec_of(**table):
    return workflow_from_table(table, "in/study.toml")


def test_flags_override_the_default_group_and_others_inherit_all_but_partition_and_shape():
    default = {"account": "a", "partition": "p", "gres": "gpu:1", "sbatch": ["--x=1", "--y"], "wrap": "w"}
    groups = {"default": default | {"max_materialize": 9}, "big": {"walltime": "2h", "wrap": ""}}
    options = Options.of(account="b", walltime="30", cpus_per_node=4, sbatch=["--x=2"], poll="0.2")
    settings = compile_settings(spec_of(groups=groups, lease="2m"), options, cwd="/w", backend="slurm")
    sbatch = ("--y", "--x=2")
    assert settings.groups == {
        "default": Group("b", "p", 1800, cpus_per_node=4, gres="gpu:1", sbatch=sbatch, wrap="w"),
        "big": Group("b", walltime_s=7200, sbatch=sbatch),
    }
    assert (settings.name, settings.limits) == ("study", Limits(max_materialize=9))
    assert (settings.timing.lease_s, settings.timing.poll_s) == (120, 0.2)


def test_only_allocation_options_ask_for_slurm():
    assert not wants_slurm(spec_of(groups={"default": {"slots": 2}}), Options(max_nodes=3))
    assert wants_slurm(spec_of(groups={"big": {"partition": "p"}}), Options())
    assert wants_slurm(spec_of(), Options(sbatch=["--x"]))


def test_an_added_file_brings_new_groups_and_changes_none():
    existing = {"default": Group(account="a", walltime_s=60, largest_node=Resources(2, 0))}
    spec = spec_of(groups={"default": {"walltime": "1m"}, "new": {"qos": "q"}})
    assert compile_groups(spec, existing) == {"new": Group(account="a", walltime_s=60, qos="q")}
    with pytest.raises(InputError, match=r"groups\.default\.walltime .*walkaway set"):
        compile_groups(spec_of(groups={"default": {"walltime": "2m"}}), existing)


def test_job_flags_fill_only_what_is_unset():
    jobs = [job("a", cpus=1, gpus=0, checkpoint={"signal": "sigusr1"}), job("b", rerun=False)]
    a, b = (row.needs for row in rows_of(jobs, cpus="4", gpus=1, retries=2).values())
    assert (a.cpus, a.gpus, a.retries, a.checkpoint) == (1, 0, 2, Checkpoint("USR1"))
    assert (b.cpus, b.gpus, b.retries) == (4, 1, 0)


def test_a_sweep_fills_every_string_and_leaves_other_braces():
    sweep = {"rows": [{"c": "a b", "m": "2G"}, {"c": "z", "m": ""}], "i": "1..3"}
    command = "run {i:03d} ${i} {x,y} {other} '{i: 1}'"
    store = Store().add(
        [job("s-{c}-{i}", command, sweep=sweep, memory="{m}", cwd="in/{c}", env={"C": "{c}"})], memory="1G"
    )
    row = store.rows()["s-a b-2"]
    assert row.command == "run 002 ${i} {x,y} {other} '{i: 1}'"
    assert (row.context, row.params) == (
        Context("in/a b", (("C", "a b"),)),
        {"c": "a b", "m": "2G", "i": "2"},
    )
    assert [row.needs.memory_bytes >> 30 for row in store.rows().values()] == [2, 2, 2, 1, 1, 1]
    assert list(store.draft.needs.values()) == ["s-a b-1", "s-z-1"]
    assert list(store.draft.total_by_needs.values()) == [3, 3]
    assert "{other} stays" in store.draft.warnings[0]


@pytest.mark.parametrize(
    ("values", "expected"),
    [("3..1", "3 2 1"), ("0..10..5", "0 5 10"), ("08..10", "08 09 10"), ("0..1..0.5", "0.0 0.5 1.0")],
)
def test_ranges(values, expected):
    assert list(rows_of([job("{i}", sweep={"i": values})])) == expected.split()


@pytest.mark.parametrize(
    ("jobs", "message"),
    [
        ([], "has no jobs"),
        ([job("a", after="b"), job("b", after_any="a")], "'a' waits for 'b' waits for 'a'"),
        ([job("a", after="a")], "'a' waits for 'a'"),
        ([job("s{i}", sweep=THREE, after="z"), job("z", after="s*")], "'s1' waits for 'z' waits for 's1'"),
        ([job("s{i}", sweep={"i": "1..9000000"}, after="s{i}-*")], "cannot check"),
        ([job("s{i}", sweep={"i": "1..9000000"}), job("s{i}", sweep={"i": "9..9000000"})], "named 's9'"),
        ([job("a"), job("a")], "two jobs are named 'a'"),
        ([job("2"), job()], "named '2'. A job with no name"),
        ([job("s{i}", sweep=THREE), job("s2")], "named 's2'"),
        ([job("s", sweep=THREE)], "Put {i} in the name"),
        ([job("s{i}{j}", sweep={"i": "1..11", "j": "1..11"})], "named 's111'"),
        ([job("{i}", sweep={"i": ["", "a"]})], "no name"),
        ([job("prepare"), job("b", after="prepair")], "job 'b': after: .*Did you mean 'prepare'"),
        ([job("a", after="x*")], r"no other job matches 'x\*'"),
        ([job("p{i}", sweep=THREE), job("q{i}", sweep={"i": "1..4"}, after="p{i}")], "no job 'p4'"),
        ([job("a", group="defualt")], "Did you mean 'default'"),
        ([job("a", sweep="cases")], r"no \[sweeps.cases\]"),
        ([job("a{i}", sweep={"i": "1-5"})], "not a range"),
        ([job("a{i}", sweep={"i": []})], "no values"),
        ([job("a{i:03d}", sweep={"i": ["x"]})], "does not suit"),
        ([job(sweep={"i": "1..999999999999999999", "j": "1..99"})], "the most at once"),
        ([job("a", cpus=0)], "job 'a': cpus: must be at least 1"),
        ([job("a", cpus=[1])], "cpus: expected a whole number"),
        ([job("a", memory="lots")], "memory: 'lots' is not a size"),
        ([job("a", retrys=1)], "Did you mean 'retries'"),
        ([job("a", depends_on=[])], "Did you mean 'after'"),
        ([job("a", walltime="1h")], "belongs in a group"),
        ([job("a", checkpoint={"signal": "KILL"})], "cannot catch"),
        ([job("a", rerun=False, retries=1)], "at most once"),
        ([job("a", " ")], "command is empty"),
        ([job("a", "x\0")], "NUL"),
        ([job("\ud800")], "not UTF-8"),
        ([job("a", "x" * 200_000)], "200,000 bytes"),
    ],
)
def test_refusals_name_the_file_and_the_cause(jobs, message):
    with pytest.raises(InputError, match=rf"^flow\.toml.*{message}"):
        Store().add(jobs)


def test_any_name_works_and_an_exact_one_wins_over_a_glob():
    names = ["a b", "../x", "a,b", "a*", "a[1]", "a1", "日本"]
    rows = rows_of([*map(job, names), *(job(f"z{n}", after=name) for n, name in enumerate(names))])
    assert [rows[f"z{n}"].after for n in range(len(names))] == [{name} for name in names]


def test_a_glob_leaves_out_its_own_job():
    rows = rows_of(
        [job("{i}-a", sweep=THREE), job("{i}-z", sweep=THREE, after="{i}-*"), job("x", after="?-z")]
    )
    assert rows["2-z"].after == {"2-a"}
    assert rows_of([job("a"), job("b", after_any="*")])["b"].after_any == {"a"}


def test_rows_can_name_their_own_parents():
    tree = [{"id": "b", "parent": "a"}, {"id": "a", "parent": ""}]
    rows = rows_of([job("{id}", sweep={"rows": tree}, after="{parent}")])
    assert (rows["a"].after, rows["b"].after) == (set(), {"a"})


def test_many_jobs_after_many_share_one_gate():
    store = Store().add([*(job(f"a{n}") for n in range(500)), *(job(after="a*") for _ in range(500))])
    assert [gate.own for gate in store.catalog.chunk(store.catalog.locate(0)).gates] == [((0, 500),)]


def test_a_long_chain_written_backwards_needs_no_recursion():
    jobs = [job(f"j{n}", after=f"j{n + 1}") for n in range(5000)]
    assert Store().add([*jobs, job("j5000")]).row(4999).after == {"j5000"}
    with pytest.raises(InputError, match="4,991 more"):
        Store().add([*jobs, job("j5000", after="j0")])


def test_a_subset_brings_what_it_depends_on_and_keeps_names():
    big = {"i": "1..9000000"}
    jobs = [job("p{i}", sweep=big), job("s{i}", sweep=big, after="p{i}"), job(after="s7")]
    rows = rows_of(jobs, only=["s5*"], limit=2)
    assert {name: row.after for name, row in rows.items()} == {
        "p5": set(),
        "p50": set(),
        "s5": {"p5"},
        "s50": {"p50"},
    }
    assert list(rows_of(jobs, only="18000001")) == ["p7", "s7", "18000001"]
    assert list(rows_of(WorkflowSpec(commands=list("abc")), limit=2)) == ["1", "2"]
    with pytest.raises(InputError, match="--only: no job matches"):
        rows_of(jobs, only="x*")


def test_kinds_follow_the_program_and_stay_few():
    def kinds(commands):
        return {needs.kind for needs in Store().write(WorkflowSpec(commands=commands)).needs}

    assert kinds([f"N={n} ./run{n} {n}" for n in range(99)]) == {"run"}
    assert kinds(["python a.py 1", "python a.py 2", "python b.py"]) == {"python a.py", "python b.py"}
    assert kinds(["began=$(date +%s); simulate 1"]) == {"simulate"}
    assert kinds(["x" * n for n in range(1, 70)]) == {""}

"""An update's batch, held against compiling the edited file afresh."""

from random import Random

import pytest

from walkaway.common.errors import InputError
from walkaway.common.ranges import count_ids, ids_in, subtract_ranges
from walkaway.workflow.catalog.catalog import Catalog
from walkaway.workflow.catalog.expand import SweptJobs
from walkaway.workflow.compile.batch import compile_batch
from walkaway.workflow.model.settings import Group
from walkaway.workflow.read.from_dict import workflow_from_table
from walkaway.workflow.spec.options import Options
from walkaway.workflow.spec.spec import WorkflowSpec
from walkaway.workflow.update import matching
from walkaway.workflow.update.batch import UpdateBatch
from walkaway.workflow.update.differences import CAUSES
from walkaway.workflow.update.origin import read_draft
from walkaway.workflow.update.reader import JobReader


def compiled(jobs, batch, **options):
    spec = jobs if isinstance(jobs, WorkflowSpec) else workflow_from_table({"jobs": jobs}, "test")
    draft = compile_batch(spec, Options(**options), batch=batch, groups={"default": Group()}, earlier=None)
    return draft, dict(draft.files())


class Workflow:
    def __init__(self, jobs, **options):
        draft, self.files = compiled(jobs, "first", **options)
        self.catalog = Catalog(self.files.__getitem__)
        self.catalog.add("first", 0, draft.counts)
        self.owned = ((0, self.catalog.total),)

    def update(self, jobs):
        batch, catalog = f"update{self.catalog.batches}", self.catalog
        removed = subtract_ranges(((0, catalog.total),), self.owned)
        new = read_draft(*compiled(jobs, batch), "/home")
        changes = UpdateBatch(batch, JobReader(catalog, "/home"), new, self.owned, removed)
        self.files |= changes.files
        catalog.add(batch, catalog.total, changes.counts)
        catalog.redefine(batch, changes.sweeps, changes.chunks)
        self.owned = changes.jobs
        return changes

    def definitions(self):
        """By name, or by command if it has none."""
        jobs, catalog = {}, self.catalog
        for job in ids_in(self.owned):
            ref = catalog.locate(job)
            jobs[job] = ref, catalog.chunk(ref), job - ref.first
        keys = {
            job: chunk.commands[at] if (name := chunk.name(at, job))[0].isdigit() else name
            for job, (_, chunk, at) in jobs.items()
        }
        assert len(set(keys.values())) == len(keys)
        return {
            keys[job]: {
                "id": job,
                "runs": (chunk.commands[at], chunk.context(at)),
                "needs": (chunk.needs_of(at).cpus, chunk.needs_of(at).retries),
                "params": chunk.params[at] if chunk.params else {},
                "after": {
                    (keys[each], gate.any_outcome)
                    for gate in chunk.gates_of(at)
                    for each in ids_in(catalog.members(gate, ref))
                    if each in keys
                },
            }
            for job, (ref, chunk, at) in jobs.items()
        }


def random_file(rng, choices):
    """Each call changes a few of the choices."""
    options = {
        "letters": [["a", "b", "c"], ["c", "a"], ["a", "x", "c", "d"], ["b"]],
        "numbers": ["1..4", "2..7", "1..9", [3, 1, 8], "01..04"],
        "sizes": [(1, 2, 3), (1, 5, 3), (2, 2, 2)],
        "program": ["sim", "sim2"],
        "cpus": [1, 2, "{size}"],
        "env": [{}, {"X": "1"}, {"X": "{size}"}],
        "post": [None, "sim-{s}-{i}", "sim-{s}-*", "sim-*", "prepare"],
        "key": ["after", "after_any"],
        "order": [0, 1, 2],
        "lines": [[1, 2, 3], [0, 1, 2, 3], [3, 1], []],
        "unnamed": [None, "1..5", "3..8", [2, 9]],
        "by_hand": [False, False, True],
        "swap_axes": [False, False, False, True],
    }
    for name in rng.sample(sorted(options), rng.randint(1, 3)) if choices else options:
        choices[name] = rng.choice(options[name])
    rows = [
        {"s": s, "size": size} for s, size in zip(choices["letters"], (*choices["sizes"], 4), strict=False)
    ]
    axes = [("rows", rows), ("i", choices["numbers"])]
    sweep = dict(reversed(axes) if choices["swap_axes"] else axes)
    jobs = [
        {"name": "prepare", "command": "prepare"},
        {
            "name": "sim-{s}-{i}",
            "command": choices["program"] + " {s} {i} {size}",
            "sweep": sweep,
            "cpus": choices["cpus"],
            "env": choices["env"],
            "after": "prepare",
        },
        {"name": "merge", "command": "merge", choices["key"]: "sim-*"},
        *({"command": f"echo {line}"} for line in choices["lines"]),
    ]
    if choices["post"]:
        jobs.append(
            {"name": "post-{s}-{i}", "command": "post {s}", "sweep": sweep, choices["key"]: choices["post"]}
        )
    if choices["unnamed"]:
        jobs.append({"command": "count {n}", "sweep": {"n": choices["unnamed"]}, "after": "merge"})
    if choices["by_hand"] and "x" not in choices["letters"]:
        jobs.append({"name": "sim-x-3", "command": "sim x 3 2", "after": "prepare"})
    return jobs[choices["order"] :] + jobs[: choices["order"]]


def without_ids(definitions):
    return {key: {**job, "id": None} for key, job in definitions.items()}


@pytest.mark.parametrize("spelled_out_max", [0, 6, 10_000])
def test_any_series_of_edits_gives_the_jobs_of_a_fresh_submit(monkeypatch, spelled_out_max):
    monkeypatch.setattr(matching, "SPELLED_OUT_MAX", spelled_out_max)
    for seed in range(40):
        rng, choices, ids = Random(seed), {}, {}
        workflow = Workflow(
            random_file(rng, choices), **rng.choice(({}, {}, {"limit": 5}, {"only": "sim-*"}))
        )
        for _ in range(6):
            before, jobs = workflow.definitions(), random_file(rng, choices)
            changes, after = workflow.update(jobs), workflow.definitions()
            assert without_ids(after) == without_ids(Workflow(jobs).definitions()), seed
            named = {key: job["id"] for key, job in after.items() if " " not in key}
            assert all(ids.setdefault(name, job) == job for name, job in named.items()), seed

            rerun = set(ids_in(changes.differences.of(*CAUSES)))
            for key, job in after.items():
                if key in before and job["id"] == before[key]["id"]:
                    gained = {name for name, _ in job["after"]} - {name for name, _ in before[key]["after"]}
                    if job["runs"] != before[key]["runs"] or gained & before.keys():
                        assert job["id"] in rerun, (seed, key)
                    elif job["after"] == before[key]["after"] and spelled_out_max == 10_000:
                        assert job["id"] not in rerun, (seed, key)
            again = workflow.update(jobs)
            assert (again.counts, again.sweeps, again.chunks, again.removed) == ((), [], [], ()), seed


def commands(lines):
    return WorkflowSpec(commands=list(lines))


def test_a_line_inserted_in_a_commands_file_changes_no_other():
    workflow = Workflow(commands(["a", "b", "b", "c"]))
    changes = workflow.update(commands(["new", "a", "b", "b", "b"]))
    assert (changes.counts, changes.removed, changes.chunks) == ((2,), ((3, 4),), [])


def test_one_change_among_many_rewrites_one_chunk():
    jobs = [{"name": f"j{n}", "command": f"run {n}"} for n in range(10_000)]
    workflow = Workflow(jobs)
    jobs[5000]["command"] = "mended"
    changes = workflow.update(jobs)
    assert (changes.chunks, changes.differences.of("command")) == ([4096], ((5000, 5001),))
    assert len(changes.files) == 2


def test_one_value_of_a_large_sweep_is_changed_without_spelling_out_the_rest(monkeypatch):
    def file(rates):
        sweep = {"rate": rates, "seed": "1..1000000"}
        return [
            {"name": "fit-{rate}-{seed}", "command": "fit {rate} {seed}", "sweep": sweep},
            {
                "name": "plot-{rate}-{seed}",
                "command": "plot {seed}",
                "sweep": sweep,
                "after": "fit-{rate}-{seed}",
            },
        ]

    workflow = Workflow(file(list("abcdefghij")))
    monkeypatch.setattr(SweptJobs, "jobs", None)
    changes = workflow.update(file(list("abcdXfghij")))
    assert changes.counts == (1_000_000, 1_000_000)
    assert changes.removed == ((4_000_000, 5_000_000), (14_000_000, 15_000_000))
    assert sum(map(len, changes.files.values())) < 2000
    monkeypatch.undo()
    catalog = workflow.catalog
    ref = catalog.locate(catalog.find("plot-X-1")[0][0])
    assert catalog.members(catalog.chunk(ref).gates_of(0)[0], ref) == catalog.find("fit-X-1")


@pytest.mark.parametrize("name", [None, "run-{a}-{b}"])
def test_a_trial_of_a_large_sweep_is_extended_to_the_whole(name):
    jobs = [{"name": name, "command": "run {a} {b}", "sweep": {"a": "1..3000", "b": "1..3000"}}]
    workflow = Workflow(jobs, limit=5000)
    changes = workflow.update(jobs)
    assert count_ids(changes.jobs) == workflow.catalog.total == 9_000_000
    assert (len(changes.counts), changes.chunks) == (2, [])


def test_a_new_unnamed_job_does_not_take_the_number_of_a_trial_job():
    workflow = Workflow(commands("abcd"), only="3")
    workflow.update(commands("abcd"))
    assert [workflow.catalog.name_of(job) for job in range(4)] == ["3", "2", "3.1", "4"]


def test_a_change_that_would_scatter_a_sweep_too_far_is_refused():
    def file(last):
        return [{"name": "j{i}-{x}", "command": "run", "sweep": {"i": "1..3000000", "x": ["a", last]}}]

    with pytest.raises(InputError, match="an entry of their own"):
        Workflow(file("b")).update(file("c"))

"""A process of 1.0 imports some modules only when it needs them, and after an upgrade it gets today's.

So these names must stay where they are. Their modules must also work with the modules of 1.0 that the
process has loaded already, which lack everything that was added since.
"""

import pytest

from tests.contract.mixed_versions.releases import CHECKOUT, run

MONITOR = ["runner.monitor:MachineSampler,ProcessSampler,Summary"]
PACKS = ["eventstore.parquet:ParquetCodec"]
SWEEPS = ["workflow.expand:SweptJobs", "workflow.names:NameIndex", "workflow.patterns:NamePattern"]
SCHEDULERS = ["submitter.local:LocalScheduler", "submitter.slurm.scheduler:SlurmScheduler"]

# For each process that lives long: the modules that it starts with, and what it may import later.
PROCESSES = {
    "runner": (["cli.runner_process"], MONITOR + SCHEDULERS),
    "submitter": (["cli.submitter_process"], PACKS + SWEEPS + SCHEDULERS),
    "worker": (["cli.main", "cli.worker"], MONITOR + PACKS),
    "wait": (["cli.main", "cli.submit", "cli.waiting"], PACKS + SCHEDULERS),
    "submit": (
        ["cli.main", "cli.submit", "cli.plan_text", "cli.submission", "cli.waiting", "workflow.files"],
        PACKS + SCHEDULERS,
    ),
    "a job in Python": ([], ["runner.notes:emit", "cli.api:Run,Workflow,open"]),
}


def import_statement(entry):
    module, _, names = entry.partition(":")
    return f"from walkaway.{module} import {names}"


@pytest.mark.parametrize("process", PROCESSES)
def test_a_process_of_1_0_can_import_from_todays_code(old_environment, process):
    early, late = PROCESSES[process]
    link, today = str(old_environment.package), str(CHECKOUT / "src/walkaway")
    program = [
        "import importlib, os, walkaway",
        *(f"import walkaway.{module}" for module in early),
        f"os.remove({link!r}); os.symlink({today!r}, {link!r}); importlib.invalidate_caches()",
        *map(import_statement, late),
    ]
    run(old_environment.python, "-P", "-c", "\n".join(program))


@pytest.mark.parametrize("package", ["cli", "eventstore", "runner", "submitter", "workflow"])
def test_each_part_of_the_source_is_linked_into_the_package(package):
    parts = [
        path for path in (CHECKOUT / package).iterdir() if path.suffix == ".py" or any(path.glob("*.py"))
    ]
    assert [
        path for path in parts if (CHECKOUT / "src/walkaway" / package / path.name).resolve() != path
    ] == []

"""Take a real submitter through a workflow file until every job exists. Prints what that cost, as JSON.

The arguments are the file and, optionally, a value for --max-materialize. The queue, the clock and one
runner are scripted. That runner reports its jobs as done whenever a limit holds the others back.
"""

import json
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

from benchmarks.expand_all import print_cost
from tests.desk import UncheckedDesk
from walkaway.eventstore.fold.state import UNMATERIALIZED
from walkaway.eventstore.format.events import Materialized
from walkaway.workflow.read.from_dict import workflow_from_table

IDLE_ROUNDS_MAX = 1000


def main(path: str, max_materialize: str | None = None) -> None:
    spec = workflow_from_table(json.loads(Path(path).read_bytes()), path)
    with tempfile.TemporaryDirectory(dir=Path(path).parent) as folder:
        flow = SimpleNamespace(spec=lambda: spec)
        desk = UncheckedDesk(folder, flow, max_materialize=max_materialize, max_nodes=1, walltime="100h")
        runner, idle_rounds = desk.grant(cpus=1000, left_s=300_000), 0
        while UNMATERIALIZED in desk.state.job_states or not runner.record.held:
            events = desk.step()
            if runner.record.held and not any(isinstance(event, Materialized) for event in events):
                runner.run(*runner.record.held)
            idle_rounds = 0 if events else idle_rounds + 1
            desk.events.clear()
            if idle_rounds > IDLE_ROUNDS_MAX:
                sys.exit("The submitter made no more progress.")
        disk_bytes = sum(file.stat().st_size for file in Path(folder).rglob("*") if file.is_file())
        print_cost(len(desk.state.job_states), disk_bytes)


if __name__ == "__main__":
    main(*sys.argv[1:])

"""Compile a workflow file, expand all its chunks and resolve their gates. Prints what that cost, as JSON.

The arguments are the file and any globs for --only.
"""

import json
import re
import sys
import time
from pathlib import Path

import msgspec

from walkaway.workflow.catalog.catalog import Catalog
from walkaway.workflow.compile.batch import compile_batch
from walkaway.workflow.compile.settings import compile_settings
from walkaway.workflow.model.jobs import Gate
from walkaway.workflow.read.from_dict import workflow_from_table
from walkaway.workflow.spec.options import Options


def main(path: str, *only: str) -> None:
    spec = workflow_from_table(json.loads(Path(path).read_bytes()), path)
    options = Options.of(only=list(only)) if only else Options()
    groups = compile_settings(spec, options, cwd="/", backend="local").groups
    draft = compile_batch(spec, options, batch="b", groups=groups, earlier=None)
    files = dict(draft.files())
    catalog = Catalog(files.__getitem__)
    catalog.add(draft.batch, 0, draft.counts)
    disk_bytes, job = sum(map(len, files.values())), 0
    resolved: set[Gate] = set()
    while job < catalog.total:
        ref = catalog.locate(job)
        chunk = catalog.chunk(ref)
        if ref.swept:
            disk_bytes += len(msgspec.json.encode(chunk))
        for gate in set(chunk.gates) - resolved:
            catalog.members(gate, ref)
            resolved.add(gate)
        job += ref.count
    print_cost(job, disk_bytes)


def print_cost(jobs: int, disk_bytes: int) -> None:
    # Unlike getrusage, this leaves out the peak of the parent process.
    peak_kib = int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])
    cost = {"cpu_s": time.process_time(), "peak_bytes": peak_kib * 1024, "disk_bytes": disk_bytes}
    print(json.dumps({"jobs": jobs, **cost}))


if __name__ == "__main__":
    main(*sys.argv[1:])

"""An output folder's jobs/ in memory."""

import json

from msgspec import Struct

from walkaway.common.ranges import ids_in
from walkaway.workflow.catalog.catalog import Catalog
from walkaway.workflow.compile.batch import compile_batch
from walkaway.workflow.compile.settings import compile_settings
from walkaway.workflow.model.jobs import Context, Needs
from walkaway.workflow.read.from_dict import workflow_from_table
from walkaway.workflow.spec.options import Options
from walkaway.workflow.spec.spec import WorkflowSpec


class Row(Struct):
    name: str
    command: str
    needs: Needs
    context: Context
    params: dict
    after: set
    after_any: set


class Store:
    def __init__(self):
        self.files = {}
        self.reads = []
        self.catalog = Catalog(self.read)

    def read(self, name):
        self.reads.append(name)
        if name not in self.files:
            raise FileNotFoundError(name)
        return self.files[name]

    def write(self, spec, batch=None, cwd=None, **options):
        if not isinstance(spec, WorkflowSpec):
            table = {"jobs": spec} if isinstance(spec, list) else spec
            spec = workflow_from_table(json.loads(json.dumps(table)), "flow.toml")
        options = Options.of(**options)
        groups = compile_settings(spec, options, cwd="/", backend="local").groups
        batch = batch or f"b{self.catalog.batches}"
        self.draft = compile_batch(spec, options, batch=batch, groups=groups, earlier=self.catalog, cwd=cwd)
        self.files.update(self.draft.files())
        return self.draft

    def commit(self, draft):
        self.catalog.add(draft.batch, self.catalog.total, draft.counts)
        return self

    def add(self, spec, **options):
        return self.commit(self.write(spec, **options))

    def row(self, job):
        ref = self.catalog.locate(job)
        chunk, at = self.catalog.chunk(ref), job - ref.first
        waited = {False: set(), True: set()}
        for gate in chunk.gates_of(at):
            waited[gate.any_outcome] |= set(
                map(self.catalog.name_of, ids_in(self.catalog.members(gate, ref)))
            )
        params = chunk.params[at] if chunk.params else {}
        name, needs = chunk.name(at, job), chunk.needs_of(at)
        return Row(name, chunk.commands[at], needs, chunk.context(at), params, waited[False], waited[True])

    def rows(self):
        return {row.name: row for row in map(self.row, range(self.catalog.total))}

    def find(self, pattern):
        return [self.catalog.name_of(job) for job in ids_in(self.catalog.find(pattern))]


def job(name=None, command="true", **keys):
    return {"name": name, "command": command, **keys}


def rows_of(spec, **options):
    return Store().add(spec, **options).rows()

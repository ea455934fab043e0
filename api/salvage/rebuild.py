"""The whole way from a damaged store to a new one. It touches no file but through the two stores."""

from collections.abc import Callable
from functools import cache

from msgspec import Struct, structs

from walkaway.api.salvage.evidence import Evidence
from walkaway.api.salvage.history_writer import HistoryWriter
from walkaway.api.salvage.job_files import JobFiles
from walkaway.api.salvage.new_history import NewHistory
from walkaway.api.salvage.remains import Remains
from walkaway.api.salvage.verdicts import HasValue, Verdicts, decide
from walkaway.common.errors import DamageError
from walkaway.common.gc_pause import collector_paused
from walkaway.eventstore.fold.state import State
from walkaway.eventstore.format import events as ev
from walkaway.eventstore.log.store import Store
from walkaway.eventstore.packs.packs import PackCodec


class Rebuilt(Struct):
    state: State  # Of the new workflow.
    damage: list[str]
    verdicts: Verdicts
    evidence: Evidence
    files: JobFiles


@collector_paused()
def rebuild(
    old: Store,
    new: Store,
    codec: Callable[[], PackCodec],
    process: ev.Process,
    has_value: HasValue,
    output: str | None,
) -> Rebuilt:
    """`output` is where the new folder will be. With None, it is only a view of the old workflow."""
    remains = Remains(old, codec)
    evidence = Evidence(remains)
    if not evidence.batches:
        found = " ".join(remains.damage())
        raise DamageError(
            f"Too little is left of {old.layout.root} to tell what its jobs were. {found}".strip()
        )
    evidence.jobs.grow(evidence.total)
    files = JobFiles(evidence)
    verdicts = decide(evidence, files, has_value, still_running=output is None)

    like = evidence.state
    # The commit that defined a group may be lost, and no job may be without its group.
    refs = (ref for ref, _, _ in files.definitions.pieces(((0, evidence.total),)))
    used = sorted({needs.group for ref in refs for needs in files.needs_in(ref)})
    groups = like.settings.groups
    groups = groups | {name: groups["default"] for name in used if name not in groups}
    like.settings = structs.replace(like.settings, groups=groups)
    if output is not None:  # With an id of its own, it shares no allocation's name with the old one.
        settings = structs.replace(like.settings, output=output)
        like = structs.replace(like, workflow=new.clock.token()[:8], settings=settings)
    writer = HistoryWriter(new, codec, like, process)
    NewHistory(writer, evidence, files, _log_finder(old), still_running=output is None).write()
    if output is not None:
        writer.emit(ev.Paused("requested", f"It was salvaged from {old.layout.root}."))
    writer.finish()
    return Rebuilt(writer.state, [*remains.damage(), *files.damage.values()], verdicts, evidence, files)


def _log_finder(store: Store) -> Callable[[str, int, int], int]:
    @cache
    def folders_of(runner: str) -> dict[str, int]:
        root = store.layout.runner_logs(runner)
        return {
            name.rpartition(".")[0]: int(folder)
            for folder in store.disk.list(root)
            if folder.isdecimal()
            for name in store.disk.list(f"{root}/{folder}")
        }

    return lambda runner, job, attempt: folders_of(runner).get(f"{job}.{attempt}", 0)

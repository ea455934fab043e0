"""The only imports of walkaway's own modules in the contract tests. When code moves, change this file."""

import msgspec

from walkaway.cli.main import walkaway as root_command
from walkaway.eventstore.fold.state import State
from walkaway.eventstore.format.commit import Header
from walkaway.eventstore.format.events import ControlEvent, RunnerEvent
from walkaway.eventstore.packs.packs import encode_snapshot
from walkaway.eventstore.sql.views import describe_views
from walkaway.schedulers.base import Order
from walkaway.wiring.submitter_child import RETIRE, TERMINATE, WAKE, SubmitterArgs
from walkaway.workflow.model.batch import Manifest
from walkaway.workflow.model.jobs import Chunk

__all__ = ["LINK_BYTES", "STORED_TYPES", "describe_views", "root_command", "snapshot_version"]

# All that one release writes and another reads: files, and the JSON on a process's command line.
STORED_TYPES = {
    "control": ControlEvent,
    "runner": RunnerEvent,
    "header": Header,
    "chunk": Chunk,
    "manifest": Manifest,
    "order": Order,
    "brief": SubmitterArgs,
}

# What a runner and the submitter beside it send each other.
LINK_BYTES = {"nudge": WAKE, "retire": RETIRE, "terminate": TERMINATE}


def snapshot_version():
    """The first line of a snapshot as it is really written. A reader uses only those with its own."""
    settings = {"name": "", "cwd": "/", "backend": "local", "groups": {}}
    state = msgspec.convert({"workflow": "", "settings": settings, "created_time": 0.0}, State)
    return encode_snapshot(state).partition(b"\n")[0].decode()

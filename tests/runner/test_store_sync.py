"""A runner's reading and writing, when the store or its own measurements are bad."""

import math
import zlib
from pathlib import Path

import pytest

from tests.desk import Desk, many
from walkaway.eventstore.format import events as ev
from walkaway.eventstore.format.commit import runner_decoder
from walkaway.eventstore.format.errors import IllegalEventError
from walkaway.eventstore.log.head import read_head
from walkaway.eventstore.log.stream import Stream
from walkaway.runner.core.store_sync import StoreSync
from walkaway.workflow.model.jobs import Needs

ASSIGNED = ev.Assigned("0-r", ((0, 2),), 1, Needs(), "first/0.json", 0)
STOPPED = ev.Stopped("0-r", ((2, 3),), "cancel")


@pytest.fixture
def store(tmp_path):
    return Desk(tmp_path, many(3)).store


def sync_after(store, events, edit=lambda data: data):
    head = read_head(store)
    control = Stream(store, "control", head.number, head.header.id)
    checked = edit(control.draft(events, "test", 1.0).data[34:])
    data = b'{"format":1,"checksum":"%08x",%s' % (zlib.crc32(checked), checked)
    Path(control.path(head.number + 1)).write_bytes(data)
    return StoreSync(store, "0-r", head).sync(None, None, durable=False, sure=True)


def test_a_cancel_behind_a_line_that_cannot_be_decoded_arrives(store):
    result = sync_after(store, [ASSIGNED, STOPPED], lambda data: data.replace(b"Assigned", b"Bestowed"))
    assert "cannot be read" in result.damage and result.items == [STOPPED]


def test_jobs_of_a_damaged_chunk_are_given_back_and_a_cancel_behind_them_arrives(store, tmp_path):
    chunk = tmp_path / "jobs/first/0.json"
    chunk.write_bytes(chunk.read_bytes().replace(b"true", b"trve", 1))
    result = sync_after(store, [ASSIGNED, STOPPED])
    assert "checksum" in result.damage and (result.items, result.unreadable) == ([STOPPED], [((0, 2),)])


def test_a_bad_measurement_is_dropped_and_the_result_beside_it_is_kept(store):
    store_sync = StoreSync(store, "0-r", read_head(store))
    kept = [ev.Sampled(1.0, {"cpu": 2.0}), ev.Ended(0, 1, 1.0, "succeeded", 1.0)]
    result = store_sync.sync([ev.Sampled(1.0, {"cpu": math.nan}), *kept], None, durable=False, sure=False)
    assert result.dropped == 1 and runner_decoder.decode_lines(Stream(store, "0-r").read(1).body) == kept
    with pytest.raises(IllegalEventError):
        store_sync.sync([ev.Ended(0, 1, math.nan, "succeeded", 1.0)], None, durable=False, sure=False)

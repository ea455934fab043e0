"""Formats, features and checksums: what is checked on its way to disk, and on its way back."""

import math
import re
import zlib
from pathlib import Path

import msgspec
import pytest

from tests.desk import Desk, many
from walkaway.common.errors import DamageError
from walkaway.eventstore.format import commit as commits
from walkaway.eventstore.format import events as ev
from walkaway.eventstore.format.commit import TOMBSTONE, Header, decode_commit, encode_commit
from walkaway.eventstore.format.errors import IllegalEventError, PackedAwayError, TooOldError
from walkaway.eventstore.history.reader import History
from walkaway.eventstore.log.store import Store
from walkaway.eventstore.packs import packs
from walkaway.reports.verify import verify
from walkaway.reports.workflow_view import read
from walkaway.submitter.effects.packer import PackSizes
from walkaway.submitter.from_command import append_request

HEADER = Header("id", "", "writer", 1.0, 1)


def append_line(runner, line):
    """A commit as a later release might write it."""
    header = Header("later", runner.stream.last_id, runner.id, 1.0, 1)
    checked = msgspec.json.encode(header)[1:] + b"\n" + line + b"\n"
    path = Path(runner.stream.path(runner.stream.position + 1))
    path.write_bytes(b'{"format":1,"checksum":"%08x",%s' % (zlib.crc32(checked), checked))
    runner.stream.take()


def test_a_release_that_writes_format_2_still_reads_format_1(monkeypatch):
    old = encode_commit("control", HEADER, [ev.Reopened()])
    monkeypatch.setattr(commits, "FORMAT_WRITTEN", 2)
    new = encode_commit("control", HEADER, [ev.Reopened()])
    with pytest.raises(TooOldError, match="has format 2, and this walkaway is too old"):
        decode_commit("control", 1, new, "path")
    monkeypatch.setattr(commits, "FORMATS_READ", (1, 2))
    assert decode_commit("control", 1, old, "path").body == decode_commit("control", 1, new, "path").body
    with pytest.raises(PackedAwayError):
        decode_commit("control", 1, TOMBSTONE, "path")


def test_an_unknown_event_is_skipped_only_if_it_is_optional(tmp_path):
    desk = Desk(tmp_path, many(1))
    runner = desk.grant()
    append_line(runner, b'{"type":"Weather","optional":true}')
    runner.run("j1")
    desk.step()
    assert desk.state_of("j1") == "succeeded"
    assert History(desk.store).state.lines == desk.state.lines


@pytest.mark.parametrize("line", [b'{"type":"Weather"}', b'{"type":"Started","optional":true}'])
def test_any_other_event_that_cannot_be_decoded_stops_the_reader(tmp_path, line):
    desk = Desk(tmp_path, many(1))
    append_line(desk.grant(), line)
    with pytest.raises(DamageError, match="cannot be folded"):
        desk.step()


@pytest.mark.parametrize(
    ("stream", "event"),
    [
        ("0-r", ev.Ended(0, 1, math.nan, "succeeded", 1.0)),
        ("0-r", ev.Ended(0, 1, 1.0, "vanished", 1.0)),
        ("0-r", ev.Reopened()),
        ("control", ev.Paused("requested", "\udcff")),
    ],
)
def test_an_event_that_could_not_be_read_back_is_never_written(stream, event):
    with pytest.raises(IllegalEventError, match="could not be read back"):
        encode_commit(stream, HEADER, [event])


def test_a_release_without_an_enabled_feature_says_that_it_is_too_old(tmp_path):
    desk = Desk(tmp_path, many(1))
    old = Store(str(tmp_path), desk.store.disk, desk.clock, features=())
    following = History(old)
    append_request(desk.store, desk.host, ev.PauseRequested("p", {}), ["relocation"])
    for act in (
        following.catch_up,
        lambda: History(old),
        lambda: append_request(old, desk.host, ev.ResumeRequested("r", {})),
    ):
        with pytest.raises(TooOldError, match="too old for the workflow, which uses relocation"):
            act()


def test_one_changed_digit_in_a_job_definition_is_damage(tmp_path):
    desk = Desk(tmp_path, many(3))
    for name in ("0.json", "batch.json"):
        path = tmp_path / "jobs/first" / name
        whole = path.read_bytes()
        path.write_bytes(whole.replace(b"true", b"trve", 1))
        assert f"{path} is damaged" in " ".join(
            check.detail for check in verify(desk.store) if not check.passed
        )
        if name == "0.json":
            with pytest.raises(DamageError, match="by its checksum"):
                read(tmp_path).tables.query("select command from jobs")
        path.write_bytes(whole)


def test_a_job_file_cannot_pass_for_another_and_one_of_1_0_needs_no_checksum(tmp_path):
    store = Desk(tmp_path, many(3)).store
    whole = (tmp_path / "jobs/first/0.json").read_bytes()
    (tmp_path / "jobs/first/1.json").write_bytes(whole)
    with pytest.raises(DamageError):
        store.read_job_file("first/1.json")
    bare = re.sub(rb'"checksum":"\w+",', b"", whole)
    (tmp_path / "jobs/first/2.json").write_bytes(bare)
    assert store.read_job_file("first/2.json") == bare


def test_a_snapshot_of_another_shape_is_folded_again(tmp_path, monkeypatch):
    monkeypatch.setattr(
        "walkaway.submitter.effects.packer.encode_snapshot",
        lambda state: packs.snapshot_version() + msgspec.msgpack.encode({"workflow": 7}),
    )
    desk = Desk(tmp_path, many(3), PackSizes(commits=3))
    assert desk.state.packed is not None
    assert History(desk.store).state.job_states == desk.state.job_states


def test_status_tells_of_packing_that_fails(tmp_path, monkeypatch):
    from walkaway.reports.why.notices import notices

    def fail(*_):
        raise ImportError("no duckdb on this node")

    with monkeypatch.context() as patch:
        patch.setattr("walkaway.submitter.effects.packer.write_pack", fail)
        desk = Desk(tmp_path, many(3), PackSizes(commits=3))
        desk.step(25)
    told = [each.output for each in notices(read(tmp_path), "running", []) if each.topic == "packing"]
    assert told == ["ImportError: no duckdb on this node"]
    desk.step(70)
    assert desk.state.packed and not read(tmp_path).history.note.packing_error

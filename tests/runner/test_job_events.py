import sys

import pytest

from tests.runner.real_node import make_rig_fixture, rig_fixture  # noqa: F401
from walkaway.common.errors import InputError
from walkaway.eventstore.format.events import Noted
from walkaway.machine.processes import MARK_VARIABLE
from walkaway.runner.execute.job_events import NOTES_VARIABLE, NoteReader, emit


@pytest.fixture
def notes(tmp_path, monkeypatch):
    monkeypatch.setenv(NOTES_VARIABLE, str(tmp_path / "notes"))
    monkeypatch.setenv(MARK_VARIABLE, "0-abc/7.2")
    return tmp_path / "notes"


def test_concurrent_jobs_events_all_arrive_in_order(rig):
    script = "from walkaway import emit\nfor i in range(50): emit('step', dict(i=i, pad='x' * 9000))"
    (rig.folder / "emit.py").write_text(script)
    jobs = [rig.start(f"{sys.executable} emit.py") for _ in range(2)]
    assert [rig.finish(job).exit_code for job in jobs] == [0, 0]
    rig.close()
    for job in jobs:
        assert [note.data["i"] for note in rig.of_type(Noted) if note.job == job] == list(range(50))


def test_a_torn_note_costs_no_other(notes):
    notes.write_text('{"type": "Noted", "jo')
    reader = NoteReader(str(notes))
    assert reader.read() == []
    emit("done", {"path": notes})
    [note] = reader.read()
    assert (note.job, note.attempt, note.name, note.data) == (7, 2, "done", {"path": str(notes)})
    assert reader.read() == []


@pytest.mark.parametrize(
    ("name", "data"),
    [("", {}), ("a", [1]), ("a", {"b": object()}), ("a", {"b": "x" * 70000}), ("\ud800", {})],
)
def test_bad_events_are_refused(notes, name, data):
    with pytest.raises(InputError):
        emit(name, data)
    assert not notes.exists()


def test_only_a_job_can_emit(monkeypatch):
    monkeypatch.delenv(NOTES_VARIABLE, raising=False)
    with pytest.raises(InputError, match="Only a job"):
        emit("a", {})

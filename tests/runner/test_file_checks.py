"""What a real node does about a job's declared files."""

import os
import threading

import pytest

from tests.runner.real_node import make_rig_fixture, rig_fixture  # noqa: F401
from walkaway.eventstore.format.events import FileStamp
from walkaway.machine.fresh_files import FreshFiles
from walkaway.runner.core.ports import Launch
from walkaway.runner.execute import file_checks
from walkaway.workflow.model.jobs import Checkpoint, Context, Needs


@pytest.fixture(autouse=True)
def no_lag(monkeypatch):
    monkeypatch.setattr(file_checks, "LOCAL_LAG_S", 0.0)


@pytest.fixture
def looks(monkeypatch):
    """Each file that has been looked for, under a lag that never ends."""
    paths, find = [], FreshFiles.find

    def noting(self, path):
        found = find(self, path)
        paths.append(os.path.basename(path))
        return found

    monkeypatch.setattr(FreshFiles, "find", noting)
    monkeypatch.setattr(file_checks, "LOCAL_LAG_S", 1000.0)
    return paths


def test_inputs_are_stamped_before_the_command_and_outputs_after(rig, tmp_path):
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub/in").write_text("abc")
    os.utime(tmp_path / "sub/in", ns=(5, 5))
    context = Context("sub", inputs=("in",), outputs=("a/b/out",))
    ended = rig.run("echo more >> in; cp in a/b/out; echo done", context=context)
    assert (ended.exit_code, ended.missing, ended.inputs) == (0, (), (FileStamp("in", 3, 5),))
    assert ended.outputs == (FileStamp("a/b/out", 8, (tmp_path / "sub/a/b/out").stat().st_mtime_ns),)


def test_missing_files_fail_the_job_and_are_named(rig, tmp_path):
    ended = rig.run("touch ran", context=Context(inputs=("in",)))
    assert (ended.exit_code, ended.missing) == (66, ("in",))
    assert "input 'in' is missing" in rig.log(ended.job, "err")
    assert not (tmp_path / "ran").exists()
    ended = rig.run("touch a; echo own >&2", context=Context(outputs=("a", "b")))
    assert (ended.exit_code, ended.missing) == (0, ("b",))
    log = rig.log(ended.job, "err")
    assert log == "own\nwalkaway: error: the job exited with 0, but its output 'b' is missing.\n"
    assert ended.stderr_bytes == len(log)
    assert rig.run("true", context=Context(outputs=("a/under-a-file",))).exit_code == 73
    assert rig.run("exit 3", context=Context(outputs=("c",))).missing == ()


def test_what_a_killed_attempt_left_counts_only_once_it_is_written_again(rig, tmp_path):
    context = Context(outputs=("out",))
    assert rig.run("echo half > out; kill -9 $$", context=context).exit_code == -9
    ended = rig.run("test -e out || echo whole > out", context=context)
    assert ended.missing == ("out",)
    assert "did not write its output 'out'" in rig.log(ended.job, "err")
    assert (tmp_path / "out").read_text() == "half\n"
    assert rig.run("echo full > out", context=context).missing == ()
    assert rig.run("cp -p out copy; cp -p copy out", context=context).missing == ()


def test_a_folder_is_written_when_a_file_in_it_is(rig):
    context = Context(outputs=("model",))
    commands = ("mkdir -p model/a; echo 1 > model/a/b", "echo 2 > model/a/b", "true")
    assert [rig.run(command, context=context).missing for command in commands] == [(), (), ("model",)]


@pytest.mark.parametrize(("command", "missing"), [("touch b", ()), ("true", ("a", "b"))])
def test_a_job_that_goes_on_from_a_checkpoint_writes_the_rest(rig, command, missing):
    context = Context(outputs=("a", "b"))
    rig.run("touch a b; exit 85", context=context)
    rig.node.start(Launch(9, 2, "job", command, context, Needs(checkpoint=Checkpoint()), 0, continues=True))
    assert rig.finish(9).missing == missing


def test_late_files_are_waited_for(rig, tmp_path, looks):
    job = rig.start("cat in", context=Context(inputs=("in",), outputs=("out",)))
    for name in ("in", "out"):
        rig.until(lambda name=name: name in looks)
        (tmp_path / name).touch()
    ended = rig.finish(job)
    assert (ended.exit_code, ended.missing) == (0, ())


def test_a_stalled_filesystem_holds_no_other_job_and_no_signal(rig, tmp_path, monkeypatch):
    stalled, thawed = [], threading.Event()
    monkeypatch.setattr(FreshFiles, "find", lambda _, path: stalled.append(path) or (thawed.wait() and None))
    before = rig.start("touch ran", context=Context(inputs=("in",)))
    after = rig.start("true", context=Context(outputs=("out",)))
    rig.until(lambda: len(stalled) == 2)
    assert rig.output("echo free") == "free"
    rig.node.signal(before, "TERM")
    assert rig.finish(before).exit_code == -15
    rig.close()
    assert rig.exits[after].exit_code == -9
    thawed.set()
    assert not (tmp_path / "ran").exists()

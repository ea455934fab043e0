import signal
import subprocess

import pytest

from tests.runner.real_node import alive, make_rig_fixture, rig_fixture, until  # noqa: F401
from walkaway.machine import processes
from walkaway.runner.execute import process_trees
from walkaway.workflow.model.jobs import Checkpoint

ESCAPES = ["", "setsid", "env -i", "setsid env -i"]


def leftover(prefix):
    """Prints its pid once it has made its escape."""
    return f"{prefix} /bin/sh -c 'echo $$; exec sleep 100'"


@pytest.fixture(params=["children listed", "old kernel"])
def any_kernel(request, monkeypatch):
    if request.param == "old kernel":
        monkeypatch.setattr(processes, "kernel_lists_children", lambda: False)


@pytest.mark.parametrize("prefix", ESCAPES)
def test_what_a_job_leaves_behind_is_ended(any_kernel, rig, monkeypatch, prefix):
    monkeypatch.setattr(process_trees, "LEFTOVER_TERM_AFTER_S", 0)
    monkeypatch.setattr(process_trees, "LEFTOVER_KILL_AFTER_S", 0.1)
    pid = rig.output(f"trap '' TERM; read pid < <({leftover(prefix)}); echo $pid")
    assert processes.stat_of(int(pid)) is None


@pytest.mark.parametrize("prefix", ESCAPES)
def test_a_signal_reaches_the_whole_tree(any_kernel, rig, prefix):
    job = rig.start(f"({leftover(prefix)} &); sleep 100")
    pid = rig.first_line(job)
    rig.node.signal(job, "TERM")
    assert rig.finish(job).exit_code == -signal.SIGTERM
    assert not alive(pid)
    rig.node.signal(job, "KILL")


@pytest.mark.parametrize("prefix", ESCAPES)
def test_another_jobs_end_spares_a_running_jobs_daemon(rig, prefix):
    other = rig.start("sleep 100")
    job = rig.start(f"({leftover(prefix)} &); sleep 100")
    pid = rig.first_line(job)
    rig.node.signal(other, "KILL")
    rig.finish(other)
    assert alive(pid)
    rig.close()
    assert not alive(pid)
    assert rig.exits[job].exit_code == -signal.SIGKILL


def test_output_that_is_still_on_its_way_is_awaited(rig, monkeypatch):
    monkeypatch.setattr(process_trees, "LEFTOVER_TERM_AFTER_S", 60)
    assert rig.output("echo late > >(sleep 0.1; cat)") == "late"


def test_a_program_under_a_shell_can_answer_the_checkpoint_signal(rig):
    program = "trap 'while [ -e /proc/$PPID ]; do sleep 0.01; done; echo saved; exit 85' TERM; echo up; "
    (rig.folder / "train").write_text(program + "while :; do sleep 0.01; done")
    job = rig.start("bash train; echo never", checkpoint=Checkpoint())
    rig.first_line(job)
    rig.node.signal(job, "TERM")
    assert (rig.finish(job).exit_code, rig.log(job)) == (85, "up\nsaved\n")


@pytest.mark.parametrize("options", [{}, {"process_group": 0}, {"start_new_session": True}])
def test_the_runners_other_children_keep_their_exit_status(any_kernel, rig, options):
    ended = subprocess.Popen(["sh", "-c", "exit 9"], **options)
    living = subprocess.Popen(["cat"], stdin=subprocess.PIPE, **options)
    until(lambda: not alive(ended.pid))
    assert [rig.run(f"exit {code}").exit_code for code in (0, 4)] == [0, 4]
    rig.close()
    living.communicate()
    assert (ended.wait(), living.returncode) == (9, 0)

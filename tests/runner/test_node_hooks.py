import os
import signal

import pytest

from tests.runner.real_node import alive, make_rig_fixture, until  # noqa: F401
from walkaway.eventstore.format.events import NodeHookRan
from walkaway.runner.execute import node_hooks
from walkaway.runner.execute.node import SystemNode
from walkaway.workflow.model.settings import Group, Hooks

HUNG = "trap 'exit 0' TERM; setsid sleep 100 & echo $! > pid; wait"


@pytest.fixture
def make_unprepared(make_rig, monkeypatch):
    def make(**options):
        with monkeypatch.context() as patch:
            patch.setattr(SystemNode, "prepare", lambda *_: None)
            return make_rig(**options)

    return make


def written_pid(rig):
    return until(lambda: (rig.folder / "pid").exists() and (rig.folder / "pid").read_text())


@pytest.mark.parametrize(
    "options", [{"hooks": Hooks(node_setup=HUNG)}, {"groups": {"default": Group(preamble=HUNG)}}]
)
def test_a_hook_that_times_out_has_failed_whatever_it_exits_with(make_rig, options):
    rig = make_rig(hook_timeout_s=0.2, **options)
    assert "raise hook_timeout" in rig.failure


def test_an_abort_kills_node_setup_and_starts_only_a_short_teardown(make_unprepared, monkeypatch):
    monkeypatch.setattr(node_hooks, "SHORT_TEARDOWN_S", 0.1)
    rig = make_unprepared(
        hooks=Hooks(node_setup=HUNG, machine_attrs="touch later", node_teardown="sleep 100")
    )
    preparing = rig.clock.background(lambda: rig.node.prepare(rig.settings.groups))
    pid = written_pid(rig)
    rig.node.abort_prepare()
    until(lambda: preparing.done and not alive(pid))
    assert "had to leave" in preparing.result()
    rig.close()
    assert [(ran.hook, ran.exit_code) for ran in rig.of_type(NodeHookRan)] == [("node_teardown", -9)]
    assert not (rig.folder / "later").exists()


def test_an_abort_that_comes_first_lets_no_hook_start(make_unprepared):
    hooks = Hooks(node_setup="touch ran", node_teardown="touch ran")
    rig = make_unprepared(hooks=hooks, groups={"default": Group(preamble="touch ran")})
    rig.node.abort_prepare()
    assert rig.node.prepare(rig.settings.groups)
    rig.close()
    assert not (rig.folder / "ran").exists()


def test_a_signal_to_stop_ends_a_hung_teardown(make_rig, monkeypatch):
    monkeypatch.setattr(node_hooks, "SHORT_TEARDOWN_S", 0.1)
    rig = make_rig(hooks=Hooks(node_teardown=HUNG))
    closing = rig.clock.background(lambda: rig.node.close(True))
    pid = written_pid(rig)
    os.kill(os.getpid(), signal.SIGTERM)
    until(lambda: closing.done and not alive(pid))

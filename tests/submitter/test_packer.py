import math

import pytest

from tests.desk import Desk, ScriptedHost, many
from walkaway.eventstore.log.clock import Task
from walkaway.submitter.effects.packer import EXIT_WAIT_S, PackSizes
from walkaway.submitter.loop import Submitter, SubmitterLocation


@pytest.mark.parametrize(("pack_s", "stay_s"), [(6, 6), (math.inf, EXIT_WAIT_S)])
def test_a_submitter_that_leaves_waits_a_while_for_its_pack(tmp_path, monkeypatch, pack_s, stay_s):
    desk = Desk(tmp_path, many(4))
    clock, host = desk.clock, ScriptedHost(desk.clock)
    at_once, sleep, packs = clock.background, clock.sleep, []

    def background(call):
        if call.__name__ != "pack":
            return at_once(call)
        packs.append((Task(call), clock.time))
        host.retiring = host.terminated = True
        return packs[0][0]

    def sleep_while_packing(seconds):
        sleep(seconds)
        for task, began_s in packs:
            task.done = clock.time >= began_s + pack_s

    monkeypatch.setattr(clock, "background", background)
    monkeypatch.setattr(clock, "sleep", sleep_while_packing)
    sizes = PackSizes(commits=1)
    assert Submitter(desk.history(), host, desk.queue, SubmitterLocation(), sizes).run("expired")
    [(_, began_s)] = packs
    assert stay_s <= clock.time - began_s < stay_s + 3

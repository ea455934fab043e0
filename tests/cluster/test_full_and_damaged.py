"""A real filesystem that fills up, turns read-only or loses files, under a workflow on real Slurm."""

import contextlib
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import pytest

from tests.cluster.support import once_each

pytestmark = pytest.mark.testbed


@pytest.fixture
def tmpfs():
    """It is mounted before the cluster starts, since each node has a mount namespace of its own."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=4m,mode=755", "tmpfs", folder], check=True)
        yield Path(folder)
        subprocess.run(["umount", "--lazy", folder], check=True)


@pytest.fixture
def flow(tmpfs, make_flow):
    flow = make_flow(nodes=2)
    flow.output, flow.env["WALKAWAY_OUTPUT"] = tmpfs, str(tmpfs)
    return flow


@contextlib.contextmanager
def full(flow):
    """A thread takes each block that a temporary file frees, as another writer on the same quota would."""
    ballast, has_room, is_full = flow.output / "ballast", threading.Event(), threading.Event()

    def fill():
        with ballast.open("ab", buffering=0) as file:
            while not has_room.is_set():
                try:
                    file.write(bytes(4096))
                except OSError:
                    is_full.set()
                    has_room.wait(0.01)

    filler = threading.Thread(target=fill)
    filler.start()
    try:
        is_full.wait()
        yield
    finally:
        has_room.set()
        filler.join()
        ballast.unlink()


def test_results_and_output_wait_out_a_full_filesystem(flow):
    held = flow.jobs("held", 4, f"{flow.gate()}; echo precious")
    flow.submit([held, flow.jobs("later", 2, after=["held-*"])], "--max-nodes", "1")
    flow.until_known_to_run(4)
    with full(flow):
        flow.open()
        flow.until(lambda: len(flow.successes()) == 4, "the jobs' ends")
        status = flow.json("status")
        assert (status["seconds_left"], status["notices"][0]["topic"]) == (None, "full")
        assert f"Nothing can be written in {flow.output}: No space left" in flow.walkaway("why").stdout
        assert not flow.starts("later")
    flow.finish()
    assert flow.starts() == once_each("held", 4) + once_each("later", 2)
    assert flow.walkaway("logs", "held-3").stdout == "precious\n"
    assert "output" not in [group["source"] for group in flow.json("errors")]


def test_a_runner_gives_up_its_node_when_the_filesystem_stays_full(flow):
    timing = ("--lease", "3s", "--queue-poll", "3s", "--poll", "0.4s")
    flow.submit([flow.jobs("held", 2, flow.gate())], "--max-nodes", "1", timing=timing)
    flow.until_known_to_run(2)
    (first,) = flow.queue("RUNNING")
    with full(flow):
        flow.open()
        flow.until(lambda: first.id not in [job.id for job in flow.queue()], "the allocation's end", 300)
    flow.walkaway("resume")
    flow.finish()


@pytest.mark.parametrize("fault", ["full", "read-only", "purged"])
def test_cancel_stops_the_spending_whatever_the_folder_is_like(flow, fault):
    flow.submit([flow.job("done"), flow.jobs("held", 8, flow.gate(), after=["done"])], "--max-nodes", "2")
    flow.until_started(5)
    flow.until(flow.standbys, "a standby")
    with contextlib.ExitStack() as stack:
        if fault == "full":
            stack.enter_context(full(flow))
        elif fault == "read-only":
            # Only for the user's command, as a login node's mount may be.
            remount = f'mount --bind -o ro {flow.output} {flow.output} && exec "$@"'
            flow.python = flow.side / "python"
            flow.python.write_text(
                f"#!/bin/sh\nexec unshare -m sh -c '{remount}' sh {sys.executable} \"$@\"\n"
            )
            flow.python.chmod(0o755)
        else:
            for path in sorted((flow.output / "events/control").rglob("*.jsonl"))[:3]:
                path.unlink()
        said = flow.walkaway("cancel").stderr
        assert "The cancel was not recorded" in said and "Stopped" in said
        assert not flow.queue()
        flow.python = None
    if fault == "purged":
        flow.walkaway("salvage", "saved")
        flow.env["WALKAWAY_OUTPUT"], flow.output = "saved", flow.folder / "saved"
    flow.open()
    flow.walkaway("resume")
    flow.wait()
    flow.walkaway("replay", "--verify")
    assert flow.successes()["done"] == 1 and len(flow.successes()) == 9

import errno
import os
import resource
import threading

import pytest

from tests.runner.real_node import make_rig_fixture, rig_fixture  # noqa: F401
from walkaway.eventstore.log import job_output
from walkaway.runner.execute import log_writer


def files_under(folder):
    return sorted(name for _, _, names in os.walk(folder) for name in names)


@pytest.fixture(params=[False, True], ids=["files", "packed"])
def either(request, make_rig):
    return make_rig(pack_output=request.param)


def test_a_silent_job_touches_nothing_in_the_output_folder(either):
    assert either.run("true").stdout_bytes == 0
    assert not os.path.exists(either.layout.root)


def test_output_is_complete_and_kept_apart(either):
    jobs = [either.start(f"seq {n} 100000; echo {n} >&2") for n in range(6)]
    for n, job in enumerate(jobs):
        expected = "".join(f"{i}\n" for i in range(n, 100001))
        assert either.finish(job).stdout_bytes == len(expected)
        assert (either.log(job), either.log(job, "err")) == (expected, f"{n}\n")
        place = (either.layout, either.runner, 0, job, 1, "out")
        assert job_output.read_log(*place, offset=65000, limit=200_000).decode() == expected[65000:265000]
        assert job_output.log_tail(*place, 7) == "100000\n"
    assert len(files_under(either.layout.logs)) == (2 if either.settings.pack_output else 12)


def test_logs_are_not_writable_by_others_whatever_the_umask(rig):
    umask = os.umask(0)
    try:
        rig.run("echo hi")
    finally:
        os.umask(umask)
    paths = (rig.folder / "output/logs").rglob("*")
    assert {path.stat().st_mode & 0o777 for path in paths} == {0o755, 0o644}


def test_an_existing_log_is_never_overwritten(rig):
    with open(job_output.open_log(rig.layout.job_log(rig.runner, 0, 1, 1, "out")), "w") as file:
        file.write("earlier\n")
    assert rig.output("echo later") == "earlier\nlater"


def test_a_stall_holds_back_only_jobs_that_print(either, monkeypatch):
    healthy, open_log = threading.Event(), job_output.open_log
    monkeypatch.setattr(job_output, "open_log", lambda *a, **k: healthy.wait() and open_log(*a, **k))
    size = 3 * log_writer.BACKLOG_BYTES_MAX
    loud = either.start(f"head -c {size} /dev/zero && touch done")
    either.until(lambda: either.node._writer.full)
    for _ in range(20):
        assert either.run("true").exit_code == 0
    assert loud not in either.exits
    assert not (either.folder / "done").exists()
    healthy.set()
    assert either.finish(loud).exit_code == 0
    assert len(either.log(loud)) == size


def test_a_full_quota_loses_and_repeats_nothing(either, monkeypatch):
    calls, pwrite = [], os.pwrite

    def failing_pwrite(fd, data, offset):
        calls.append(fd)
        if len(calls) in (2, 3, 6):
            raise OSError(errno.EDQUOT, "Disk quota exceeded")
        return pwrite(fd, data[:9] if len(calls) < 7 else data, offset)

    monkeypatch.setattr(os, "pwrite", failing_pwrite)
    assert either.output("seq 30") == "\n".join(map(str, range(1, 31)))
    assert len(calls) > 6


def test_output_that_can_never_be_written_does_not_hold_the_job(rig, caplog):
    (rig.folder / "output").write_text("a file where the folder should be")
    assert rig.run("echo hi").exit_code == 0
    assert "dropped" in caplog.text


def test_more_jobs_than_the_soft_limit_on_open_files_allows(rig):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (len(os.listdir("/proc/self/fd")) + 20, limits[1]))
    try:
        jobs = [rig.start("true") for _ in range(80)]
        assert {rig.finish(job).exit_code for job in jobs} == {0}
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def test_output_is_held_for_a_bounded_time_and_its_loss_is_reported(either, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EDQUOT, "Disk quota exceeded")

    monkeypatch.setattr(either.node._writer._retries, "_hold_s", 0.0)
    with monkeypatch.context() as patch:
        patch.setattr(os, "pwrite", refuse)
        ended = either.run("echo lost")
    assert (ended.exit_code, ended.output_error) == (0, "Disk quota exceeded")
    assert either.output("echo kept") == "kept"

"""Real workers under a real node, in the test's own process."""

import errno
import io
import os
import signal
import sys
import threading
import time
import types

import pytest

import walkaway
from tests.runner.real_node import alive, make_rig_fixture  # noqa: F401
from walkaway.api.sender import write_batch
from walkaway.calls import results
from walkaway.calls.value_index import ValueFiles
from walkaway.common.errors import DamageError
from walkaway.eventstore.format import events as ev
from walkaway.eventstore.log.store import open_store
from walkaway.machine.processes import this_process
from walkaway.runner.core.ports import Launch
from walkaway.runner.execute import write_retries
from walkaway.submitter.from_command import create
from walkaway.workflow.compile import calls as packing
from walkaway.workflow.compile.batch import compile_batch
from walkaway.workflow.model.jobs import Context, Needs
from walkaway.workflow.spec.options import Options


class Calls:
    def __init__(self, rig):
        self.rig, self.store, self.jobs = rig, open_store(rig.layout.root), 1000
        os.makedirs(rig.layout.jobs)
        os.makedirs(rig.layout.events)
        host = types.SimpleNamespace(process=this_process())
        create(self.store, host, ev.Created("w", rig.settings), ev.AddRequested("r", {}, "b", (1,), 0))

    def start(self, function, *args, fresh_process=False, **needs):
        self.jobs += 1
        flow = walkaway.Workflow()
        command = flow.call(function, args, fresh_process=fresh_process).command
        draft = compile_batch(flow.spec(), Options(), batch=f"b{self.jobs}", groups={}, earlier=None)
        write_batch(self.store, draft)
        context = Context(calls=next(iter(draft.calls.files)))
        launch = Launch(self.jobs, 1, f"job-{self.jobs}", command, context, Needs(**needs), 0)
        launch.gpus = tuple(range(launch.needs.gpus))
        self.rig.node.start(launch)
        return self.jobs

    def run(self, function, *args, **options):
        return self.rig.finish(self.start(function, *args, **options))

    def stored(self, ended):
        files = ValueFiles(self.store)
        data = files.read(self.rig.runner, ended.value)
        files.close()
        return results.load_failure(data, "job") if ended.exit_code else results.load_value(data, str)

    def value(self, function, *args, **options):
        ended = self.run(function, *args, **options)
        assert ended.exit_code == 0, self.rig.log(ended.job, "err")
        return self.stored(ended)


@pytest.fixture(name="calls")
def calls_fixture(make_rig, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    return Calls(make_rig())


def test_one_worker_serves_many_calls_each_with_its_own_output_and_variables(calls):
    def speak(word):
        print(word, end="")
        os.system(f"echo child {word} >&2")
        os.chdir("/")
        found = os.listdir(os.environ["WALKAWAY_SCRATCH"])
        os.mkdir(f"{os.environ['WALKAWAY_SCRATCH']}/{word}")
        return os.getpid(), os.environ["WALKAWAY_JOB_NAME"], found

    first, second = calls.run(speak, "one"), calls.run(speak, "two")
    pid = calls.stored(first)[0]
    assert calls.stored(second) == (pid, f"job-{second.job}", [])
    assert [calls.rig.log(each.job) for each in (first, second)] == ["one", "two"]
    assert calls.rig.log(second.job, "err") == "child two\n"
    assert calls.value(os.getcwd) == str(calls.rig.folder)
    assert calls.value(lambda: sys.stdin.read()) == ""
    assert calls.value(bytes, 3_000_000) == bytes(3_000_000)
    assert isinstance(calls.stored(calls.run(int, "x")), ValueError)
    assert calls.value(os.getpid) == pid
    assert calls.value(os.getpid, fresh_process=True) != pid
    calls.rig.close()
    assert not alive(pid)


def test_what_a_call_does_to_its_output_does_not_reach_the_next(calls):
    spoilers = (
        lambda: setattr(sys, "stdout", io.StringIO()),
        lambda: os.dup2(os.open(os.devnull, os.O_WRONLY), 1),
        lambda: sys.stdout.close(),
    )
    for spoil in spoilers:
        calls.value(spoil)
        assert calls.rig.log(calls.run(print, "heard").job) == "heard\n"


def test_threads_and_gpus_are_the_jobs_own_and_an_idle_worker_gives_its_gpu_up(calls):
    def settings():
        return os.environ["OMP_NUM_THREADS"], os.environ["CUDA_VISIBLE_DEVICES"], os.getpid()

    plain, with_gpu = calls.value(settings), calls.value(settings, cpus=2, gpus=1)
    assert (plain[:2], with_gpu[:2]) == (("1", ""), ("2", "0"))
    assert calls.value(settings, cpus=2, gpus=1) == with_gpu
    calls.rig.run("true", gpus=1)
    calls.rig.until(lambda: not alive(with_gpu[2]))
    assert calls.value(settings) == plain


def test_a_crash_or_a_signal_takes_only_its_own_worker(calls):
    def wait_for_go():
        print(os.getpid())
        while not os.path.exists("go"):
            time.sleep(0.01)
        return "done"

    neighbour, stopped = calls.start(wait_for_go), calls.start(wait_for_go)
    calls.rig.first_line(stopped)
    calls.rig.node.signal(stopped, "TERM")
    assert calls.rig.finish(stopped).exit_code == -signal.SIGTERM
    assert calls.run(lambda: os.kill(os.getpid(), signal.SIGKILL)).exit_code == -signal.SIGKILL
    (calls.rig.folder / "go").touch()
    assert calls.stored(calls.rig.finish(neighbour)) == "done"

    idle = int(calls.rig.first_line(neighbour))
    os.kill(idle, signal.SIGKILL)
    calls.rig.until(lambda: not alive(idle))
    assert calls.value(abs, -1) == 1


def test_a_call_that_gives_no_value_is_no_success(calls, monkeypatch):
    def error_of(function, *args):
        ended = calls.run(function, *args)
        return ended.exit_code, calls.rig.log(ended.job, "err")

    assert error_of(os._exit, 0) == (1, "walkaway: the call's process exited before the function returned\n")
    assert [error_of(sys.exit, code)[0] for code in (0, 85)] == [1, 85]
    assert "returned a lock that cannot be pickled" in error_of(lambda: threading.Lock())[1]
    with monkeypatch.context() as patch:
        patch.setattr(packing, "PYTHON_VERSION", "cpython 3.2")
        assert "pickled by cpython 3.2, but this node runs it with" in error_of(abs, 1)[1]


def test_an_exit_waits_for_the_sync_and_a_full_quota_fails_the_call(calls, monkeypatch):
    syncing, go_on, real_fsync = threading.Event(), threading.Event(), os.fsync

    def fsync(fd):
        if threading.current_thread().name != "value-writer":
            return real_fsync(fd)
        syncing.set()
        go_on.wait()
        raise OSError(errno.EDQUOT, os.strerror(errno.EDQUOT))

    first = calls.run(str, "first")
    with monkeypatch.context() as patch:
        patch.setattr(write_retries.WriteRetries, "write", lambda self, path, call: call())
        patch.setattr(os, "fsync", fsync)
        job = calls.start(str, "second")
        calls.rig.until(syncing.is_set)
        calls.rig.turn()
        assert job not in calls.rig.exits
        go_on.set()
        ended = calls.rig.finish(job)
    assert (ended.exit_code, ended.value) == (74, None)
    assert "value cannot be stored" in calls.rig.log(job, "err") and "quota" in calls.rig.log(job, "err")
    assert calls.value(str, "third") == "third" and calls.stored(first) == "first"


def test_a_warm_worker_never_runs_a_module_that_was_edited_since(calls, monkeypatch):
    monkeypatch.syspath_prepend(calls.rig.folder)
    module = calls.rig.folder / "edited_model.py"
    module.write_text("ANSWER = 1\n")
    assert calls.value(lambda: __import__("edited_model").ANSWER) == 1
    module.write_text("ANSWER = 22\n")
    assert calls.value(lambda: __import__("edited_model").ANSWER) == 22


def test_a_calls_gpu_and_thread_settings_do_not_reach_the_next(calls):
    for name, own in (("CUDA_VISIBLE_DEVICES", ""), ("OMP_NUM_THREADS", "1")):
        calls.value(lambda name: os.environ.update({name: "7"}), name)
        assert calls.value(os.getenv, name) == own


def test_a_pinned_call_gets_a_worker_on_its_own_cpus(calls):
    def cpus():
        return os.sched_getaffinity(0), os.getpid()

    pinned = calls.value(cpus, pin=True)
    assert len(pinned[0]) == 1
    assert calls.value(cpus)[0] == os.sched_getaffinity(0)
    assert calls.value(cpus, pin=True) == pinned


def test_a_file_of_values_that_is_listed_and_not_yet_visible_is_waited_for(calls, monkeypatch):
    ended, misses = calls.run(abs, -3), [FileNotFoundError()] * 3

    def lagging_open(path, **options):
        if misses:
            raise misses.pop()
        return open(path, "rb", **options)

    monkeypatch.setattr("walkaway.calls.value_index.open_file", lagging_open)
    assert calls.stored(ended) == 3


def test_a_missing_file_of_values_is_looked_for_once_and_read_when_it_is_back(calls, monkeypatch):
    ended, runner, files = calls.run(abs, -3), calls.rig.runner, ValueFiles(calls.store)
    path = calls.rig.layout.runner_values(runner)
    os.rename(path, f"{path}.away")
    for _ in range(2):
        with pytest.raises(DamageError, match="is missing"):
            files.read(runner, ended.value)
        monkeypatch.setattr(calls.store, "once_visible", None)
    os.rename(f"{path}.away", path)
    assert results.load_value(files.read(runner, ended.value), str) == 3
    files.close()

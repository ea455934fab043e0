"""walkaway.Executor keeps the contract of concurrent.futures."""

import asyncio
import concurrent.futures as futures
import os
import signal
import subprocess
import sys
import time

import pytest

import walkaway
from chaos.testbed.harness import HANG_S, wait_for


def gated(path):
    def wait():
        while not os.path.exists(path):
            time.sleep(0.01)
        return "opened"

    return wait


@pytest.fixture(name="pool", scope="module")
def pool_fixture(tmp_path_factory):
    with walkaway.Executor(tmp_path_factory.mktemp("pool") / "output", local=True, slots=2, poll=0.1) as pool:
        yield pool
    run = walkaway.open(pool.output)
    assert run.status()["state"] != "running"
    assert run.query("select count(*) from runners").fetchall() == [(1,)]


def test_results_exceptions_and_map(pool):
    submitted = [pool.submit(pow, number, exp=2) for number in range(200)]
    assert sorted(each.result() for each in futures.as_completed(submitted)) == [n**2 for n in range(200)]
    assert isinstance(pool.submit(int, "x").exception(), ValueError)
    assert isinstance(pool.submit(os.abort).exception(), walkaway.CallError)
    assert list(pool.map(divmod, [7, 9], [2, 4], chunksize=5)) == [(3, 1), (2, 1)]
    with pytest.raises(walkaway.InputError, match="cannot be pickled"):
        pool.submit(len, (each for each in "ab"))


def test_wait_and_cancel(pool, tmp_path):
    running = [pool.submit(gated(tmp_path / "go")) for _ in range(2)]
    wait_for(lambda: all(each.running() for each in running), "both starts")
    waiting = pool.submit(os.mkdir, tmp_path / "ran")
    run = walkaway.open(pool.output)
    wait_for(lambda: run.query("from jobs where command like 'mkdir%'").fetchall(), "the job")
    assert not running[0].cancel() and waiting.cancel()
    assert futures.wait([*running, waiting], return_when=futures.FIRST_COMPLETED).done == {waiting}
    wait_for(lambda: run.status()["jobs"]["canceled"], "the cancel")
    (tmp_path / "go").touch()
    assert [each.result() for each in running] == ["opened"] * 2 and not (tmp_path / "ran").exists()


def test_asyncio(pool):
    async def main():
        loop = asyncio.get_running_loop()
        return await asyncio.gather(*(loop.run_in_executor(pool, abs, -number) for number in range(5)))

    assert asyncio.run(main()) == [0, 1, 2, 3, 4]


def test_scipy_runs_on_it_unchanged(pool):
    from scipy.optimize import differential_evolution, rosen

    options = {"bounds": [(0, 2)] * 2, "updating": "deferred", "maxiter": 5, "rng": 1, "polish": False}
    ours = differential_evolution(rosen, workers=pool.map, **options)
    plain = differential_evolution(rosen, workers=map, **options)
    assert (list(ours.x), ours.fun, ours.nfev) == (list(plain.x), plain.fun, plain.nfev)


def test_it_starts_nodes_again_after_idle_and_shutdown_cancels_what_waits(tmp_path):
    pool = walkaway.Executor(tmp_path / "output", local=True, slots=1, idle=0, poll=0.1)
    assert pool.submit(abs, -1).result() == 1
    assert walkaway.open(pool.output).wait() == "succeeded"
    running = pool.submit(gated(tmp_path / "go"))
    wait_for(running.running, "its start")
    waiting = [pool.submit(abs, number) for number in range(3)]
    pool.shutdown(wait=False, cancel_futures=True)
    with pytest.raises(RuntimeError, match="after shutdown"):
        pool.submit(abs, 1)
    futures.wait(waiting)
    (tmp_path / "go").touch()
    pool.shutdown()
    assert running.result() == "opened" and all(each.cancelled() for each in waiting)


def test_a_workflow_that_cannot_go_on_breaks_the_futures(tmp_path):
    with walkaway.Executor(tmp_path / "output", local=True, setup="echo no licence >&2; exit 1") as pool:
        with pytest.raises(futures.BrokenExecutor, match="no licence"):
            pool.submit(abs, 1).result()
        with pytest.raises(futures.BrokenExecutor):
            pool.submit(abs, 1)


@pytest.mark.parametrize(
    ("last_line", "idle", "code"),
    [("future.result(); os.kill(os.getpid(), 9)", "1s", -signal.SIGKILL), ("", "1h", 0)],
)
def test_the_workflow_ends_when_its_program_does(shell, last_line, idle, code):
    program = f"import os, walkaway; future = walkaway.Executor(local=True, idle={idle!r}).submit(abs, -3); "
    done = subprocess.run([sys.executable, "-c", program + last_line], cwd=shell.folder, env=shell.env)
    assert done.returncode == code
    run = walkaway.open(shell.folder / "output")
    assert run.wait(timeout=HANG_S) == "succeeded" and list(run.values()) == [3]


def test_several_threads_share_it(pool):
    with futures.ThreadPoolExecutor(4) as threads:
        sums = threads.map(lambda start: sum(pool.map(abs, range(start, start + 10))), range(4))
        assert list(sums) == [45, 55, 65, 75]
    assert list(pool.map(abs, [])) == []


def test_a_cancel_of_the_whole_workflow_breaks_it(tmp_path):
    with walkaway.Executor(tmp_path / "output", local=True, slots=1, poll=0.1) as pool:
        assert pool.submit(abs, -1).result() == 1
        run = walkaway.open(pool.output)
        run.cancel()
        with pytest.raises(futures.BrokenExecutor, match="was canceled"):
            pool.submit(abs, -2).result()
    assert run.wait() == "canceled" and list(run.values()) == [1]

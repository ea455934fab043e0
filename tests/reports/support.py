"""Runs commands in this process, and scripts a small history whose figures are known."""

import json

from click.testing import CliRunner

from tests.desk import GIB, Desk
from walkaway.cli.main import walkaway
from walkaway.eventstore.format import events as ev
from walkaway.workflow.read.builder import WorkflowBuilder


def cli(*arguments, code=0):
    result = CliRunner().invoke(walkaway, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result


def rows(*arguments):
    return json.loads(cli(*arguments, "--format", "json").stdout)


def finish(desk, runner, seconds, *names, outcome="succeeded", **fields):
    """The jobs start now, and end together."""
    runner.start(*names)
    desk.clock.time += seconds
    end(desk, runner, seconds, names, outcome, **fields)


def end(desk, runner, seconds, names, outcome="succeeded", **fields):
    """For jobs whose start the submitter has not read yet."""
    jobs, now = map(desk.job, names), desk.clock.time
    runner.write(
        *(ev.Ended(job, desk.state.starts(job) + 1, now, outcome, seconds, **fields) for job in jobs)
    )


def known_history(folder, *, joules=None, sizes=None):
    """Slurm counts an hour of a node with 4 CPUs. `big` holds 3 for 600 s, and `small` 1 for 1800 s."""
    flow = WorkflowBuilder(name="known")
    flow.add("simulate", name="big", cpus=3, memory="4G", estimate="30m")
    flow.add("wait", name="small", estimate="30m")
    desk = Desk(folder, flow, sizes, lease="1h")
    runner = desk.grant(rounds=2)
    runner.start("big", "small")
    desk.clock.time += 600
    end(desk, runner, 600, ["big"], cpu_seconds=1140, max_rss_bytes=GIB)
    desk.clock.time += 1200
    end(desk, runner, 1800, ["small"], cpu_seconds=18, max_rss_bytes=GIB // 16)
    values = {"cpu_percent": (5, 20, 60)} | ({"energy_joules": (1, 2, joules)} if joules else {})
    runner.write(ev.Aggregated(desk.clock.time, 180, values))
    runner.leave("finished")
    desk.queue.set(runner.scheduler_id, "ended", "COMPLETED", elapsed_s=3600.0)
    desk.step(12)
    return desk

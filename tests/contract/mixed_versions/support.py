"""A local workflow that two releases work on, and jobs that make a submitter use more of its code."""

import json
import shlex
import sys
from collections import Counter

import psutil

from chaos.checker import check_folder, read_runs, recorded_command
from chaos.testbed.harness import wait_for
from chaos.testbed.processes import kill_together
from tests.shell import Shell, until

# 1.0 packs a history of this many lines: the first while it runs, and the second at its end.
LINES_TO_PACK = 60_000
LINES_TO_PACK_AT_THE_END = 30_000

LEASES = "select data->'holder'->>'pid' from events where type = 'LeaseAcquired' order by line"


def emitting(count):
    """A command that adds this many lines to the history."""
    program = f"import walkaway; [walkaway.emit('step') for _ in range({count})]"
    return shlex.join([sys.executable, "-P", "-c", program])


class Project:
    def __init__(self, folder, old_python):
        self.folder = folder
        self.output = folder / "output"
        self.records = folder / "runs"
        self.records.mkdir(parents=True)
        self.old = Shell(folder, old_python)
        self.new = Shell(folder)
        for shell in (self.old, self.new):
            shell.env["TEST_PROJECT"] = str(folder)  # By this, `processes` knows what the test started.

    # Writing the workflow

    def job(self, name, body="true", **keys):
        return {"name": name, "command": recorded_command(self.records, body), **keys}

    def jobs(self, name, count, body="true", **keys):
        return self.job(f"{name}-{{i}}", body, sweep={"i": f"1..{count}"}, **keys)

    def file(self, *jobs, **top):
        return self.new.write("flow.json", json.dumps({"jobs": jobs, **top}))

    def gate(self, name="gate"):
        """A command that lasts until `open`."""
        return until(name)

    def open(self, name="gate"):
        (self.folder / name).touch()

    # What really happened

    def starts(self):
        return Counter(run.job for run in read_runs(self.records))

    def successes(self):
        return Counter(run.job for run in read_runs(self.records) if run.exit_code == 0)

    def until_started(self, *names):
        wait_for(lambda: self.starts().keys() >= set(names), f"the start of {names}")

    def until_idle(self):
        wait_for(lambda: not self.processes(), "the end of the workflow's processes")

    def until_counts(self, **counts):
        """Waits until the history has this many jobs in each of these states."""
        wait_for(lambda: self.new.json("status")["jobs"].items() >= counts.items(), str(counts), poll_s=0.5)

    def processes(self, module=""):
        """Those that this project's commands started; with `module`, only those that run it."""
        return [
            process
            for process in psutil.process_iter(["environ", "cmdline"])
            if (process.info["environ"] or {}).get("TEST_PROJECT") == str(self.folder)
            and any(word.endswith(module) for word in process.info["cmdline"] or ())
        ]

    def lease_holder(self):
        """Waits until a runner's submitter has the lease, and not a user's command."""

        def find():
            pid = int(self.new.query(LEASES)[-1][0])
            return next((each for each in self.processes(".submitter_process") if each.pid == pid), None)

        return wait_for(find, "a submitter to take the lease")

    def kill(self):
        """SIGKILL for every process. All are stopped first, so that none reacts to another's death."""
        kill_together(self.processes)
        self.until_idle()

    def check(self):
        """The workflow has finished, and its history keeps the promises and agrees with the jobs' records."""
        self.until_idle()
        assert check_folder(self.output, read_runs(self.records)) == []
        self.new("replay", "--verify")
        assert_no_errors_logged(self.output)


def assert_no_errors_logged(output):
    """A submitter that crashes is replaced and a failed pack is tried again, so only the logs tell."""
    for path in (*output.glob("slurm/*/*.out"), *output.glob("logs/**/*.log")):
        text = path.read_text()
        assert "Traceback" not in text and "packing failed" not in text, f"{path}:\n{text}"

"""A user's view of one workflow on the testbed."""

import json
import shlex
import shutil
import time
from collections import Counter

from chaos.checker import check_folder, read_runs, recorded_command
from chaos.testbed.harness import HANG_S

QUICK = ("--lease", "15s", "--queue-poll", "3s", "--idle", "3s", "--poll", "0.5s")


class Flow:
    """Jobs' records and gates are on the machine's own disk, where no client caches them."""

    def __init__(self, cluster, prefix="work", user=None, python=None):
        self.cluster, self.user, self.python = cluster, user, python
        self.folder = cluster.folder(prefix)
        self.output = self.folder / "output"
        self.side = cluster.root / self.folder.name.replace(" ", "-")
        self.records = self.side / "runs"
        self.records.mkdir(parents=True)
        self.side.chmod(0o1777)
        self.records.chmod(0o1777)
        self.env = {}
        if user:
            shutil.chown(self.folder, user)

    # Writing the workflow

    def job(self, name, body="true", **keys):
        return {"name": name, "command": self.recorded(body), **keys}

    def jobs(self, name, count, body="true", **keys):
        return self.job(f"{name}-{{i}}", body, sweep={"i": f"1..{count}"}, **keys)

    def recorded(self, body):
        return recorded_command(self.records, body)

    def gate(self, name="gate"):
        """A command that lasts until `open`."""
        return f"until [ -e {self.side / name} ]; do sleep 0.5; done"

    def open(self, name="gate"):
        (self.side / name).touch()

    def note(self, name, text):
        """A command that adds a line to `notes(name)`."""
        return f'echo "{text}" >> {self.side / name}'

    def notes(self, name):
        path = self.side / name
        return path.read_text().splitlines() if path.exists() else []

    def notify(self):
        return self.note("notified", "$WALKAWAY_STATE $WALKAWAY_REASON")

    def wrap_slurm(self, program, before):
        """As a site does: `before` runs in sh ahead of the real program, on every host."""
        path = self.side / "bin" / program
        path.parent.mkdir(exist_ok=True)
        path.write_text(f'#!/bin/sh\n{before}\nexec {shlex.quote(shutil.which(program))} "$@"\n')
        path.chmod(0o755)
        self.env["PATH"] = f"{path.parent}:{self.cluster.env['PATH']}"

    def occupy(self, *nodes):
        """Somebody else's job takes these nodes. Returns its id."""
        options = ("--parsable", "--exclusive", "-o", "/dev/null", "-J", "other", "-w", ",".join(nodes))
        slurm_id = self.cluster.run("sbatch", *options, "--wrap", "sleep 1000").stdout.strip()
        self.until(lambda: self.queue("RUNNING", name="other"), "the other job's start")
        return slurm_id

    # Commands

    def walkaway(self, *arguments, code=0, env=None):
        options = {"cwd": self.folder, "check": False, "user": self.user, "env": self.env | (env or {})}
        if self.python:
            done = self.cluster.run(self.python, "-m", "walkaway", *arguments, **options)
        else:
            done = self.cluster.walkaway(*arguments, **options)
        assert "Traceback" not in done.stderr, done.stderr
        assert done.returncode == code, f"{done.stdout}{done.stderr}{self._story()}"
        return done

    def submit(self, jobs, *options, timing=QUICK, code=0, env=None, **top):
        (self.folder / "flow.json").write_text(json.dumps({"jobs": jobs, **top}))
        return self.walkaway(
            "submit", "flow.json", "-A", "test", "-t", "10", *timing, *options, code=code, env=env
        )

    def wait(self, code=0, timeout_s=HANG_S):
        done = self.walkaway("wait", "--timeout", f"{timeout_s}s", code=code)
        assert " is running" not in done.stderr, self._story()
        return done

    def json(self, *arguments):
        return json.loads(self.walkaway(*arguments, "--format", "json").stdout)

    def query(self, sql):
        return [tuple(row.values()) for row in self.json("events", "query", sql)]

    def outcomes(self, job):
        sql = f"select outcome from attempts where job = '{job}' and attempt is not null order by attempt"
        return [outcome for (outcome,) in self.query(sql)]

    # What really happened

    def runs(self, prefix=""):
        return [run for run in read_runs(self.records) if run.job.startswith(prefix)]

    def starts(self, prefix=""):
        return Counter(run.job for run in self.runs(prefix))

    def successes(self, prefix=""):
        return Counter(run.job for run in self.runs(prefix) if run.exit_code == 0)

    def hosts(self, prefix=""):
        return {run.host for run in self.runs(prefix)}

    def queue(self, *states, name="wa-"):
        jobs = [job for job in self.cluster.queue() if name in job.name]
        return [job for job in jobs if job.state in states or not states]

    def standbys(self):
        return [job for job in self.queue("PENDING") if job.dependency]

    def started_allocations(self):
        return [job for job in self.cluster.queue(ended=True) if job.nodes and job.name != "other"]

    def until(self, condition, what, timeout_s=HANG_S):
        try:
            return self.cluster.wait_for(condition, what, timeout_s)
        except TimeoutError as error:
            raise AssertionError(f"{error}{self._story()}") from None

    def until_started(self, count, prefix=""):
        self.until(lambda: len(self.runs(prefix)) >= count, f"{count} starts of {prefix}*")

    def until_known_to_run(self, count, attempt=1):
        """Starts are committed in batches, and a kill before that gives the attempt's number out again."""
        sql = f"select count(*) from attempts where attempt = {attempt} and ended is null"
        self.until(lambda: self.query(sql) == [(count,)], f"history to have {count} at attempt {attempt}")

    def let_reason_last(self, reason):
        """Has `status` see this pending reason, and backdates that look so that nobody need wait for it."""
        path = self.output / "queue-cache.json"

        def seen():
            assert self.json("status")["state"] == "running"
            cache = json.loads(path.read_text()) if path.exists() else {"never_starting": {}}
            return reason in [each["reason"] for each in cache["never_starting"].values()] and cache

        cache = self.until(seen, f"status to see {reason}")
        for sighting in cache["never_starting"].values():
            sighting["since_s"] -= 3600
        path.write_text(json.dumps(cache))

    def until_queue_is_empty(self):
        self.until(lambda: not self.queue(), "an empty queue")

    def until_paused(self, cause):
        """Returns the pause's detail."""
        self.wait(code=3)
        status = self.json("status")
        assert (status["state"], (status["paused"] or {}).get("cause")) == ("paused", cause), self._story()
        self.until_queue_is_empty()
        return status["paused"]["detail"]

    def finish(self, code=0):
        self.wait(code)
        self.check()

    def check(self, must_finish=True):
        self.until_queue_is_empty()
        if self.cluster.fs == "nfs":
            time.sleep(self.cluster.cache_s)  # The checker trusts what this client has cached.
        assert check_folder(self.output, self.runs(), must_finish=must_finish) == []
        self.walkaway("replay", "--verify")

    def _story(self):
        """For a failure's message: why jobs failed, then the end of history and of every log."""
        errors = self.cluster.walkaway("errors", "-o", self.output, cwd=self.folder, check=False)
        sql = (
            "select time, stream, left(data::varchar, 300) from events "
            "where type not in ('Started', 'Aggregated', 'Described') order by line desc limit 80"
        )
        events = self.cluster.walkaway(
            "events", "query", sql, "--format", "csv", "-o", self.output, cwd=self.folder, check=False
        )
        logs = [*self.output.glob("slurm/*/*.out"), *self.output.glob("logs/**/*.log")]
        logs += sorted(self.output.glob("logs/**/*.err"))[:5]
        tails = [f"{path}:\n{text[-1500:]}" for path in logs if (text := path.read_text())]
        history = reversed(events.stdout.replace('""', "").splitlines())
        return "\n".join(["", errors.stdout, *history, *tails])


def once_each(name, count):
    return Counter(f"{name}-{number}" for number in range(1, count + 1))


def most_at_once(runs):
    edges = sorted([(run.started, 1) for run in runs] + [(run.ended, -1) for run in runs])
    most = now = 0
    for _, step in edges:
        now += step
        most = max(most, now)
    return most

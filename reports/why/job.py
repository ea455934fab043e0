"""Why one job is in the state that it is in."""

import math
from itertools import islice

from walkaway.common.ranges import Ranges, count_ids, ids_in, merge_ranges
from walkaway.common.units import counted, format_duration
from walkaway.eventstore.fold.state import (
    ASSIGNED,
    BLOCKED,
    CANCELED,
    DROPPED,
    FAILED,
    GONE,
    READY,
    RUNNING,
    STATE_NAMES,
    SUCCEEDED,
    UNMATERIALIZED,
    RunnerState,
)
from walkaway.eventstore.log import job_output
from walkaway.reports.allocations import AllocationRow, allocation_rows
from walkaway.reports.causes import describe_ending, last_lines
from walkaway.reports.errors import SAMPLE_LINES, TAIL_BYTES, error_channel
from walkaway.reports.liveness import workflow_status
from walkaway.reports.results import AttemptRow, attempts_of, final_reasons, runner_places
from walkaway.reports.staleness import stale_jobs
from walkaway.reports.why.advice import Explanation, Step, and_more, step
from walkaway.reports.why.notices import notices
from walkaway.reports.why.ready import longer_walltime, why_ready
from walkaway.reports.workflow_view import WorkflowView
from walkaway.submitter.planning.jobs.retries import is_retried_on
from walkaway.submitter.planning.policy import MATERIALIZE_DEFAULT

JOBS_NAMED = 3
LINKS_FOLLOWED_MAX = 10_000
_UNFINISHED = (UNMATERIALIZED, BLOCKED, READY, ASSIGNED, RUNNING)


class JobExplainer:
    def __init__(self, view: WorkflowView, now: float) -> None:
        self._view = view
        self._state = view.state
        self._now = now
        self._name = view.definitions.catalog.name_of
        self.status = "damaged" if view.damage else workflow_status(view.history)
        self.live: list[AllocationRow] = []
        if not self._state.finished:
            self.live = allocation_rows(view, now, ended=False)

    def explain(self, job: int) -> list[Explanation]:
        """With what holds up the whole workflow, if that holds up this job."""
        explanations = self.explain_state(job)
        if self._state.job_states[job] in _UNFINISHED:
            for notice in notices(self._view, self.status, self.live):
                text = notice.text.replace("Paused.", "The workflow is paused.", 1)
                text = text.replace("Stalled.", "The workflow is stalled.", 1)
                if notice.topic not in ("no_standby", "chain"):
                    explanations.append(Explanation(notice.topic, text, notice.steps, notice.output))
        return explanations

    def explain_state(self, job: int) -> list[Explanation]:
        code = self._state.job_states[job]
        if code in (CANCELED, DROPPED):
            return self._canceled(job)
        if code in GONE:
            text = f"Job {self._name(job)} was removed by an update, because it is no longer in the file."
            return [Explanation("removed", f"{text} Put it back and update again to run it.")]
        explainers = {
            UNMATERIALIZED: self._unmaterialized,
            BLOCKED: self._blocked,
            READY: self._ready,
            ASSIGNED: self._assigned,
            RUNNING: self._running,
            SUCCEEDED: self._succeeded,
            FAILED: self._failed,
        }
        return explainers[code](job)

    def _step(self, job: int, purpose: str, *words: str) -> Step:
        return step(self._view, purpose, *words, job=self._name(job))

    def _blockers(self, job: int, *codes: int, must_succeed: bool = False) -> Ranges:
        definitions = self._view.definitions
        ref = definitions.locate(job)
        metadata = definitions.metadata(ref)
        indexes = metadata.gate_indexes[job - ref.first] if metadata.gate_indexes else []
        gates = [metadata.gates[index] for index in indexes]
        gates = [gate for gate in gates if not (must_succeed and gate.any_outcome)]
        members = merge_ranges(span for gate in gates for span in definitions.catalog.members(gate, ref))
        return self._state.select(*codes, within=members)

    def _named(self, jobs: Ranges) -> str:
        codes, more = self._state.job_states, count_ids(jobs) - JOBS_NAMED
        named = (f"{self._name(job)} ({STATE_NAMES[codes[job]]})" for job in islice(ids_in(jobs), JOBS_NAMED))
        return ", ".join(named) + and_more(more)

    def _unmaterialized(self, job: int) -> list[Explanation]:
        state, limit = self._state, self._state.settings.limits.max_materialize
        existing = state.count(BLOCKED, READY, ASSIGNED, RUNNING)
        bound = (
            f"max_materialize is {limit:,}" if limit else f"about {MATERIALIZE_DEFAULT:,} are kept at once"
        )
        text = (
            f"Job {self._name(job)} is not materialized yet: jobs are created as others end. "
            f"{counted(existing, 'unfinished job')} {'exists' if existing == 1 else 'exist'}, and {bound}. "
            f"Still to come before it: {counted(state.job_states.count(UNMATERIALIZED, 0, job), 'job')}."
        )
        if blockers := self._blockers(job, *_UNFINISHED):
            text += f" It also waits for {self._named(blockers)}."
        more = str(min(2 * (limit or MATERIALIZE_DEFAULT), state.unfinished))
        widen = step(self._view, "only if nodes are short of jobs", "set", "--max-materialize", more)
        return [Explanation("unmaterialized", text, (widen,) if existing < int(more) else ())]

    def _blocked(self, job: int) -> list[Explanation]:
        blockers = self._blockers(job, *_UNFINISHED)
        if not blockers:
            text = f"Job {self._name(job)} is blocked, but all that it waits for has ended."
            return [Explanation("blocked", f"{text} The submitter has yet to see that.")]
        text = f"Job {self._name(job)} is blocked: it waits for {self._named(blockers)}."
        root = job
        for _ in range(LINKS_FOLLOWED_MAX):
            if self._state.job_states[root] != BLOCKED or not (above := self._blockers(root, *_UNFINISHED)):
                # The one that has not started says more than one that is running already.
                return [Explanation("blocked", text), *self.explain_state(root)]
            root = (self._state.select(READY, within=above) or above)[0][0]
        return [Explanation("blocked", text, (self._step(root, "follow the chain further", "why"),))]

    def _ready(self, job: int) -> list[Explanation]:
        explanations = [Explanation("ready", f"Job {self._name(job)} is ready.")]
        if self.status == "running":
            explanations = [why_ready(self._view, job, self.live, self._now)]
        if attempts := attempts_of(self._view, job):
            last = attempts[-1]
            text = f"Its attempt {last.attempt} ended{self._where(last)}: {_ending(last)}."
            explanations.append(Explanation("last_attempt", text))
        return explanations

    def _holder(self, job: int) -> RunnerState:
        return next(runner for runner in self._state.runners.values() if job in runner.held)

    def _assigned(self, job: int) -> list[Explanation]:
        runner = self._holder(job)
        text = f"Job {self._name(job)} is assigned to the runner on {runner.joined.process.host}"
        if self.status == "stalled" or runner.sealed:
            return [Explanation("assigned", f"{text}, which is gone. It will be handed out again.")]
        if blockers := self._blockers(job, *_UNFINISHED):
            return [Explanation("assigned", f"{text}, where it starts after {self._named(blockers)}.")]
        ahead = list(runner.held).index(job) - len(runner.running)
        busy = sum(self._state.needs[runner.held[each]].cpus for each in runner.running)
        text += (
            f". {busy} of its {counted(runner.slots, 'slot')} are busy, with {max(ahead, 0):,} more in line."
        )
        if (share := self._state.needs[runner.held[job]].gpu_share) < 1:
            text += f" It also needs {share:g} of one GPU to be free."
        if not busy and not runner.successes:
            hooks, groups = self._state.settings.hooks, self._state.settings.groups
            if hooks.node_setup or any(groups[name].preamble for name in runner.groups):
                text += " The node may still be running its preamble or node_setup."
        return [Explanation("assigned", text)]

    def _running(self, job: int) -> list[Explanation]:
        runner, needs = self._holder(job), self._view.definitions.needs(job)
        name, host, last = self._name(job), runner.joined.process.host, attempts_of(self._view, job)[-1]
        if self.status == "stalled" or runner.sealed:
            consequence = "run again" if needs.rerun else "fail, since it has rerun = false"
            text = f"Job {name} was running on {host}, whose runner is gone. It will {consequence}."
            return [Explanation("running", text)]
        age = format_duration(self._now - last.started)
        text = f"Job {name} has been running on {host} for {age}, as attempt {last.attempt}."
        for word, seconds in (("estimate", needs.estimate_s), ("timeout", needs.timeout_s)):
            if seconds:
                text += f" Its {word} is {format_duration(seconds)}."
        if job in self._state.stopping:
            text += " Its runner has been told to stop it."
        return [Explanation("running", text, (self._step(job, "watch its output", "logs", "--follow"),))]

    def _succeeded(self, job: int) -> list[Explanation]:
        last = attempts_of(self._view, job)[-1]
        took = format_duration(last.seconds or 0)
        text = f"Job {self._name(job)} succeeded{self._where(last)} in {took}, at attempt {last.attempt}."
        text += self._leftovers(last)
        steps = [self._step(job, "see its output", "logs")]
        if stale := stale_jobs(self._view, ((job, job + 1),)).get(job):
            change = "is missing" if stale.cause == "output" else "is not as it was when the job started"
            text += f" It is stale now, because its {stale.cause} {stale.path!r} {change}."
            steps.append(step(self._view, "run all that is stale again", "update"))
        return [Explanation("succeeded", text, tuple(steps))]

    def _missing_files(self, attempt: AttemptRow) -> str:
        which = f"job = {attempt.job:d} and attempt = {attempt.attempt:d}"
        row = self._view.tables.execute(f"select missing_files from _attempts where {which}").fetchone()
        if not row or not row[0]:
            return ""
        if attempt.exit_code == 0:
            return f" It did not write its output {row[0][0]!r}."
        return f" It was not started, because its input {row[0][0]!r} was missing."

    def _leftovers(self, attempt: AttemptRow) -> str:
        which = f"job = {attempt.job:d} and attempt = {attempt.attempt:d}"
        row = self._view.tables.execute(f"select leftovers_killed from _attempts where {which}").fetchone()
        if not row or not row[0]:
            return ""
        return (
            f" Its command ended with processes still running in the background, and {row[0]:,} had to be "
            "killed. If their work is needed, end the command with `wait`."
        )

    def _where(self, attempt: AttemptRow) -> str:
        place = runner_places(self._view)[attempt.runner]
        in_slurm = place.slurm_id and not self._state.local
        return f" on {place.host}" + (f" (Slurm job {place.slurm_id})" if in_slurm else "")

    def _failed(self, job: int) -> list[Explanation]:
        view, reason = self._view, final_reasons(self._view)[job]
        last, needs = attempts_of(view, job)[-1], view.definitions.needs(job)
        after = "" if last.seconds is None else f" after {format_duration(last.seconds)}"
        text = f"Job {self._name(job)} failed{self._where(last)}{after}"
        text += f", at attempt {last.attempt}: {_ending(last)}.{self._missing_files(last)}"
        if last.outcome == "timeout" and needs.timeout_s:
            text += f" Its timeout is {format_duration(needs.timeout_s)}."
        if reason:
            text += f" It is not run again, because {reason}."
        elif job in self._state.pending_failures and needs.retries:
            text += " The submitter has yet to decide on a retry."
        elif needs.retries and not is_retried_on(needs, last.exit_code):
            text += f" It is retried only on exit code {', '.join(map(str, needs.retry_on))}."
        elif needs.retries and needs.rerun:
            text += f" It has used up retries = {needs.retries}."
        text += self._leftovers(last)
        channel = error_channel(last)
        tail = job_output.log_tail(view.layout, *last.log, channel, TAIL_BYTES)
        text += f" The end of its std{channel}:" if tail.strip() else " It left no output."
        steps = []
        if tail:
            flags = ["--stderr"] if channel == "err" else []
            steps.append(self._step(job, "see all of it", "logs", *flags))
        steps += self._fix_failure(job, last, reason or "")
        return [Explanation("failed", text, tuple(steps), "\n".join(last_lines(tail, SAMPLE_LINES)))]

    def _fix_failure(self, job: int, last: AttemptRow, reason: str) -> list[Step]:
        needs = self._view.definitions.needs(job)
        if last.outcome == "timeout" and needs.timeout_s:
            longer = format_duration(math.ceil(2 * needs.timeout_s))
            return [self._step(job, "run it again with twice the time", "resubmit", "--timeout", longer)]
        again = self._step(job, "run it again, with what depends on it", "resubmit")
        if "outlasted" in reason or "checkpoint.max" in reason:
            return [longer_walltime(self._view, needs.group, 0.0), again]
        if last.outcome == "out_of_memory" and "all of the node's" in reason and not self._state.local:
            shaped = self._state.settings.groups[needs.group].node_memory_bytes
            option = ("--node-memory", "SIZE") if shaped else ("--partition", "PARTITION")
            return [
                step(self._view, "ask for nodes with more memory", "set", *option, group=needs.group),
                again,
            ]
        return [again]

    def _canceled(self, job: int) -> list[Explanation]:
        reasons, name = final_reasons(self._view), self._name(job)
        bad = (FAILED, CANCELED, DROPPED)
        blockers = self._blockers(job, *bad, must_succeed=True)
        if reasons[job] != "dependency" or not blockers:
            if reasons[job] == "dependency":
                whole, words = False, "because a job that it needs had failed"
            elif reasons[job] == "workflow" or self._state.canceled:
                whole, words = True, "with the whole workflow"
            else:
                whole, words = False, "by `walkaway cancel`"
            # Alone it would be canceled again at once, so what it waits for must run too.
            again = self._step(job, "run it after all", "resubmit")
            if blockers or whole:
                again = step(self._view, "run all that failed or was canceled", "resubmit")
            return [Explanation("canceled", f"Job {name} was canceled {words}.", (again,))]
        text = f"Job {name} was canceled, because it needs the success of {self._named(blockers)}."
        root, alone = blockers[0][0], count_ids(blockers) == 1
        while reasons[root] == "dependency" and (above := self._blockers(root, *bad, must_succeed=True)):
            root, alone = above[0][0], alone and count_ids(above) == 1
        everything = step(self._view, "run all that failed or was canceled", "resubmit")
        return [Explanation("canceled", text, () if alone else (everything,)), *self.explain_state(root)]


def _ending(attempt: AttemptRow) -> str:
    by = {
        "walltime": "cut off by the walltime",
        "outlasted": "cut off by the walltime",
        "checkpoint": "it saved a checkpoint",
        "terminated": "its runner was told to stop",
        "stopped": "stopped on request",
    }
    return by.get(attempt.cause or "") or describe_ending(attempt.outcome, attempt.exit_code)

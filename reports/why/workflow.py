"""Why the workflow as a whole waits, is paused or stalled, or ended as it did."""

from itertools import islice

from walkaway.common.units import counted
from walkaway.eventstore.fold.state import BLOCKED, READY, RUNNING, UNMATERIALIZED
from walkaway.reports.causes import common_wording, error_line, generalize
from walkaway.reports.summary import progress_line
from walkaway.reports.why.advice import Explanation, exit_words, relative_path, step
from walkaway.reports.why.job import JobExplainer
from walkaway.reports.why.notices import notices
from walkaway.reports.why.ready import why_ready
from walkaway.reports.workflow_view import WorkflowView
from walkaway.workflow.model.jobs import Needs

PIECES_SEARCHED = 64
KINDS_EXPLAINED = 4
EXITS_SHOWN = 6

EXITS = {
    "finished": "left because no work remained",
    "paused": "left because the workflow paused",
    "idle": "left for lack of work",
    "walltime": "left at the end of the walltime",
    "terminated": "had to stop on a signal",
    "setup_failed": "could not prepare the node",
    "sent_home": "started in vain",
    "abandoned": "left because no submitter answered",
    "damage": "could not read the output folder",
    "dead": "died",
    "silent": "fell silent",
}


def why_workflow(reading: WorkflowView, now: float) -> list[Explanation]:
    state, explainer = reading.state, JobExplainer(reading, now)
    word = explainer.standing
    verb = "was " if word == "canceled" else "" if state.finished else "is "
    findings = [Explanation("state", f"{state.settings.name} {verb}{word}. {progress_line(state)}.")]
    findings += notices(reading, word, explainer.live)
    if word == "running":
        findings += _waits(reading, explainer, now)
    for ended in state.hooks_done.values():
        if ended.exit_code and ended.hook != "setup":
            log = relative_path(reading.layout.hook_log(ended.hook, ended.run, "err"))
            text = f"The {ended.hook} hook failed: {exit_words(ended.exit_code)}. Its stderr is in {log}."
            findings.append(Explanation("hook", text, output=ended.stderr_tail))
    if state.excluded:
        text = (
            f"Jobs that failed at once on {', '.join(state.excluded)} passed elsewhere, so no more go there."
        )
        steps = (step(reading, "use them again, once they are mended", "resume", "--clear-hosts"),)
        findings.append(Explanation("excluded", text, steps))
    return findings + _exits(reading)


def _waits(reading: WorkflowView, explainer: JobExplainer, now: float) -> list[Explanation]:
    state = reading.state
    if state.hook_running is not None:
        hook = state.hook_running
        log = relative_path(reading.layout.hook_log(hook.hook, hook.run, "out"))
        return [Explanation("hook", f"It waits for the {hook.hook} hook, whose output is in {log}.")]
    if not state.unfinished:
        return [
            Explanation(
                "closing", "No job is left. It ends once the runners have left and the hooks have run."
            )
        ]
    findings = [why_ready(reading, job, explainer.live, now) for job in _unlike_ready_jobs(reading)]
    if not findings and state.counts[RUNNING]:
        starts = ((time, job) for runner in state.runners.values() for job, time in runner.running.items())
        waiting = state.count(BLOCKED, UNMATERIALIZED)
        text = f"Nothing waits for a node. {counted(waiting, 'job')} can start only after others."
        findings = [Explanation("running", text if waiting else "Nothing waits for a node.")]
        findings += explainer.own_findings(min(starts)[1])
    return findings


def _unlike_ready_jobs(reading: WorkflowView) -> list[int]:
    """The first of each few different needs. Jobs with the same needs wait for the same reason."""
    definitions = reading.definitions
    found: dict[Needs, int] = {}
    for ref, start, stop in islice(definitions.pieces(reading.state.select(READY)), PIECES_SEARCHED):
        for job in range(start, stop if len(definitions.metadata(ref).needs) > 1 else start + 1):
            found.setdefault(definitions.needs(job), job)
    return list(found.values())[:KINDS_EXPLAINED]


def _exits(reading: WorkflowView) -> list[Explanation]:
    """Why runners left, the latest reason first."""
    state = reading.state
    if not state.released_runners and not any(runner.sealed for runner in state.runners.values()):
        return []
    rows = reading.tables.execute(
        "select exit_reason, coalesce(exit_detail, ''), host from runners "
        "where exit_reason is not null order by ended desc"
    )
    alike: dict[tuple[str, str], list[tuple[str, str]]] = {}
    for reason, detail, host in rows.fetchall():
        line = error_line(detail) if "\n" in detail else detail
        alike.setdefault((reason, generalize(line)), []).append((line, host))
    findings = []
    for (reason, _), members in islice(alike.items(), EXITS_SHOWN):
        hosts = list(dict.fromkeys(host for _, host in members))
        where = ", ".join(hosts[:3]) + ", ..." * (len(hosts) > 3)
        detail = common_wording([line for line, _ in members]).rstrip(".")
        text = f"{counted(len(members), 'runner')} ({where}) {EXITS[reason]}" + f": {detail}" * bool(detail)
        grave = reason in ("setup_failed", "damage", "dead", "silent")
        steps = (step(reading, "see what the nodes and Slurm said", "errors"),) if grave else ()
        findings.append(Explanation(f"runner_left:{reason}", f"{text}.", steps))
    return findings

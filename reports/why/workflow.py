"""Why the workflow as a whole waits, is paused or stalled, or ended as it did."""

from itertools import islice

from walkaway.common.units import counted
from walkaway.eventstore.fold.state import BLOCKED, READY, RUNNING, UNMATERIALIZED
from walkaway.reports.causes import common_wording, describe_exit, error_line, generalize
from walkaway.reports.summary import progress_line
from walkaway.reports.why.advice import Explanation, relative_path, step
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
    "sent_home": "left at the submitter's request",
    "abandoned": "left because no submitter answered",
    "damage": "could not read the output folder",
    "dead": "died",
    "silent": "fell silent",
}


def why_workflow(view: WorkflowView, now: float) -> list[Explanation]:
    state, explainer = view.state, JobExplainer(view, now)
    status = explainer.status
    verb = "" if state.finished else "is "
    if status == "canceled":
        verb = "was "
    explanations = [Explanation("state", f"{state.settings.name} {verb}{status}. {progress_line(state)}.")]
    explanations += notices(view, status, explainer.live)
    if status == "running":
        explanations += _waits(view, explainer, now)
    for ended in state.hooks_done.values():
        if ended.exit_code and ended.hook != "setup":
            log = relative_path(view.layout.hook_log(ended.hook, ended.run, "err"))
            text = f"The {ended.hook} hook failed: {describe_exit(ended.exit_code)}. Its stderr is in {log}."
            explanations.append(Explanation("hook", text, output=ended.stderr_tail))
    if state.excluded:
        text = (
            f"Jobs that failed at once on {', '.join(state.excluded)} then succeeded elsewhere, "
            "so no more jobs are sent there."
        )
        steps = (step(view, "use them again, once they are repaired", "resume", "--clear-hosts"),)
        explanations.append(Explanation("excluded", text, steps))
    return explanations + _exits(view)


def _waits(view: WorkflowView, explainer: JobExplainer, now: float) -> list[Explanation]:
    state = view.state
    if state.hook_running is not None:
        hook = state.hook_running
        log = relative_path(view.layout.hook_log(hook.hook, hook.run, "out"))
        return [Explanation("hook", f"It waits for the {hook.hook} hook, whose output is in {log}.")]
    if not state.unfinished:
        text = "No job is left. It ends once the runners have left and the hooks have run."
        return [Explanation("closing", text)]
    explanations = [why_ready(view, job, explainer.live, now) for job in _sample_ready_jobs(view)]
    if not explanations and state.counts[RUNNING]:
        starts = ((time, job) for runner in state.runners.values() for job, time in runner.running.items())
        waiting = state.count(BLOCKED, UNMATERIALIZED)
        text = f"Nothing waits for a node. {counted(waiting, 'job')} can start only after others."
        explanations = [Explanation("running", text if waiting else "Nothing waits for a node.")]
        explanations += explainer.explain_state(min(starts)[1])
    return explanations


def _sample_ready_jobs(view: WorkflowView) -> list[int]:
    """The first of each few different needs. Jobs with the same needs wait for the same reason."""
    definitions = view.definitions
    found: dict[Needs, int] = {}
    for ref, start, stop in islice(definitions.pieces(view.state.select(READY)), PIECES_SEARCHED):
        for job in range(start, stop if len(definitions.metadata(ref).needs) > 1 else start + 1):
            found.setdefault(definitions.needs(job), job)
    return list(found.values())[:KINDS_EXPLAINED]


def _exits(view: WorkflowView) -> list[Explanation]:
    """Why runners left, the latest reason first."""
    state = view.state
    if not state.released_runners and not any(runner.sealed for runner in state.runners.values()):
        return []
    rows = view.tables.execute(
        "select exit_reason, coalesce(exit_detail, ''), host from runners "
        "where exit_reason is not null order by ended desc"
    )
    alike: dict[tuple[str, str], list[tuple[str, str]]] = {}
    for reason, detail, host in rows.fetchall():
        line = error_line(detail) if "\n" in detail else detail
        alike.setdefault((reason, generalize(line)), []).append((line, host))
    explanations = []
    for (reason, _), members in islice(alike.items(), EXITS_SHOWN):
        hosts = list(dict.fromkeys(host for _, host in members))
        where = ", ".join([*hosts[:3], "..."] if len(hosts) > 3 else hosts)
        detail = common_wording([line for line, _ in members]).rstrip(".")
        text = f"{counted(len(members), 'runner')} ({where}) {EXITS[reason]}"
        if detail:
            text += f": {detail}"
        is_error = reason in ("setup_failed", "damage", "dead", "silent")
        steps = (step(view, "see what the nodes and Slurm said", "errors"),) if is_error else ()
        explanations.append(Explanation(f"runner_left:{reason}", f"{text}.", steps))
    return explanations

"""What the user must do about a workflow, now or soon. It needs only the state, so `status` shows it."""

import math
import re

from walkaway.common.units import counted
from walkaway.eventstore.fold.state import CANCELED, DROPPED, FAILED, RUNNING, State
from walkaway.eventstore.format import events as ev
from walkaway.reports.allocations import AllocationRow
from walkaway.reports.damage import quota_error
from walkaway.reports.why.advice import Explanation, Step, and_more, relative_path, step
from walkaway.reports.workflow_view import WorkflowView
from walkaway.submitter.planning.fleet.budget import affordable, committed_node_s

CHAIN_SUGGESTED = 5
DAMAGE_SHOWN = 5


def notices(view: WorkflowView, status: str, live: list[AllocationRow]) -> list[Explanation]:
    """`live` holds the allocations that have not ended."""
    if view.damage:
        return [_damage_notice(view, live)]
    return [*_quota_notice(view), *_progress_notices(view, status, live), *_packing_notice(view)]


def describe_partial(view: WorkflowView) -> str:
    return (
        f"This answer is partial, because the folder is damaged. {view.damage[0]}"
        f"{f' There are {len(view.damage) - 1:,} more such faults.' if view.damage[1:] else ''} "
        f"`{_salvage(view).command}` saves all that is left."
    )


def _salvage(view: WorkflowView) -> Step:
    return step(view, "save every result that can be proved, and carry on there", "salvage", "NEW_FOLDER")


def _damage_notice(view: WorkflowView, live: list[AllocationRow]) -> Explanation:
    text = (
        "The folder is damaged, so this is only what can still be proved. "
        "A job whose result was lost shows as one that has yet to run."
    )
    steps = [_salvage(view)]
    if live:
        text += " Its allocations may still be spending time."
        steps.append(step(view, "or only stop the spending", "cancel"))
    shown = [*view.damage[:DAMAGE_SHOWN], and_more(len(view.damage) - DAMAGE_SHOWN).strip()]
    return Explanation("damaged", text, tuple(steps), "\n".join(shown).strip())


def _quota_notice(view: WorkflowView) -> list[Explanation]:
    if (error := quota_error(view)) is None:
        return []
    text = (
        f"Nothing can be written in {view.layout.root}: {error.strerror}. No job starts until there is room. "
        "Free some space or inodes, since runners keep their unwritten results only for a while."
    )
    steps = (
        _resume(view, "carry on, once there is room"),
        step(view, "or go on in a folder on another filesystem", "salvage", "NEW_FOLDER"),
        step(view, "or stop the spending", "cancel"),
    )
    return [Explanation("full", text, steps)]


def _packing_notice(view: WorkflowView) -> list[Explanation]:
    error = view.history.note.packing_error
    if not error:
        return []
    text = (
        "Old event files could not be packed into one. No result is lost, but until packing works, "
        "the folder keeps many small files and every command gets slower."
    )
    return [Explanation("packing", text, output=error)]


def _progress_notices(view: WorkflowView, status: str, live: list[AllocationRow]) -> list[Explanation]:
    state = view.state
    if state.finished and status != "stalled":
        return _after_the_end(view)
    if state.paused:
        return [_pause(view, state.paused)]
    stuck = _stuck_allocations(view, live)
    if status == "stalled":
        return [_stall(view, none_can_start=bool(stuck)), *stuck]
    if not (state.local or state.closing) and state.unfinished and (warning := _missing_standby(view, live)):
        return [*stuck, warning]
    return stuck


def _resume(view: WorkflowView, purpose: str = "carry on") -> Step:
    return step(view, purpose, "resume")


def _after_the_end(view: WorkflowView) -> list[Explanation]:
    state = view.state
    failed, canceled = state.counts[FAILED], state.count(CANCELED, DROPPED)
    parts, steps = [], []
    if failed:
        parts.append(f"{counted(failed, 'job')} failed")
        steps.append(step(view, "see the failures, grouped by cause", "errors"))
    if canceled:
        parts.append(f"{counted(canceled, 'job')} {'was' if canceled == 1 else 'were'} canceled")
    if not parts:
        return []
    steps.append(step(view, "run these jobs again", "resubmit"))
    return [Explanation("ended", " and ".join(parts) + ".", tuple(steps))]


def _pause(view: WorkflowView, paused: ev.Paused) -> Explanation:
    state = view.state
    text, output = paused.detail, ""
    steps: tuple[Step, ...] = (_resume(view),)
    match paused.cause:
        case "requested":
            text = paused.detail or "`walkaway pause` was run."
        case "signal":
            text = (
                "The runner was told to stop, by Ctrl-C or a signal. The jobs that it cut off will run again."
            )
        case "scancel":
            text += " walkaway treats that as a request to stop."
        case "max_failures":
            steps = (
                step(view, "see the failures, grouped by cause", "errors"),
                step(view, "run the failed jobs again, and carry on", "resubmit", "--failed"),
                _resume(view, "or carry on without them"),
            )
        case "max_node_hours":
            steps = (_raise_budget(view, "allow two more allocations, and carry on"),)
        case "no_progress":
            text, output = _first_sentence(paused.detail)
            steps = (
                step(view, "see what the nodes and Slurm said", "errors"),
                _resume(view, "try again, once that is fixed"),
            )
        case "refused":
            text = "The runner could not be started." if state.local else "Slurm refused an allocation."
            output, steps = paused.detail, _fix_refusal(view, paused.detail)
        case "never_starts":
            found = re.fullmatch(r"Slurm job (\S+) will never start: (.*)\.", paused.detail)
            slurm_id, reason = found.groups() if found else (None, paused.detail)
            if words := view.backend.explain(reason):
                text += f" That means that {words}."
            steps = _fix_options(view, reason, _group_of(state, slurm_id))
        case "setup_failed":
            text, output = _first_sentence(paused.detail)
            if output and (ended := state.hooks_done.get("setup")) is not None:
                text += f" Its stderr is in {relative_path(view.layout.hook_log('setup', ended.run, 'err'))}."
            steps = (_resume(view, "run setup again, once the cause is fixed"),)
    if running := state.counts[RUNNING]:
        text += f" {counted(running, 'running job')} may finish."
    return Explanation(f"paused:{paused.cause}", f"Paused. {text}", steps, output)


def _first_sentence(detail: str) -> tuple[str, str]:
    first, stop, rest = detail.partition(". ")
    return first + stop.strip(), rest


def _group_of(state: State, slurm_id: str | None) -> str:
    records = (*state.allocations.values(), *reversed(state.ended_allocations.values()))
    return next((each.intent.group for each in records if each.scheduler_id == slurm_id), "default")


def _fix_options(view: WorkflowView, message: str, group: str) -> tuple[Step, ...]:
    if (option := view.backend.option_at_fault(message)) is None:
        return (_resume(view, "try again, once the cause is fixed"),)
    return (
        step(view, "ask for what Slurm allows, and carry on", "set", *option, group=group),
        _resume(view, "or try again as it is"),
    )


def _fix_refusal(view: WorkflowView, message: str) -> tuple[Step, ...]:
    state = view.state
    steps = _fix_options(view, message, _group_of(state, None))
    by_a_node = state.lease is not None and state.lease.acquired.runner is not None
    if len(steps) == 1 and by_a_node and not state.local and state.settings.limits.chain is None:
        purpose = "if compute nodes may not call sbatch: queue the allocations from here"
        return (*steps, step(view, purpose, "set", "--chain", str(CHAIN_SUGGESTED)))
    return steps


def _raise_budget(view: WorkflowView, purpose: str) -> Step:
    state = view.state
    costliest_s = max(
        each.nodes_per_allocation * (each.walltime_s or 0) for each in state.settings.groups.values()
    )
    hours = (committed_node_s(state) + 2 * costliest_s) / 3600
    rounded = str(math.ceil(hours)) if hours >= 10 else f"{math.ceil(hours * 100) / 100:g}"
    return step(view, purpose, "set", "--max-node-hours", rounded)


def _stuck_allocations(view: WorkflowView, live: list[AllocationRow]) -> list[Explanation]:
    """Those that pend until a person acts, one explanation for each reason."""
    stuck: dict[tuple[str, str], list[str]] = {}
    for row in live:
        if row.state == "pending" and (row.never_starts or (row.reason or "").startswith("JobHeld")):
            stuck.setdefault((row.reason or "", row.group_name or "default"), []).append(row.slurm_id or "")
    explanations = []
    for (reason, group), ids in stuck.items():
        subject = f"Slurm job {ids[0]}{and_more(len(ids) - 1)}"
        if reason.startswith("JobHeld"):
            purpose = "let it start" if reason == "JobHeldUser" else "for an administrator to run"
            steps: tuple[Step, ...] = (Step(f"scontrol{view.cluster_flag} release {','.join(ids)}", purpose),)
        else:
            steps = _fix_options(view, reason, group)
        explanations.append(
            Explanation("never_starts", f"{subject} will never start: {view.with_meaning(reason)}.", steps)
        )
    return explanations


def _stall(view: WorkflowView, *, none_can_start: bool) -> Explanation:
    state = view.state
    refusal, output = state.refusal, ""
    steps: tuple[Step, ...] = (_resume(view, "carry on; no finished job is repeated"),)
    if none_can_start:
        return Explanation("stalled", "Stalled. Nothing runs, and nothing that is queued can start.")
    if state.finished:
        text = "A command was cut short after it had recorded its change."
    elif state.local:
        text = "Its runner is gone."
    elif (chain := state.settings.limits.chain) is not None:
        text = f"The chain of {counted(chain, 'generation')} is used up, and compute nodes queue no more."
        steps = (_resume(view, f"queue {chain} more"),)
    elif refusal is not None and refusal.refusal == "limit":
        text = "Slurm's limit on submitted jobs left no place for a standby, so no allocation followed."
        output, steps = refusal.detail, (_resume(view, "carry on, once you are under the limit"),)
    elif refusal is not None:
        text = "No allocation is left, and Slurm refused the next one."
        output, steps = refusal.detail, _fix_refusal(view, refusal.detail)
    elif _is_short_of_hours(state):
        text = "No allocation is left, and max_node_hours allowed no standby."
        steps = (_raise_budget(view, "allow two more allocations, and carry on"),)
    else:
        text = "No allocation is running or queued: the last ones ended, or were canceled, with no successor."
    if state.requests:
        text += f" {counted(len(state.requests), 'request')} will be applied when it resumes."
    return Explanation("stalled", f"Stalled. {text}", steps, output)


def _is_short_of_hours(state: State) -> bool:
    used = {each.intent.group for each in (*state.allocations.values(), *state.ended_allocations.values())}
    return any(not affordable(state, state.settings.groups[name]) for name in used)


def _missing_standby(view: WorkflowView, live: list[AllocationRow]) -> Explanation | None:
    """A workflow that runs now, and will stop when its present allocations do."""
    state = view.state
    refusal = state.refusal
    covered = any(row.standby and row.state == "pending" for row in live)
    if covered:
        if refusal is None or refusal.refusal != "permanent":
            return None
        steps = _fix_refusal(view, refusal.detail)
        return Explanation("refused", "Slurm refuses further allocations.", steps, refusal.detail)
    then = "If work is left when the present allocations end, the workflow"
    if _is_short_of_hours(state):
        limit = state.settings.limits.max_node_hours
        text = f"There is no standby, because max_node_hours ({limit:g}) cannot pay for one. {then} stops."
        return Explanation("no_standby", text, (_raise_budget(view, "allow a standby"),))
    if (chain := state.settings.limits.chain) is not None:
        if any(row.standby for row in live) or not live:
            return None
        text = f"This is the last generation of the chain. {then} stalls."
        longer = step(view, "queue another", "set", "--chain", "2")
        return Explanation(
            "chain", text, (_resume(view, "queue more generations now") if chain > 1 else longer,)
        )
    if refusal is None:
        return None
    if refusal.refusal == "limit":
        text = f"There is no standby, because Slurm's limit on submitted jobs is reached. {then} stalls."
        return Explanation("no_standby", text, (_resume(view, "run this if it does"),), refusal.detail)
    if refusal.refusal == "passing":
        text = "There is no standby, because sbatch failed. The submitter keeps trying."
        return Explanation("no_standby", text, (_resume(view, "try from here"),), refusal.detail)
    text = f"There is no standby, because Slurm refused it. {then} stops."
    return Explanation("no_standby", text, _fix_refusal(view, refusal.detail), refusal.detail)

"""Why a ready job has not started. It asks the questions that dispatch asks, with the same functions."""

import math

from msgspec import structs

from walkaway.common.units import counted, format_duration, format_size
from walkaway.eventstore.fold.state import READY, RunnerState, State
from walkaway.reports.allocations import AllocationRow
from walkaway.reports.throughput import runner_left_s
from walkaway.reports.why.advice import Explanation, Step, and_more, step
from walkaway.reports.workflow_view import WorkflowView
from walkaway.submitter.planning.fleet.budget import affordable, spare_nodes, waiting_successors
from walkaway.submitter.planning.index.ready import ReadyJobs
from walkaway.submitter.planning.lifecycle import is_set_up
from walkaway.submitter.planning.placement.capacity import shares_left
from walkaway.submitter.planning.placement.estimates import is_fresh, time_needed_s
from walkaway.submitter.planning.placement.pools import amounts_in_use, claims_of
from walkaway.workflow.model.jobs import Needs
from walkaway.workflow.model.resources import NOTHING, PARTS_PER_GPU, Resources, Room

Verdict = tuple[str, str, tuple[Step, ...]]  # The topic, the sentence and what mends it.


def why_ready(view: WorkflowView, job: int, live: list[AllocationRow], now: float) -> Explanation:
    state, name = view.state, view.definitions.catalog.name_of(job)
    if not is_set_up(state):
        return Explanation("setup", f"Job {name} is ready, and waits for setup to end.")
    if waits_for_pool := _why_no_share(view, job):
        return waits_for_pool
    group = view.definitions.needs(job).group
    ended = {each.scheduler_id for each in state.allocations.values()} - {row.slurm_id for row in live}
    runners = [
        runner
        for runner in state.open_runners()
        if group in runner.groups
        and not (runner.dismissed or runner.leaving)
        and runner.id not in state.suspects
        if runner.joined.scheduler_id is None or runner.joined.scheduler_id not in ended
    ]
    topic, text, steps = _why_not_on(view, job, runners, now)
    if not state.local and topic != "next":
        more_nodes, more = _more_nodes(view, group, live, grow=topic in ("busy", "no_runner"))
        text, steps = f"{text} {more_nodes}".strip(), steps + more
    return Explanation(topic, f"Job {name} is ready, but {text}", steps)


def _why_no_share(view: WorkflowView, job: int) -> Explanation | None:
    state, used = view.state, amounts_in_use(view.state, view.definitions)
    for claim in claims_of(view.definitions.needs(job), state.settings.limits):
        (kind, name), taken = claim.pool, used[claim.pool]
        if taken + claim.amount <= claim.size:
            continue
        more = str(max(2 * claim.size, claim.amount))
        text = f"its max_running is {claim.size}, and that many such jobs are running already."
        steps: tuple[Step, ...] = ()
        if kind == "pool":
            text = (
                f"it uses {claim.amount} of the pool {name}, and other jobs hold {taken} of its {claim.size}."
            )
            steps = (step(view, "make the pool larger", "set", "--pool", f"{name}={more}"),)
        elif kind == "workflow":
            text = f"the workflow's max_running is {claim.size}, and that many jobs are running already."
            steps = (step(view, "run more at once", "set", "--max-running", more),)
        return Explanation("pool", f"Job {view.definitions.catalog.name_of(job)} is ready, but {text}", steps)
    return None


def longer_walltime(view: WorkflowView, group: str, needed_s: float) -> Step:
    walltime_s = view.state.settings.groups[group].walltime_s
    longest_s = max(walltime_s or 0.0, needed_s)
    value = format_duration(60 * math.ceil(2 * longest_s / 60)) if longest_s else "DURATION"
    return step(view, "give later allocations more time", "set", "--walltime", value, group=group)


def _why_not_on(view: WorkflowView, job: int, runners: list[RunnerState], now: float) -> Verdict:
    state = view.state
    placement = ReadyJobs(state, view.definitions).placement(job)
    needs, needed_s = placement.needs, time_needed_s(state, placement)
    if not runners:
        shape = state.shapes.get(needs.group)
        if shape is not None and not shape.as_room().count_fitting(needs):
            return _too_big(view, job, needs, [shape])
        where = f" of group {needs.group}" if len(state.settings.groups) > 1 else ""
        return "no_runner", f"no runner{where} is taking jobs.", ()
    big_enough = [runner for runner in runners if runner.resources.as_room().count_fitting(needs)]
    if not big_enough:
        return _too_big(view, job, needs, [runner.resources for runner in runners])
    left_s = {runner.id: runner_left_s(view, runner, now) for runner in big_enough}
    times_s = {name: math.inf if each is None else each for name, each in left_s.items()}
    in_time = [runner for runner in big_enough if is_fresh(state, runner) or needed_s < times_s[runner.id]]
    if not in_time:
        longest = format_duration(math.floor(max(times_s.values())))
        source = "its estimate" if needed_s == needs.estimate_s else "earlier runs"
        text = (
            f"it needs {format_duration(needed_s)}, and the longest-lived runner has {longest} left. "
            f"That time is based on {source}. A new allocation will run the job."
        )
        return "walltime", text, (longer_walltime(view, needs.group, needed_s),)
    if needs.nodes > 1 or placement.alone:
        allocations = [
            runner.allocation or runner.id
            for runner in in_time
            if not runner.held and runner.exclusive_job is None
        ]
        empty = max(map(allocations.count, allocations), default=0)
        text = f"it needs {counted(needs.nodes, 'empty node')} in one allocation"
        text += f", and no allocation has more than {empty}." if empty else ", and no suitable node is empty."
        if needs.nodes == 1:
            text += " It runs alone, because runners have died while they held it."
        return "busy", text, ()
    return _busy(view, job, needs, in_time)


def _amounts(needs: Needs, shapes: list[Room]) -> list[tuple[str, int, int]]:
    """Each resource that the job asks for, with its need and the most on offer. GPUs are in parts."""
    return [
        ("cpus", needs.cpus, max(shape.cpus for shape in shapes)),
        ("memory", needs.memory_bytes, max(shape.memory_bytes for shape in shapes)),
        ("gpus", needs.gpu_parts, max(shape.gpu_parts for shape in shapes)),
    ]


def _words(resource: str, amount: int) -> str:
    if resource == "memory":
        return f"{format_size(amount)} of memory"
    if resource == "cpus":
        return counted(amount, "CPU")
    if amount % PARTS_PER_GPU:
        return f"{amount / PARTS_PER_GPU:g} GPUs"
    return counted(amount // PARTS_PER_GPU, "GPU")


def _too_big(view: WorkflowView, job: int, needs: Needs, nodes: list[Resources]) -> Verdict:
    shapes = [node.as_room() for node in nodes]
    biggest = max(shapes, key=structs.astuple)
    lacking = [each for each in _amounts(needs, shapes) if each[1] > each[2]]
    resource, need, most = (lacking or [each for each in _amounts(needs, [biggest]) if each[1] > each[2]])[0]
    values = {"cpus": most // needs.tasks, "memory": f"{most >> 20}M", "gpus": most // PARTS_PER_GPU}
    name = view.definitions.catalog.name_of(job)
    steps = []
    if resource != "cpus" or values["cpus"]:  # With more tasks than CPUs, no `cpus` is small enough.
        smaller = f"--{resource}", str(values[resource])
        steps.append(step(view, "make do with what a node has", "resubmit", *smaller, job=name))
    group = view.state.settings.groups[needs.group]
    options = {
        "cpus": ("--slots" if group.slots or view.state.local else "--cpus-per-node", str(need)),
        "memory": ("--node-memory", f"{math.ceil(need / 2**20)}M"),
        "gpus": ("--gres", f"gpu:{needs.gpus}"),
    }
    if resource == "cpus" or not view.state.local:
        purpose = "or ask for more of a node" if steps else "ask for more of a node"
        steps.append(step(view, purpose, "set", *options[resource], group=needs.group))
    text = f"it needs {_words(resource, need)}, and the largest runner has {_words(resource, most)}."
    return "too_big", text, tuple(steps)


def _free(runner: RunnerState) -> Room:
    """What is neither in use nor promised to the jobs in its backlog."""
    if runner.exclusive_job is not None:
        return NOTHING
    return runner.resources.as_room().minus(runner.load).at_least(NOTHING)


def _busy(view: WorkflowView, job: int, needs: Needs, runners: list[RunnerState]) -> Verdict:
    state, free = view.state, [_free(runner) for runner in runners]
    line = _place_in_line(state, job)
    with_room = [runner for runner, room in zip(runners, free, strict=True) if room.count_fitting(needs)]
    if with_room and needs.gpu_share < 1 and not any(shares_left(state, each, needs) for each in with_room):
        return (
            "busy",
            f"it needs {needs.gpu_share:g} of a GPU, and no single GPU has that much free.{line}",
            (),
        )
    if with_room:
        return "next", f"the submitter has yet to hand it out, or keeps the room for another job.{line}", ()
    short = [each for each in _amounts(needs, free) if each[1] > each[2]]
    if short:
        resource, need, most = short[0]
        text = (
            f"it needs {_words(resource, need)}, and no runner has more than {_words(resource, most)} free."
        )
    else:
        wanted = " and ".join(_words(resource, need) for resource, need, _ in _amounts(needs, free) if need)
        text = f"it needs {wanted}, and no runner has all of that free."
    steps: tuple[Step, ...] = ()
    if state.local and short and short[0][0] == "cpus":
        slots = str(2 * max(runner.slots for runner in runners))
        steps = (step(view, "run more at once, if this machine can bear it", "set", "--slots", slots),)
    return "busy", text + line, steps


def _place_in_line(state: State, job: int) -> str:
    ahead = state.job_states.count(READY, 0, job)
    if not ahead:
        return ""
    return f" {counted(ahead, 'ready job')} {'was' if ahead == 1 else 'were'} submitted before it."


def _what_is_waited_for(view: WorkflowView, pending: list[AllocationRow]) -> str:
    text, ahead = "", {each.number for each in waiting_successors(view.state)}
    if successors := sum(row.number in ahead for row in pending):
        text += f" That includes {counted(successors, 'successor')}, queued ahead to start as others end."
    forecasts_s = [row.starts_in_seconds for row in pending if row.starts_in_seconds]
    if forecasts_s:
        text += f" Slurm expects the first start in {format_duration(math.ceil(min(forecasts_s)))}."
    return text


def _more_nodes(
    view: WorkflowView, group: str, live: list[AllocationRow], *, grow: bool
) -> tuple[str, tuple[Step, ...]]:
    """Whether more nodes are on their way, and if not, what keeps them."""
    state, settings = view.state, view.state.settings.groups[group]
    own = [row for row in live if row.group_name in (group, None)]
    if pending := [row for row in own if row.state == "pending" and not row.standby]:
        reasons = [
            view.with_meaning(reason) for reason in dict.fromkeys(row.reason for row in pending) if reason
        ]
        subject = f"Slurm job {pending[0].slurm_id}{and_more(len(pending) - 1)}"
        text = f"{subject} {'is' if len(pending) == 1 else 'are'} pending"
        text += f": {'; '.join(reasons)}." if reasons else ", with no reason given yet."
        text += _what_is_waited_for(view, pending)
        ids = ",".join(row.slurm_id or "" for row in pending[:10])
        return text, (
            Step(f"squeue{view.cluster_flag} --start --jobs {ids}", "see when Slurm expects a start"),
        )
    with_runners = {each.number for each in state.allocations.values() if each.runners}
    if starting := [row for row in own if row.state == "running" and row.number not in with_runners]:
        return f"Slurm job {starting[0].slurm_id} has started, and its runner is about to join.", ()
    if any(row.state == "intended" for row in own):
        return "An allocation is being submitted.", ()
    if state.refusal is not None:
        return f"Slurm refused the last allocation: {' '.join(state.refusal.detail.split())}", ()
    if state.settings.limits.chain is not None:
        return "In a chain, new nodes come only with the next generation.", ()
    if not affordable(state, settings):
        lift = step(view, "allow more", "set", "--max-node-hours", "HOURS")
        limit = state.settings.limits.max_node_hours
        return f"max_node_hours ({limit:g}) does not allow another allocation.", (lift,)
    if spare_nodes(state, group) < settings.nodes_per_allocation:
        more = str(2 * state.settings.node_limit)
        widen = step(view, "allow more nodes", "set", "--max-nodes", more, group=group)
        return f"All the nodes that max_nodes ({settings.node_limit}) allows are in use.", (widen,)
    if grow and with_runners and not settings.jobs_per_node:
        slots = str(max((runner.slots for runner in state.open_runners()), default=1))
        eager = step(view, "order nodes by the count of jobs", "set", "--jobs-per-node", slots, group=group)
        return "More nodes are ordered once the jobs' durations show the need.", (eager,)
    return "", ()

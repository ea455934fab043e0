"""What sbatch is given for an order. Options go on its command line, where no SBATCH_* can beat them."""

import math
import re
import shlex

from walkaway.eventstore.format.layout import Layout
from walkaway.schedulers.base import Order
from walkaway.schedulers.slurm.commands import parse_time_s
from walkaway.schedulers.slurm.options import Option, user_options, user_value
from walkaway.workflow.model.resources import gres_gpus
from walkaway.workflow.model.settings import Group

MEBIBYTE = 1024**2
SHOWN_NAME_MAX = 40

# A user's option replaces ours of the same name, and also these.
_ALSO_REPLACES = {
    "oversubscribe": "exclusive",
    "requeue": "no-requeue",
    "mem-per-cpu": "mem",
    "mem-per-gpu": "mem",
    "cpus-per-gpu": "cpus-per-task",
    "mincpus": "ntasks-per-node",  # Slurm 24.11 refuses more CPUs than the tasks of a node would take.
    "ntasks": "ntasks-per-node",
    "ntasks-per-gpu": "ntasks-per-node",
    "tasks-per-node": "ntasks-per-node",
}
_MERGED = ("dependency", "exclude")
# srun takes these for requests. It dies if the counts for a task disagree, and that for a GPU beats --whole.
PER_TASK_VARIABLES = (
    "SLURM_CPUS_PER_TASK", "SRUN_CPUS_PER_TASK", "SLURM_TRES_PER_TASK", "SLURM_CPUS_PER_GPU",
)  # fmt: skip
# A step gets only the GPUs that it or its job asks for, and not those that came with a whole node.
# The nodes of a partition may differ, and Slurm refuses a count that one of them lacks.
_ASK_FOR_ALL_GPUS = """\
for ((gpus = ${SLURM_GPUS_ON_NODE:-0}; gpus > 0; gpus--)); do
    asking=(env -u SLURM_GPUS -u SLURM_GPUS_PER_NODE -u SLURM_GPUS_PER_TASK "${srun[@]}" "--gres=gpu:$gpus")
    if "${asking[@]}" true 2>/dev/null; then srun=("${asking[@]}"); break; fi
done"""


def name_prefix(workflow: str) -> str:
    return f"wa-{workflow}-"


def job_name(order: Order) -> str:
    """The workflow's name comes first, because squeue shows only eight characters by default."""
    shown = re.sub(r"[^A-Za-z0-9_.+-]+", "_", order.name)[:SHOWN_NAME_MAX]
    identity = name_prefix(order.workflow) + order.token
    return f"{shown}:{identity}" if shown else identity


def output_path(layout: Layout, number: int, scheduler_id: str) -> str:
    """Slurm's output of the allocation with this number, or of a successor that it queued."""
    task = scheduler_id.partition("_")[2]
    if task.isdecimal():
        number = max(number - int(task), 0)  # An array's tasks all write to the folder of its first.
    # Under a path that holds a backslash, the allocations share a file, which the batch script opens.
    name = "all" if "\\" in layout.root else scheduler_id
    return f"{layout.allocation_logs(number)}/{name}.out"


def has_shape(group: Group) -> bool:
    return bool(group.cpus_per_node or group.node_memory_bytes or group.gres)


def takes_whole_nodes(group: Group) -> bool:
    sharing = [option for option in user_options(group) if option.name in ("exclusive", "oversubscribe")]
    return sharing[-1] == Option("exclusive") if sharing else not has_shape(group)


def sbatch_arguments(order: Order, layout: Layout, *, knows_oom_kill_step: bool = False) -> list[str]:
    """Everything after the word `sbatch`. The script goes to its standard input."""
    theirs = _with_shorter_times(order, user_options(order.group))
    replaced = _replaced(theirs)
    throttle = f"%{order.throttle}" if order.throttle else ""
    ours = [
        Option("parsable"),
        Option("job-name", job_name(order)),
        *([Option("clusters", order.cluster)] if order.cluster else []),
        *([Option("array", f"0-{order.count - 1}{throttle}")] if order.count > 1 else []),
        *_resources(order.group),
        Option("no-requeue"),
        Option("export", "ALL"),
        Option("chdir", layout.root),
        Option("output", _output_pattern(order, layout)),
        Option("open-mode", "append"),  # A site that requeues anyway keeps the earlier run's words.
    ]
    if knows_oom_kill_step:  # Otherwise a site can have one job's OOM kill take the runner. Steps inherit it.
        ours.append(Option("oom-kill-step", "0"))
    options = [option for option in ours if option.name not in replaced]
    for name, values in zip(_MERGED, (_dependencies(order), order.exclude), strict=True):
        merged = [*values, *(option.value for option in theirs if option.name == name and option.value)]
        if merged:
            options.append(Option(name, ",".join(merged)))
    options += [option for option in theirs if option.name not in _MERGED]
    return [str(option) for option in options]


def _with_shorter_times(order: Order, theirs: list[Option]) -> list[Option]:
    """The budget counts the time that the order asks for, so that replaces even the user's own --time."""
    options = list(theirs)
    least_s = parse_time_s(user_value(order.group, "time-min") or "") or order.time_min_s
    if order.time_s is not None:
        options = [option for option in options if option.name != "time"]
        options.append(Option("time", _slurm_time(order.time_s)))
    if order.time_min_s is not None and least_s is not None:
        options = [option for option in options if option.name != "time-min"]
        options.append(Option("time-min", _slurm_time(min(least_s, order.time_s or math.inf))))
    return options


def resource_options(group: Group) -> list[Option]:
    """Our options for the size of an allocation that stay in force, and then all of the user's."""
    theirs = user_options(group)
    replaced = _replaced(theirs)
    return [*(option for option in _resources(group) if option.name not in replaced), *theirs]


def _replaced(theirs: list[Option]) -> set[str]:
    names = {option.name for option in theirs}
    return names | {_ALSO_REPLACES[name] for name in names & _ALSO_REPLACES.keys()}


def _dependencies(order: Order) -> list[str]:
    return ["afterany:" + ":".join(order.after)] if order.after else []


def _resources(group: Group) -> list[Option]:
    whole = takes_whole_nodes(group)
    # Without --mem=0, a whole node may still come with only the site's default memory.
    memory = f"{math.ceil(group.node_memory_bytes / MEBIBYTE)}M" if group.node_memory_bytes else None
    values = {
        "account": group.account,
        "partition": group.partition,
        "qos": group.qos,
        "time": _slurm_time(group.walltime_s) if group.walltime_s else None,
        "nodes": group.nodes_per_allocation,
        "ntasks-per-node": 1 if group.cpus_per_node else None,
        "cpus-per-task": group.cpus_per_node,
        "mem": memory or ("0" if whole else None),
        "gres": group.gres,
    }
    options = [Option(name, str(value)) for name, value in values.items() if value]
    return [*options, Option("exclusive")] if whole else options


def _slurm_time(duration_s: float) -> str:
    hours, minutes = divmod(math.ceil(duration_s / 60), 60)  # Slurm counts whole minutes.
    return f"{hours}:{minutes:02}:00"


def _output_pattern(order: Order, layout: Layout) -> str:
    if "\\" in layout.root:  # Slurm 26.05 drops even an escaped one, and would write to another folder.
        return "/dev/null"
    folder = layout.allocation_logs(order.number).replace("%", "%%")
    return f"{folder}/{'%A_%a' if order.count > 1 else '%j'}.out"


def srun_on_each_node(nodes: int) -> list[str]:
    return [
        "srun",
        f"--nodes={nodes}",
        f"--ntasks={nodes}",
        "--ntasks-per-node=1",
        "--whole",  # A runner has all that the allocation holds on its node,
        "--cpu-bind=none",
        "--overlap",  # and its jobs may start steps of their own there.
        "--kill-on-bad-exit=0",  # One runner's exit, good or bad, ends no other.
        "--wait=0",
        "--export=ALL",
    ]


def batch_script(order: Order) -> str:
    """Without `exec`, Slurm's SIGTERM would reach the shell and not the runner."""
    command = order.runner_command()
    nodes = order.group.nodes_per_allocation
    lines = ["#!/bin/bash"]
    if "\\" in order.output and user_value(order.group, "output") is None:
        lines.append(f"exec >>{shlex.quote(output_path(Layout(order.output), order.number, ''))} 2>&1")
    if nodes == 1:
        return "\n".join([*lines, f"exec {shlex.join(command)}\n"])
    lines.append(shlex.join(["unset", *PER_TASK_VARIABLES]))
    lines.append(f"srun=({shlex.join(srun_on_each_node(nodes))})")
    if _gpus_come_with_the_nodes(order.group):
        lines.append(_ASK_FOR_ALL_GPUS)
    return "\n".join([*lines, f'exec "${{srun[@]}}" {shlex.join(command)}\n'])


def _gpus_come_with_the_nodes(group: Group) -> bool:
    """A partition can hand out whole nodes unasked, and then the largest has more GPUs than --gres names."""
    if takes_whole_nodes(group):
        return True
    asked, largest = gres_gpus(group.gres), group.largest_node
    return asked is not None and largest is not None and largest.gpus > asked


def render(order: Order, layout: Layout, *, knows_oom_kill_step: bool = False) -> str:
    """The call of sbatch with its script, as a shell would take it."""
    words = sbatch_arguments(order, layout, knows_oom_kill_step=knows_oom_kill_step)
    arguments = "".join(f" \\\n    {shlex.quote(word)}" for word in words)
    return f"sbatch{arguments} <<'END'\n{batch_script(order)}END\n"

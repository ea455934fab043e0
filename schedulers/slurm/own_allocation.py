"""The allocation in which the user runs walkaway: what it holds, and a process on each of its nodes."""

import re
import subprocess
import sys
import time
from collections.abc import Mapping
from typing import IO

import msgspec
from msgspec import Struct, structs

from walkaway.common.errors import WalkawayError
from walkaway.common.job_variables import is_job_or_hook
from walkaway.schedulers.slurm.commands import NOT_STARTED, call, parse_time_s, query_environment
from walkaway.schedulers.slurm.preflight import TIMEOUT_S, count_gpus
from walkaway.schedulers.slurm.script import MEBIBYTE, PER_TASK_VARIABLES, srun_on_each_node
from walkaway.schedulers.slurm.steps import expand_hosts
from walkaway.workflow.model.resources import NOTHING, Resources
from walkaway.workflow.model.settings import Group

_NODES = re.compile(r"^ +Nodes=(\S+) CPU_IDs=(\S+) Mem=(\d+) GRES\w*=(\S*)", re.MULTILINE)
# These describe the user's own tasks, and srun would apply them to the runners.
_REQUEST_PREFIXES = (
    *PER_TASK_VARIABLES, "SLURM_NTASKS", "SLURM_NPROCS", "SLURM_GPUS", "SLURM_GPU_BIND", "SLURM_TRES_BIND",
    "SLURM_CPU_BIND", "SLURM_HINT", "SLURM_THREADS_PER_CORE", "SLURM_DISTRIBUTION", "SLURM_EXACT",
    "SLURM_EXCLUSIVE", "SLURM_HOSTFILE", "SLURM_PTY",
)  # fmt: skip
_FIRST_SPECIAL_STEP = 0xFFFFFFF0  # Such as the shell that salloc opens.


class OwnAllocation(Struct, frozen=True):
    scheduler_id: str  # As squeue shows it, so 34_2 for a task of an array.
    raw_id: str
    restarts: int
    ends_at: float | None
    nodes: dict[str, Resources]
    request: Group  # What orders one node like these.
    gpus_per_job: bool  # It asked with --gpus, which each of its steps inherits.
    gpus_are_even: bool

    def describing(self, group: Group) -> Group:
        """The group, with what it takes to order nodes like these."""
        names = ("account", "partition", "qos", "walltime_s", "cpus_per_node", "node_memory_bytes", "gres")
        like = {name: getattr(self.request, name) for name in (*names, "sbatch", "largest_node")}
        return structs.replace(group, **like)


class WorkerArgs(Struct, frozen=True):
    """What the runner on each node is told."""

    output: str
    scheduler_id: str
    restarts: int
    # By the clock of the node that starts it. The submitter corrects it from the queue.
    ends_at: float | None
    walltime_s: float | None
    memory_bytes: int  # The most that a node grants, or 0 if Slurm does not say.

    def command(self) -> list[str]:
        return [
            sys.executable,
            "-P",
            "-Xutf8",
            "-m",
            "walkaway.wiring.worker_main",
            msgspec.json.encode(self).decode(),
        ]


def find_own_allocation(environ: Mapping[str, str]) -> OwnAllocation | None:
    """None outside an allocation, and where the caller has only a share of one. Raises if Slurm is silent."""
    raw_id = environ.get("SLURM_JOB_ID", "")
    if not raw_id.isdecimal() or _has_only_a_share(environ):
        return None
    argv = ["scontrol", "--details", "show", "job", raw_id]
    answer = call(argv, query_environment(environ), timeout_s=TIMEOUT_S)
    if answer.code == NOT_STARTED or "Invalid job id" in answer.err:
        return None
    if not answer.ok:
        raise WalkawayError(
            f"scontrol could not describe Slurm job {raw_id}, in which this command runs: {answer.words}"
        )
    return read_job(answer.out, raw_id)


def _has_only_a_share(environ: Mapping[str, str]) -> bool:
    """A job or a hook of walkaway's, or a task that srun has started without a terminal."""
    if is_job_or_hook(environ):
        return True
    step = environ.get("SLURM_STEP_ID", "")
    return step.isdecimal() and int(step) < _FIRST_SPECIAL_STEP and "SLURM_PTY_PORT" not in environ


def read_job(listing: str, raw_id: str) -> OwnAllocation | None:
    """From `scontrol --details show job`, which for an array's own id lists all of its tasks."""
    records = re.split(r"^(?=JobId=)", listing, flags=re.MULTILINE)
    record = next((each for each in records if each.startswith(f"JobId={raw_id} ")), "")
    title, _, body = record.partition("\n")  # The first line ends with the job's name, which is free text.
    fields: dict[str, str] = {}
    for name, value in re.findall(r"(\S+?)=(\S*)", f"{title.partition(' JobName=')[0]} {body}"):
        if value != "(null)":
            fields.setdefault(name, value)
    if fields.get("JobState") not in ("RUNNING", "CONFIGURING"):
        return None
    nodes = {
        host: Resources(len(expand_hosts(f"[{cpu_ids}]")), int(memory) * MEBIBYTE, count_gpus(gres))
        for hosts, cpu_ids, memory, gres in _NODES.findall(body)
        for host in expand_hosts(hosts)
    }
    if not nodes:
        raise WalkawayError(f"scontrol lists no nodes for Slurm job {raw_id}, in which this command runs.")
    walltime_s, elapsed_s = (parse_time_s(fields.get(name, "")) for name in ("TimeLimit", "RunTime"))
    return OwnAllocation(
        f"{fields['ArrayJobId']}_{fields['ArrayTaskId']}" if "ArrayJobId" in fields else raw_id,
        raw_id,
        int(fields.get("Restarts", 0)),
        walltime_s and time.time() + walltime_s - (elapsed_s or 0),
        nodes,
        _request(fields, list(nodes.values()), walltime_s, body),
        "TresPerJob" in fields,
        len({each.gpus for each in nodes.values()}) == 1,
    )


def _request(fields: dict[str, str], nodes: list[Resources], walltime_s: float | None, body: str) -> Group:
    largest = Resources(
        max(each.cpus for each in nodes),
        max(each.memory_bytes for each in nodes),
        max(each.gpus for each in nodes),
    )
    # Slurm 26.05 has a field for whole nodes, and shows OverSubscribe=NO for a part of a node too.
    if "Exclusive" in fields:
        whole = fields["Exclusive"] in ("NODE", "TOPO")
    else:
        whole = fields.get("OverSubscribe") == "NO"
    options = ["--exclusive"] if whole else []
    if "Features" in fields:
        options.append(f"--constraint={fields['Features']}")
    kind = re.search(r"TresPer\w+=\S*?gres[:/]gpu(:[A-Za-z][^:=,\s]*)", body)
    return Group(
        account=fields.get("Account"),
        partition=fields.get("Partition"),
        qos=fields.get("QOS"),
        walltime_s=walltime_s,
        cpus_per_node=None if whole else largest.cpus,
        node_memory_bytes=largest.memory_bytes or None,
        gres=f"gpu{kind[1] if kind else ''}:{largest.gpus}" if largest.gpus else None,
        sbatch=tuple(options),
        largest_node=largest,
    )


def start_on_each_node(
    allocation: OwnAllocation,
    command: list[str],
    name: str,
    environ: Mapping[str, str],
    cwd: str,
    log: IO[bytes],
) -> list[subprocess.Popen[bytes]]:
    env = {name: value for name, value in environ.items() if not name.startswith(_REQUEST_PREFIXES)}
    # One job's OOM kill must not take the runners. An older srun ignores this.
    env["SLURM_OOM_KILL_STEP"] = "0"
    # Its own session keeps Ctrl-C from srun, which would answer it by killing the runners outright.
    return [
        subprocess.Popen(
            [
                *srun_on_each_node(len(hosts)),
                f"--job-name={name}",
                f"--nodelist={','.join(hosts)}",
                *gpus,
                *command,
            ],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            env=env,
            cwd=cwd,
            start_new_session=True,
        )
        for hosts, gpus in _steps(allocation, env)
    ]


def _steps(allocation: OwnAllocation, env: Mapping[str, str]) -> list[tuple[list[str], list[str]]]:
    """The hosts and the GPU options of each. A step gets only the GPUs that it asks for."""
    hosts, most = list(allocation.nodes), (allocation.request.largest_node or NOTHING).gpus
    if not most:
        return [(hosts, [])]
    if allocation.gpus_are_even:
        in_all = [f"--gpus={most * len(hosts)}"] if allocation.gpus_per_job else []
        return [(hosts, [f"--gres=gpu:{most}", *in_all])]
    # Slurm 22.05 refuses a count for each node that some other node of the allocation lacks.
    # Later ones accept it, and on 24.11 a step that asks with --gpus instead can wait for ever.
    largest = next(host for host, node in allocation.nodes.items() if node.gpus == most)
    trial = [*srun_on_each_node(1), f"--nodelist={largest}", f"--gres=gpu:{most}", "true"]
    option = "--gres=gpu:" if call(trial, env).ok else "--gpus="
    return [
        ([host], [f"{option}{node.gpus}" if node.gpus else "--gres=none"])
        for host, node in allocation.nodes.items()
    ]


def running_steps(raw_id: str, name: str, environ: Mapping[str, str]) -> list[str]:
    argv = ["squeue", "--steps", "--noheader", f"--jobs={raw_id}", "--format=%i|%j"]
    rows = (line.partition("|") for line in call(argv, query_environment(environ)).out.splitlines())
    return [step for step, _, step_name in rows if step_name == name]


def terminate_steps(steps: list[str], environ: Mapping[str, str]) -> None:
    call(["scancel", "--signal=TERM", *steps], query_environment(environ))

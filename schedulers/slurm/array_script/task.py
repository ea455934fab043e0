"""Sorts sbatch's options into those that describe one task and those that go to the allocations."""

import math
import re
import shlex

from walkaway.common.errors import InputError
from walkaway.common.values import to_bytes, to_count
from walkaway.schedulers.slurm.array_script.directives import Directive
from walkaway.schedulers.slurm.array_script.indexes import read_indexes
from walkaway.schedulers.slurm.commands import parse_time_s

_OF_THE_TASK = {
    "account", "array", "chdir", "clusters", "cpus-per-gpu", "cpus-per-task", "error", "exclusive", "export",
    "gpus", "gpus-per-node", "gpus-per-task", "gres", "input", "job-name", "mem", "mem-per-cpu",
    "mem-per-gpu", "mincpus", "no-requeue", "nodes", "ntasks", "ntasks-per-node", "open-mode", "output",
    "overcommit", "parsable", "partition", "qos", "test-only", "time", "wait", "wrap",
}  # fmt: skip
# What these ask for happens anyway, or makes no difference once tasks share an allocation.
_WITHOUT_EFFECT = {
    "get-user-env", "ignore-pbs", "kill-on-invalid-dep", "mail-user", "oversubscribe", "quiet", "requeue",
    "time-min", "verbose",
}  # fmt: skip
_NOT_PLACED = "A task gets a number of CPUs, and no particular ones."
_IGNORED = {
    "mail-type": "For one message at the end, use --notify 'mail -s done ADDRESS </dev/null'.",
    "signal": "A task gets SIGTERM at its time limit. For an earlier signal, use a job's `checkpoint`.",
    "gpu-bind": "Each rank of a task sees all of that task's GPUs.",
    **dict.fromkeys(("distribution", "mem-bind", "ntasks-per-core", "ntasks-per-socket"), _NOT_PLACED),
}
_COUNT_OTHERWISE = "Use --ntasks, --cpus-per-task and --gpus"
_REFUSED = {
    "hold": "Leave it out, and use `walkaway pause` if the tasks must wait",
    "licenses": "Limit the tasks with %N, and give --sbatch=--licenses=... for what each allocation takes",
    "export-file": "Export the variables in your shell",
    "container": "Start the container in the script",
    **dict.fromkeys(("gpus-per-socket", "ntasks-per-gpu", "tres-per-task"), _COUNT_OTHERWISE),
    **dict.fromkeys(("usage", "version"), "See `walkaway sbatch --help`"),
}


class Task:
    """What each task of the array asks for. CPUs, memory and GPUs are those on one of its nodes."""

    def __init__(self, directives: dict[str, Directive]) -> None:
        self.directives = directives
        for name, directive in directives.items():
            if name in _REFUSED:
                raise InputError(f"{directive.label} is not supported. {_REFUSED[name]}.")
            if name in _OF_THE_TASK and directive.value == "":
                raise InputError(f"{directive.label} needs a value.")
        array = directives.get("array")
        self.indexes = read_indexes(array.value or "", array.label) if array else None
        self.time_s = self._time_s()

        ranks, per_node = self.count("ntasks"), self.count("ntasks-per-node")
        self.nodes = self._nodes() or (math.ceil(ranks / per_node) if ranks and per_node else 1)
        self.nodes = min(self.nodes, ranks or self.nodes)
        self.ranks = ranks or self.nodes * (per_node or 1)
        self.ranks_per_node = math.ceil(self.ranks / self.nodes)
        self.gpu_kind, self.gpus = self._gpus()
        busy_ranks = 1 if "overcommit" in directives else self.ranks_per_node
        self.cpus = max(
            busy_ranks * (self.count("cpus-per-task") or 1),
            self.gpus * self.count("cpus-per-gpu"),
            self.count("mincpus"),
        )
        # The job's `tasks`, where its CPUs are just those of its ranks on one node.
        divides = self.nodes == 1 and self.cpus == self.ranks * (self.count("cpus-per-task") or 1)
        self.packed_ranks = self.ranks if divides else 1
        self.memory_bytes = (
            self.size("mem") or self.size("mem-per-cpu") * self.cpus or self.size("mem-per-gpu") * self.gpus
        )
        wants_all_memory = "mem" in directives and not self.memory_bytes
        is_exclusive = "exclusive" in directives and self.text("exclusive") is None
        self.takes_whole_node = wants_all_memory or is_exclusive

    def text(self, name: str) -> str | None:
        return self.directives[name].value if name in self.directives else None

    def count(self, name: str) -> int:
        """Zero if the option is not given, as for `size`."""
        return to_count(self.text(name), self.directives[name].label) if name in self.directives else 0

    def size(self, name: str) -> int:
        return to_bytes(self.text(name) or "", self.directives[name].label) if name in self.directives else 0

    def gres(self, tasks: int) -> str | None:
        """The --gres of a node that has GPUs for this many tasks."""
        entries = [entry for entry in self._gres_entries() if not _is_gpu(entry)]
        if self.gpus:
            entries.append(":".join(filter(None, ("gpu", self.gpu_kind, str(self.gpus * tasks)))))
        return ",".join(entries) or None

    def allocation_options(self) -> list[str]:
        kept = _OF_THE_TASK | _WITHOUT_EFFECT | _IGNORED.keys()
        return [
            f"--{name}" if each.value is None else f"--{name}={shlex.quote(each.value)}"
            for name, each in self.directives.items()
            if name not in kept
        ]

    def warnings(self) -> list[str]:
        ignored = (each for name, each in self.directives.items() if name in _IGNORED)
        found = [
            f"{each.label} is ignored. {_IGNORED[each.name]}" for each in ignored if each.value != "NONE"
        ]
        if parsable := self.directives.get("parsable"):
            # A made-up number would let `--dependency=afterany:NUMBER` start the next job too early.
            found.append(
                f"{parsable.label} prints the output folder, because the tasks have no job id that Slurm "
                "knows. To wait for them, use `walkaway wait -o FOLDER`, and not squeue or --dependency."
            )
        return found

    def _time_s(self) -> float | None:
        text = self.text("time")
        if text is None or text.lower() in ("infinite", "unlimited", "-1"):
            return None
        seconds = parse_time_s(text)
        if seconds is None:
            raise InputError(
                f"{self.directives['time'].label}: {text!a:.80} is not a time. "
                "Write minutes, or as in 1:30:00 or 2-12:00:00."
            )
        return math.ceil(seconds / 60) * 60 or None  # Slurm counts whole minutes, and 0 means no limit.

    def _nodes(self) -> int:
        """Of a range such as 2-4, the least."""
        text = self.text("nodes")
        return to_count(text.partition("-")[0], self.directives["nodes"].label) if text else 0

    def _gres_entries(self) -> list[str]:
        return [entry for entry in (self.text("gres") or "").split(",") if entry.lower() not in ("", "none")]

    def _gpus(self) -> tuple[str, int]:
        asked = {name: self.text(name) for name in ("gpus-per-node", "gpus-per-task", "gpus")}
        in_gres = [entry.partition(":")[2] or "1" for entry in self._gres_entries() if _is_gpu(entry)]
        asked["gres"] = ",".join(in_gres)
        per_node = {"gpus-per-task": self.ranks_per_node, "gpus": 1 / self.nodes}
        kind, most = "", 0
        for name, text in asked.items():
            if not text:
                continue
            found = re.fullmatch(r"([0-9]{1,9})|([^:,]+)(?::([0-9]{1,9}))?", text)
            if not found:
                label = self.directives[name].label
                raise InputError(f"{label}: {text!a:.80} is not a number of one kind of GPU, as in a100:2.")
            kind = kind or found[2] or ""
            most = max(most, math.ceil(int(found[1] or found[3] or 1) * per_node.get(name, 1)))
        return kind, most


def _is_gpu(entry: str) -> bool:
    return entry.partition(":")[0] in ("gpu", "gres/gpu")

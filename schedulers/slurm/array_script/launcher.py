"""The shell code that starts one task with the variables and the files that sbatch would have given it."""

import getpass
import math
import os
import random
import re
import shlex
import socket
from collections.abc import Mapping

from walkaway.common.errors import InputError
from walkaway.common.job_variables import GPU_VARIABLES
from walkaway.schedulers.slurm.array_script.task import Task
from walkaway.schedulers.slurm.script import MEBIBYTE

NO_INDEX = 4294967294  # What Slurm writes for %a outside an array.
# Scripts name their scratch folders after $SLURM_JOB_ID, so each task needs an id of its own. These are above
# all that one cluster gives out, so that a script's `scancel $SLURM_JOB_ID` cannot end other tasks.
_FIRST_IDS = range(100_000_000, 2_000_000_000)

# What follows from the option of the same name, whatever the allocation has asked for.
_COUNTS = ("cpus-per-task", "ntasks-per-node", "cpus-per-gpu", "gpus", "gpus-per-node", "gpus-per-task")
_SIZES = {"mem": "SLURM_MEM_PER_NODE", "mem-per-cpu": "SLURM_MEM_PER_CPU", "mem-per-gpu": "SLURM_MEM_PER_GPU"}

_START = """\
# walkaway sources this for each task, with the task's index as its argument.
walkaway_index=$1 walkaway_folder=${BASH_SOURCE%/*}
export WALKAWAY_SLURM_JOB_ID=$SLURM_JOB_ID WALKAWAY_STEP_GPUS=$SLURM_GPUS
unset "${!SLURM_ARRAY_@}" "${!SLURM_MEM_PER_@}" "${!SLURM_GPUS@}" SLURM_JOB_GPUS SLURM_RESTART_COUNT
"""
_LOGIN_ENVIRONMENT = f"""\
for walkaway_name in $(compgen -e); do
    case $walkaway_name in
        SLURM* | WALKAWAY_* | OMPI_MCA_hwloc_* | PRTE_MCA_hwloc_*) ;;
        HOME | USER | LOGNAME | SHELL | PWD | {" | ".join(GPU_VARIABLES)}) ;;
        *) unset "$walkaway_name" ;;
    esac
done
walkaway_cwd=$PWD
export PATH=/usr/local/bin:/usr/bin:/bin
{{ . /etc/profile; for walkaway_name in ~/.bash_profile ~/.bash_login ~/.profile; do
    if [ -r "$walkaway_name" ]; then . "$walkaway_name"; break; fi
done; }} >/dev/null 2>&1
cd "$walkaway_cwd" || exit
"""
_RUN = """\
export TMPDIR=$WALKAWAY_SCRATCH PATH=$walkaway_folder/bin:$PATH
# A function outlasts a new PATH, such as `#!/bin/bash -l` may set.
eval "srun() {{ $(printf %q "$walkaway_folder/bin/srun") \\"\\$@\\"; }}"
export -f srun
if [ -n "$SLURM_TMPDIR" ]; then SLURM_TMPDIR=$TMPDIR; fi
if [ "$WALKAWAY_ATTEMPT" -gt 1 ]; then export SLURM_RESTART_COUNT=$((WALKAWAY_ATTEMPT - 1)); fi
for walkaway_file in "$walkaway_out" "$walkaway_err"; do
    if [[ $walkaway_file == ?*/* && ! -d ${{walkaway_file%/*}} ]]; then
        mkdir -p -- "${{walkaway_file%/*}}"
    fi
    : {redirect}"$walkaway_file" || exit
done
trap : HUP INT TERM USR1 USR2  # The script gets these too, and may take its time over them.
WALKAWAY_BASH_ENV=$BASH_ENV BASH_ENV=$walkaway_folder/keep-path \\
    "$walkaway_folder"/{command} <"$walkaway_in" >>"$walkaway_out" 2>>"$walkaway_err"
walkaway_code=$?
if [ "$walkaway_code" != 0 ] && [ -f "$walkaway_err" ]; then
    # This lets `walkaway errors` group the failures by their last words.
    {{ printf 'The end of %s:\\n' "$walkaway_err"; tail -n 20 -- "$walkaway_err"; }} >&2
fi
exit "$walkaway_code"
"""
_SRUN = """\
#!/bin/bash
# The real srun needs the allocation's id, and would take the task's sizes for new requests.
trap - DEBUG
PATH=${PATH//"${0%/*}:"/}
unset -f srun
unset "${!SLURM_MEM_PER_@}" "${!SLURM_GPUS@}" SLURM_CPUS_PER_GPU SLURM_JOB_ID SLURM_JOBID
if [ -n "$WALKAWAY_SLURM_JOB_ID" ]; then
    export SLURM_JOB_ID=$WALKAWAY_SLURM_JOB_ID SLURM_JOBID=$WALKAWAY_SLURM_JOB_ID
    if [ -n "$WALKAWAY_STEP_GPUS" ]; then export SLURM_GPUS=$WALKAWAY_STEP_GPUS; fi
    # With a count of CPUs, Slurm would give the steps of all tasks the same few.
    if [[ -z $WALKAWAY_HOSTS && " $* " != *" --ex"[ac]* ]]; then set -- --whole "$@"; fi
fi
exec srun "$@"
"""
# Bash reads this after the login files and before the script. The function `srun` does not help `exec srun`
# or a program that calls srun, such as mpirun, so this puts our folder back whenever PATH loses it.
_KEEP_PATH = """\
{
    walkaway_bin=${BASH_SOURCE%/*}/bin BASH_ENV=${WALKAWAY_BASH_ENV-}
    unset WALKAWAY_BASH_ENV
    if [ -r "$BASH_ENV" ]; then . "$BASH_ENV"; elif [ -z "$BASH_ENV" ]; then unset BASH_ENV; fi
    trap '{ [[ ${PATH-} == "$walkaway_bin":* ]] || PATH=$walkaway_bin:${PATH-}; } 2>/dev/null' DEBUG
} 2>/dev/null
"""


def task_files(
    task: Task, name: str, script: bytes, arguments: list[str], default_memory: dict[str, str]
) -> dict[str, bytes]:
    """By their paths in one folder. Bash is to source `start`."""
    first_id = random.choice(_FIRST_IDS)
    exports_all, exported = _exported(task, os.environ)
    lines = [_START.rstrip()]
    if not exports_all:
        lines.append(_LOGIN_ENVIRONMENT.rstrip())
    if task.ranks_per_node > task.packed_ranks:  # The default thread counts must be for one rank.
        threads = task.count("cpus-per-task") or 1
        lines.append(
            "for walkaway_name in $WALKAWAY_DEFAULTS; do\n"
            f'    if [[ $walkaway_name == *_THREADS=* ]]; then export "${{walkaway_name%=*}}={threads}"; fi\n'
            "done"
        )
    fixed = exported | _fixed_variables(task, name, first_id, default_memory)
    lines += [f"export {variable}={shlex.quote(value)}" for variable, value in fixed.items()]
    lines += [
        f"export {variable}={word}" for variable, word in _variables_on_the_node(task, first_id).items()
    ]

    output = task.text("output") or ("slurm-%A_%a.out" if task.indexes else "slurm-%j.out")
    streams = {"in": task.text("input") or "none", "out": output, "err": task.text("error") or output}
    for stream, pattern in streams.items():
        lines.append(f"printf -v walkaway_{stream} -- {_printf_arguments(pattern, name, first_id)}")
    lines.append(_RUN.format(redirect=_redirect(task), command=shlex.join(["script", *arguments])))
    texts = {"start": "\n".join(lines), "bin/srun": _SRUN, "keep-path": _KEEP_PATH}
    return {"script": script} | {path: os.fsencode(text) for path, text in texts.items()}


def _exported(task: Task, environ: Mapping[str, str]) -> tuple[bool, dict[str, str]]:
    """Whether --export passes the whole environment on, and the variables that it names."""
    text = task.text("export") or "ALL"
    everything, named = False, {}
    for entry in re.findall(r"""(?:"[^"]*"|'[^']*'|[^,])+""", text):
        variable, equals, value = entry.partition("=")
        if entry.upper() in ("ALL", "NONE", "NIL"):
            everything = entry.upper() == "ALL"
        elif not re.fullmatch(r"[A-Za-z_]\w*", variable, re.ASCII):
            raise InputError(f"{task.directives['export'].label}: {variable!a:.80} cannot name a variable.")
        elif equals or variable in environ:
            named[variable] = value if equals else environ[variable]
    return everything, named


def _fixed_variables(task: Task, name: str, first_id: int, default_memory: dict[str, str]) -> dict[str, str]:
    values: dict[str, object] = {"SLURM_JOB_NAME": name, "SLURM_SUBMIT_HOST": socket.gethostname()}
    if indexes := task.indexes:
        values |= {
            "SLURM_ARRAY_JOB_ID": first_id,
            "SLURM_ARRAY_TASK_COUNT": indexes.size,
            "SLURM_ARRAY_TASK_MIN": indexes.first,
            "SLURM_ARRAY_TASK_MAX": indexes.last,
            "SLURM_ARRAY_TASK_STEP": indexes.step,
        }
    if "chdir" in task.directives:
        values["SLURM_SUBMIT_DIR"] = os.getcwd()
    for option in _COUNTS:
        if option in task.directives:
            values["SLURM_" + option.upper().replace("-", "_")] = task.text(option)
    if task.directives.keys() & {"ntasks", "ntasks-per-node"}:
        values["SLURM_NTASKS"] = values["SLURM_NPROCS"] = task.ranks
    if not task.directives.keys() & _SIZES.keys():
        values |= default_memory
    for option, variable in _SIZES.items():
        if size_bytes := task.size(option):
            values[variable] = math.ceil(size_bytes / MEBIBYTE)
    if task.gpus:
        values["SLURM_GPUS_ON_NODE"] = task.gpus
    if task.nodes == 1:
        values |= {"SLURM_JOB_NUM_NODES": 1, "SLURM_NNODES": 1, "SLURM_TASKS_PER_NODE": task.ranks}
    else:
        values["SLURM_TASKS_PER_NODE"] = f"{task.ranks_per_node}(x{task.nodes})"
    return {variable: str(value) for variable, value in values.items()}


def _variables_on_the_node(task: Task, first_id: int) -> dict[str, str]:
    """Their values are words for the shell to expand."""
    first_index = task.indexes.first if task.indexes else 0
    words = {
        "SLURM_JOB_ID": f"$((walkaway_index - {first_index} + {first_id}))",
        "SLURM_JOBID": "$SLURM_JOB_ID",
    }
    if task.indexes:
        words["SLURM_ARRAY_TASK_ID"] = "$walkaway_index"
    if "chdir" not in task.directives:
        words["SLURM_SUBMIT_DIR"] = "$PWD"  # So it follows `walkaway set --relocate`.
    if task.nodes == 1 and not task.takes_whole_node:
        words["SLURM_CPUS_ON_NODE"] = words["SLURM_JOB_CPUS_PER_NODE"] = (
            "$((WALKAWAY_CPUS * ${WALKAWAY_TASKS:-1}))"
        )
    if task.gpus:
        words["SLURM_JOB_GPUS"] = "${CUDA_VISIBLE_DEVICES:-${ROCR_VISIBLE_DEVICES:-$ZE_AFFINITY_MASK}}"
    return words


def _printf_arguments(pattern: str, name: str, first_id: int) -> str:
    """A format and its values, which give the file that Slurm makes of this filename pattern."""
    if pattern.lower() == "none":
        return "/dev/null"
    if "\\" in pattern:  # Slurm then drops the backslashes, and fills nothing in.
        return "%s " + shlex.quote(re.sub(r"\\(.?)", r"\1", pattern))
    numbers = {
        "A": str(first_id),
        "a": f'"${{SLURM_ARRAY_TASK_ID:-{NO_INDEX}}}"',
        "j": '"$SLURM_JOB_ID"',
        "J": '"$SLURM_JOB_ID"',
        "n": "0",
        "t": "0",
    }
    texts = {
        "N": '"${SLURMD_NODENAME:-${HOSTNAME%%.*}}"',
        "s": "batch",
        "u": shlex.quote(getpass.getuser()),
        "x": shlex.quote(name),
    }
    values = []

    def to_format(found: re.Match[str]) -> str:
        width, letter = found.groups()
        if letter in numbers:
            values.append(numbers[letter])
            return f"%0{min(int(width or 1), 10)}d"
        if letter in texts:
            values.append(texts[letter])
            return "%s"
        return "%%" if letter == "%" else "%" + found[0]

    form = re.sub(r"%([0-9]{0,9})(.?)", to_format, pattern)
    return " ".join([shlex.quote(form), *values])


def _redirect(task: Task) -> str:
    mode = task.text("open-mode") or "truncate"
    if mode.lower()[0] not in "at":
        raise InputError(f"{task.directives['open-mode'].label}: {mode!a:.80} is not append or truncate.")
    return ">>" if mode.lower().startswith("a") else ">"

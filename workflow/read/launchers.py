"""Warnings about directives and variables that only another launcher understands."""

import re
from collections.abc import Container

_DIRECTIVE = re.compile(
    r"\n[ \t]*(#(?:SBATCH|PBS|BSUB|MSUB|COBALT|OAR|PJM|SWARM|HQ|DISBATCH|FLUX|flux(?=:))\b|#\$(?= +-)"
    r"|# ?@(?= *\w+ *=))"
)
_VARIABLES = {
    "a Slurm job array": r"SLURM_ARRAY_\w+",
    "PBS": r"PBS_(?:O_\w+|ARRAY\w+|JOBID|JOBNAME|NODEFILE|NODENUM|VNODENUM|TASKNUM|NP|NUM_\w+)",
    "Grid Engine": r"SGE_(?:TASK_\w+|O_\w+)|NSLOTS|PE_HOSTFILE",
    "LSF": r"LSB_(?:JOB\w+|HOSTS|MCPU_HOSTS|DJOB_\w+)|LS_SUBCWD",
    "disBatch": r"DISBATCH_\w+",
    "TACC's launcher": r"LAUNCHER_(?:JID|TSK_ID|NPROCS|NJOBS|NHOSTS|PPN|HOST_ID)",
    "GNU parallel": r"PARALLEL_(?:SEQ|JOBSLOT|PID|TMP)",
    "HyperQueue": r"HQ_(?:TASK_ID|JOB_ID|ENTRY|CPUS|SUBMIT_DIR)",
    "Flux": r"FLUX_(?:JOB_\w+|TASK_\w+)",
    "Cobalt": r"COBALT_(?:JOBID|NODEFILE)",
    "OAR": r"OAR_(?:ARRAY_\w+|JOB_?ID|NODE_?FILE)",
}
_VARIABLE = rf"\$\{{?\(*(?:{'|'.join(_VARIABLES.values())})\b"
_STARTS_A_LAUNCHER = r"\b(?:sbatch|qsub|bsub|oarsub|parallel|disBatch|paramrun|hq|flux|fd)\s"
_PARALLEL_PLACE = r"(?<!\$)\{(?:[#%./]|//|/\.)\}"
# Matches where one of them starts.
UNSET_PATTERN = f"{_VARIABLE}|{_PARALLEL_PLACE}"


def directive_warnings(text: str, origin: str) -> list[str]:
    """One warning for each kind of directive, at its first line."""
    firsts: dict[str, int] = {}
    if "#" in text:
        for found in _DIRECTIVE.finditer("\n" + text):
            firsts.setdefault(found[1], found.start())
    warnings = []
    for directive, at in firsts.items():
        line = text.count("\n", 0, at) + 1
        advice = "Give what they ask for as options of `walkaway submit`."
        if directive == "#SBATCH":
            advice += " To run the file as a batch script, use `walkaway sbatch`."
        if directive == "#DISBATCH":
            advice = "Write a prefix or suffix into each line. For barriers and repeats, use a workflow file."
        warnings.append(
            f"{origin}, line {line}: {directive} lines are ignored, and every other line is a job of its "
            f"own. {advice}"
        )
    return warnings


def unset_variable(command: str, defined: Container[str] = ()) -> str:
    """A sentence about the first thing in `command` that only another launcher fills in, or else ""."""
    if "$" not in command and "{" not in command:
        return ""
    if not re.search(UNSET_PATTERN, command) or re.search(_STARTS_A_LAUNCHER, command):
        return ""
    for found in re.finditer(_VARIABLE, command):
        name = found[0].lstrip("${(")
        if name not in defined and f"{name}=" not in command:
            launcher = next(who for who, names in _VARIABLES.items() if re.fullmatch(names, name))
            return (
                f"${name} is set by {launcher}, and walkaway does not set it. Write its value into the "
                'command, or number the jobs with a sweep such as { i = "1..100" }.'
            )
    if place := re.search(_PARALLEL_PLACE, command):
        return f"GNU parallel fills in {place[0]}, but walkaway leaves it as it is written. Use a sweep."
    return ""

"""The environment that a job sees."""

import os
from collections.abc import Iterable
from functools import cached_property

from msgspec import Struct

from walkaway.common.job_variables import DEFAULTS_VARIABLE, user_environment
from walkaway.eventstore.format.layout import Layout
from walkaway.machine.gpus import GpuVariables
from walkaway.runner.execute.commands import Interpreter
from walkaway.workflow.model.jobs import Context, Needs
from walkaway.workflow.model.settings import Settings

THREAD_VARIABLES = (
    b"OMP_NUM_THREADS", b"MKL_NUM_THREADS", b"OPENBLAS_NUM_THREADS", b"BLIS_NUM_THREADS",
    b"NUMEXPR_NUM_THREADS", b"NUMBA_NUM_THREADS", b"JULIA_NUM_THREADS", b"RAYON_NUM_THREADS",
)  # fmt: skip


class GroupSetup(Struct, frozen=True, dict=True):
    """What a group's preamble left behind, and the group's `wrap`."""

    env: dict[bytes, bytes]
    prelude: str = ""  # Shell commands that restore its limits and umask.
    wrap: str = ""

    @cached_property
    def gpus(self) -> GpuVariables:
        return GpuVariables(os.environ, decode_env(self.env))


class Profile(Struct, frozen=True):
    """All that jobs of one group, context and size have in common."""

    cwd: str
    env: dict[bytes, bytes]
    interpreter: Interpreter


def encode_env(pairs: Iterable[tuple[str, str]]) -> dict[bytes, bytes]:
    return {os.fsencode(name): os.fsencode(value) for name, value in pairs}


def decode_env(env: dict[bytes, bytes]) -> dict[str, str]:
    return {os.fsdecode(name): os.fsdecode(value) for name, value in env.items()}


def workflow_env(layout: Layout, settings: Settings) -> dict[bytes, bytes]:
    """What every job and hook starts from."""
    env = encode_env(user_environment(os.environ).items())
    env[b"JADE_RUNTIME_OUTPUT"] = os.fsencode(layout.root)
    env.update(encode_env(settings.env))
    env[b"WALKAWAY_OUTPUT"] = os.fsencode(layout.root)
    return env


def build_profile(setup: GroupSetup, context: Context, needs: Needs, workflow_cwd: str) -> Profile:
    cwd = os.path.join(workflow_cwd, context.cwd) if context.cwd else workflow_cwd
    if context.unconfined:
        env = setup.env | encode_env(context.env)
    else:
        env = setup.env | encode_env(setup.gpus.showing(()).items()) | encode_env(context.env)
        # The other libraries fall back on OpenMP's variable, so a default must not overrule the user's value.
        asked = env.get(b"OMP_NUM_THREADS", b"")
        threads = asked if asked.isdigit() else b"%d" % needs.cpus_per_task
        defaults = dict.fromkeys(THREAD_VARIABLES, threads)
        defaults[b"PYTHONUNBUFFERED"] = b"1"  # Python would hold back what it prints to a log file.
        defaults |= _mpirun_defaults(needs)
        unset = {name: value for name, value in defaults.items() if name not in env}
        env.update(unset)
        env[DEFAULTS_VARIABLE.encode()] = b" ".join(b"%s=%s" % pair for pair in unset.items())
    env[b"WALKAWAY_CPUS"] = b"%d" % needs.cpus_per_task
    env[b"WALKAWAY_TASKS"] = b"%d" % needs.tasks
    env[b"PWD"] = os.fsencode(logical_folder(cwd, os.fsdecode(env.get(b"PWD", b""))))
    return Profile(cwd, env, Interpreter(env, context.shell, setup.prelude, setup.wrap))


def _mpirun_defaults(needs: Needs) -> dict[bytes, bytes]:
    """Each setting has one name in Open MPI 4, and another in Open MPI 5."""
    defaults = {}
    if needs.tasks > 1 or needs.pin:
        # Every mpirun on a node would bind its ranks to the same first cores, whatever its own affinity.
        defaults[b"OMPI_MCA_hwloc_base_binding_policy"] = b"none"
        defaults[b"PRTE_MCA_hwloc_default_binding_policy"] = b"none"
    if needs.tasks > 1:
        # Outside Slurm it would start a rank for each core of the machine.
        defaults[b"OMPI_MCA_orte_set_default_slots"] = b"%d" % needs.tasks
        defaults[b"PRTE_MCA_prte_set_default_slots"] = b"%d" % needs.tasks
    return defaults


def logical_folder(folder: str, pwd: str) -> str:
    """Spell a folder through the symbolic links in the user's $PWD, if they still lead there."""
    folder = os.path.realpath(folder) if ".." in folder else os.path.normpath(folder)
    if os.path.isabs(pwd) and pwd == os.path.normpath(pwd):
        physical = os.path.realpath(pwd)
        if folder == physical or folder.startswith(f"{physical}/"):
            return pwd + folder.removeprefix(physical)
    return folder


def host_variables(layout: Layout, hosts: tuple[str, ...], host_file: str) -> dict[bytes, bytes]:
    return encode_env(
        (
            ("WALKAWAY_HOSTS", ",".join(hosts)),
            ("WALKAWAY_HOST_FILE", host_file),
            ("JADE_COMPUTE_NODE_NAMES", " ".join(hosts)),
            ("JADE_OUTPUT_DIR", layout.root),
        )
    )

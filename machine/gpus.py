"""The GPUs that this process may use, and the variables that narrow them for a job."""

import re
from collections.abc import Mapping, Sequence

from walkaway.common.job_variables import GPU_VARIABLES
from walkaway.common.small_files import names_in_folder, read_small

CUDA, ROCR, HIP, OPENCL, INTEL = GPU_VARIABLES
# On AMD's GPUs, these count among the devices that ROCR_VISIBLE_DEVICES has let through.
_ABOVE_ROCR = (HIP, CUDA, OPENCL)


def gpu_ids(environ: Mapping[str, str]) -> tuple[str, ...]:
    """Opaque ids: indexes, UUIDs, MIG names or Intel's tiles."""
    lists = _id_lists(environ)
    if _is_layered(lists):
        chosen = next((lists[name] for name in _ABOVE_ROCR if name in lists), ())
        by_position = {str(position): gpu for position, gpu in enumerate(lists[ROCR])}
        if 0 < len(chosen) < len(by_position) and by_position.keys() >= set(chosen):
            return tuple(by_position[position] for position in chosen)
        return lists[ROCR]
    if lists:
        return next(iter(lists.values()))
    if "SLURM_JOB_ID" in environ or any(name in environ for name in GPU_VARIABLES):
        return ()
    return tuple(str(index) for index in range(len(machine_gpus())))


class GpuVariables:
    """Narrows the variables that list the runner's GPUs, and adds no other.

    `environ` is what the preamble has made of the runner's environment, so it may drop or rename one.
    """

    def __init__(self, runner_environ: Mapping[str, str], environ: Mapping[str, str]) -> None:
        self._ids = gpu_ids(runner_environ)
        names = list(_id_lists(environ) or _id_lists(runner_environ))
        if not self._ids:  # A node that we share may still have GPUs, which belong to other people.
            names = [CUDA, ROCR, HIP, OPENCL]
        elif not names:
            names = [ROCR if _has_amd_gpus() else CUDA]
        self._names = names
        self._is_layered = bool(self._ids) and _is_layered(dict.fromkeys(names, ()))

    def showing(self, positions: Sequence[int]) -> dict[str, str]:
        """The variables of a job that has the GPUs at these positions among the runner's."""
        if not positions:
            # Intel's driver takes an empty mask for no mask at all.
            return {name: "-1" if name == INTEL else "" for name in self._names}
        values = dict.fromkeys(self._names, ",".join(self._ids[position] for position in positions))
        if self._is_layered:
            among_them = ",".join(map(str, range(len(positions))))
            values |= {name: among_them for name in _ABOVE_ROCR if name in values}
        return values


def machine_gpus(root: str = "") -> list[str]:
    """The model of each GPU that the drivers of NVIDIA and AMD show."""
    nvidia = f"{root}/proc/driver/nvidia/gpus"
    models = []
    for name in names_in_folder(nvidia):
        found = re.search(rb"^Model:\s*(.+)", read_small(f"{nvidia}/{name}/information"), re.MULTILINE)
        models.append(found[1].decode(errors="replace").strip() if found else "NVIDIA")
    amd = f"{root}/sys/class/kfd/kfd/topology/nodes"
    return models or [
        "AMD " + read_small(f"{amd}/{name}/name").decode(errors="replace").strip()
        for name in names_in_folder(amd)
        if read_small(f"{amd}/{name}/gpu_id").strip() not in (b"", b"0")  # CPUs are listed too, with id 0.
    ]


def _id_lists(environ: Mapping[str, str]) -> dict[str, tuple[str, ...]]:
    """Only the variables that name some GPU."""
    lists = {}
    for name in GPU_VARIABLES:
        ids = []
        for word in map(str.strip, environ.get(name, "").split(",")):
            if word in ("", "NoDevFiles") or word.startswith("-"):
                break  # The drivers, too, stop at the first id that is not one.
            ids.append(word)
        if ids:
            lists[name] = tuple(dict.fromkeys(ids))
    return lists


def _is_layered(lists: Mapping[str, tuple[str, ...]]) -> bool:
    """By default Slurm sets the variables of every make, and then only the driver tells which one counts."""
    return ROCR in lists and (CUDA not in lists or _has_amd_gpus())


def _has_amd_gpus() -> bool:
    return any(model.startswith("AMD") for model in machine_gpus())

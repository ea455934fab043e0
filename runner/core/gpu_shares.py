"""Which of the node's GPUs each job gets. Pure bookkeeping."""

from walkaway.workflow.model.jobs import Needs
from walkaway.workflow.model.resources import PARTS_PER_GPU, parts_of


class GpuShares:
    """A GPU is known by its position among those of the runner."""

    def __init__(self, count: int) -> None:
        self._used_parts = [0] * count

    def choose(self, needs: Needs, reserved: int = 0) -> tuple[int, ...] | None:
        """GPUs that have room for the job, or None.

        The fullest come first, which keeps whole GPUs free. The `reserved` emptiest are left to drain for a
        job that is further ahead in line, since room that is spread over several GPUs is of no use to it.
        """
        used, parts = self._used_parts, parts_of(needs.gpu_share)
        fullest_first = sorted(range(len(used)), key=lambda gpu: -used[gpu])
        offered = fullest_first[: max(len(used) - reserved, 0)]
        with_room = [gpu for gpu in offered if used[gpu] + parts <= PARTS_PER_GPU]
        return tuple(with_room[: needs.gpus]) if len(with_room) >= needs.gpus else None

    def occupy(self, gpus: tuple[int, ...], needs: Needs, count: int) -> None:
        for gpu in gpus:
            self._used_parts[gpu] += count * parts_of(needs.gpu_share)

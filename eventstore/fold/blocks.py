"""Blocks of consecutive job ids. The query cache has two files for each, and a revision says which hold."""

from walkaway.common.ranges import Ranges
from walkaway.eventstore.fold.state import HELD, State
from walkaway.workflow.model.jobs import CHUNK_JOBS_MAX

BLOCK_JOBS = 65_536


def jobs_of_block(block: int) -> tuple[int, int]:
    return block * BLOCK_JOBS, (block + 1) * BLOCK_JOBS


def count_change(state: State, jobs: Ranges) -> None:
    """Call it for every event that changes a job's rows, other than a start or an end."""
    for start, stop in jobs:
        for block in range(start // BLOCK_JOBS, (stop - 1) // BLOCK_JOBS + 1):
            state.revisions[block] = state.revisions.get(block, 0) + 1


def materialized_blocks(state: State) -> list[int]:
    """Those that may have a materialized job."""
    blocks: set[int] = set()
    for first in state.chunks.values():
        last = min(first + CHUNK_JOBS_MAX, len(state.job_states)) - 1
        blocks.update(range(first // BLOCK_JOBS, last // BLOCK_JOBS + 1))
    return sorted(blocks)


def idle_revisions(state: State) -> dict[int, int]:
    """The revision of each block of which no job is held. Its rows are then the same for every reader."""
    return {
        block: state.revisions.get(block, 0)
        for block in materialized_blocks(state)
        if all(state.job_states.find(code, *jobs_of_block(block)) < 0 for code in HELD)
    }

"""What a set of jobs asks for."""

from walkaway.common.ranges import Ranges
from walkaway.reports.workflow_view import WorkflowView
from walkaway.workflow.model.jobs import Needs


def needs_of(view: WorkflowView, jobs: Ranges) -> dict[Needs, str]:
    """The distinct needs of some jobs, each with one job's name. Unmaterialized jobs are only sampled."""
    definitions, state = view.definitions, view.state
    found: dict[Needs, int] = {}
    sampled = 0
    for ref, start, stop in definitions.pieces(jobs):
        sampled += ref.name not in state.chunks
        if ref.name in state.chunks or sampled <= 4:
            alike = len(definitions.metadata(ref).needs) == 1 and not state.resized
            for job in (start,) if alike else range(start, stop):
                found.setdefault(definitions.needs(job), job)
    return {needs: definitions.catalog.name_of(job) for needs, job in found.items()}

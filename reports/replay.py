"""The state for `replay`, which works out the jobs' states from the events and not from the snapshot."""

from walkaway.common import progress
from walkaway.eventstore.fold.state import BLOCKED, DROPPED, REMOVED, STATE_NAMES
from walkaway.eventstore.history.reader import History
from walkaway.eventstore.packs.packs import read_pack_file
from walkaway.reports.workflow_view import WorkflowView, read

PYTHON_LINES_MAX = 200_000  # Python folds that many lines in less than a second.


def replayed(output: str) -> History:
    """DuckDB counts the jobs of a long history from its events. Python folds it only if they differ."""
    view = read(output)
    if not view.packs or (view.state.lines > PYTHON_LINES_MAX and _events_give_same_counts(view)):
        return view.history
    # A rule that never stops makes History fold from the first event, and not from a snapshot.
    history = History(view.store, stop=lambda state, commit: False)
    history.include_tails()
    return history


def _events_give_same_counts(view: WorkflowView) -> bool:
    for file in progress.track("Reading the events", view.packs):
        read_pack_file(view.store, file)  # DuckDB would check no checksum.
    counts = view.state.counts
    expected = {
        STATE_NAMES[code]: counts[code] for code in (*range(BLOCKED, DROPPED), REMOVED) if counts[code]
    }
    return (
        dict(view.tables.execute("select state, count(*) from _states group by state").fetchall()) == expected
    )

"""A workflow as a pandas DataFrame: a row for each job, with its last attempt."""

from collections.abc import Callable, Collection
from typing import TYPE_CHECKING, Any

import msgspec

from walkaway.common.errors import InputError
from walkaway.common.ranges import ids_in
from walkaway.eventstore.fold.state import SUCCEEDED
from walkaway.reports.origin import jobs_in_order
from walkaway.reports.results import COLUMNS, result_tuples
from walkaway.reports.workflow_view import WorkflowView

if TYPE_CHECKING:
    import pandas

FIRST_COLUMNS = ("name", "state")
LAST_COLUMNS = (
    "attempts", "outcome", "exit_code", "started", "ended", "seconds", "cpu_seconds", "max_rss_bytes", "host",
    "command",
)  # fmt: skip
_WHOLE_NUMBERS = ("exit_code", "max_rss_bytes")
_NOTES = """
select (data->>'job')::bigint, (data->>'attempt')::integer, coalesce(data->'data', '{}')::varchar
from _log where type = 'Noted' order by line
"""


def to_frame(view: WorkflowView, value_of: Callable[[int], Any] | None) -> "pandas.DataFrame":
    """`value_of` gives the value of a call that has succeeded. Without it there is no such column."""
    try:
        import pandas
    except ImportError:
        raise InputError("to_pandas needs pandas. Install it: pip install 'walkaway[pandas]'.") from None
    state = view.state
    cells: dict[str, list[Any]] = {name: [] for name in (*FIRST_COLUMNS, *LAST_COLUMNS, "id", "params")}
    places = [(COLUMNS.index(name), column) for name, column in cells.items()]
    for row in result_tuples(view):
        for place, column in places:
            column.append(row[place])
    jobs = cells["id"]
    emitted: dict[int, dict[str, Any]] = {}
    for job, attempt, data in view.tables.execute(_NOTES).fetchall():
        if attempt == state.starts(job):
            emitted.setdefault(job, {}).update(msgspec.json.decode(data))

    columns: dict[str, Any] = {name: cells[name] for name in FIRST_COLUMNS}
    taken = {*FIRST_COLUMNS, *LAST_COLUMNS, *(["value"] if value_of else [])}
    for name, column in _by_key(cells["params"]).items():
        columns[_free_name(name, "param", taken.union(columns))] = _as_numbers(column)
    if value_of is not None:
        values = [value_of(job) if state.job_states[job] == SUCCEEDED else None for job in jobs]
        columns["value"] = pandas.Series(values, dtype=object).infer_objects()
    for name, column in _by_key([emitted.get(job, {}) for job in jobs]).items():
        columns[_free_name(name, "emitted", taken.union(columns))] = column
    for name in LAST_COLUMNS:
        columns[name] = pandas.array(cells[name], dtype="Int64") if name in _WHOLE_NUMBERS else cells[name]
    frame = pandas.DataFrame(columns)
    if not state.redefinitions:
        return frame
    rows = {job: row for row, job in enumerate(jobs)}
    return frame.iloc[[rows[job] for job in ids_in(jobs_in_order(view)) if job in rows]].reset_index(
        drop=True
    )


def _by_key(rows: list[dict[str, Any]]) -> dict[str, list[Any]]:
    keys = dict.fromkeys(key for row in rows for key in row)
    return {key: [row.get(key) for row in rows] for key in keys}


def _free_name(name: str, prefix: str, taken: Collection[str]) -> str:
    while name in taken:
        name = f"{prefix}_{name}"
    return name


def _as_numbers(column: list[str | None]) -> list[Any]:
    """Parameters are stored as text. A column stays text if any cell, such as 007, is no plain number."""
    decode = msgspec.json.Decoder(int | float | bool).decode
    words = {"True": "true", "False": "false"}
    try:
        return [None if cell is None else decode(words.get(cell, cell)) for cell in column]
    except msgspec.MsgspecError:
        return column

"""Runs fold.sql over an output folder. It uses nothing of the Python fold, so it works where that refuses."""

import os
from pathlib import Path
from typing import Any

import duckdb

from walkaway.common.errors import DamageError
from walkaway.eventstore.packs.duck import connect, plain_path

FOLD_SCRIPT = Path(__file__).with_name("fold.sql")
TRIES_MAX = 5
_PACKED_MEANWHILE = "was packed after this script began"


def fold_folder(output: str) -> duckdb.DuckDBPyConnection:
    """A connection that has the script's views, `job_states` and `workflow`."""
    folder, tries = os.path.abspath(output), 0
    while True:
        connection = connect(spill=True)
        connection.execute("set variable output = ?", [plain_path(folder)])
        try:
            return connection.execute(FOLD_SCRIPT.read_text())
        except duckdb.Error as error:
            connection.close()
            tries += 1
            if _PACKED_MEANWHILE not in str(error) or tries == TRIES_MAX:
                raise _unreadable(folder, error) from None


def summarize_folder(output: str) -> dict[str, Any]:
    """The one row of the `workflow` view."""
    with fold_folder(output) as connection:
        try:
            relation = connection.sql("from workflow")
            summary = dict(zip(relation.columns, relation.fetchall()[0], strict=True))
        except duckdb.Error as error:
            raise _unreadable(os.path.abspath(output), error) from None
    if not summary["jobs"]["removed"]:
        del summary["jobs"]["removed"]  # As in State.job_counts.
    return summary


def _unreadable(folder: str, error: duckdb.Error) -> DamageError:
    message = str(error).partition("\n")[0].removeprefix("Invalid Input Error: ")
    return DamageError(message.replace(plain_path(folder), folder))

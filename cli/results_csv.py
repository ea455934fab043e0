"""`results` as CSV, with DuckDB writing the lines of the jobs that are in the query cache.

Python takes ten times as long over each line. The bytes are the same, so the SQL here repeats the rules of
`result_tuples` and of `print_tuples`.
"""

import json
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import groupby
from typing import Any, NamedTuple

import duckdb

from walkaway.cli.output import NEGATIVE_NUMBER, write_csv
from walkaway.common import progress
from walkaway.common.ranges import Ranges, intersect_ranges, merge_ranges
from walkaway.eventstore.fold import blocks
from walkaway.eventstore.fold.state import DROPPED, OMITTED, UNMATERIALIZED
from walkaway.eventstore.log.job_output import pack_path
from walkaway.eventstore.packs.duck import sql_text
from walkaway.eventstore.sql.views import query_errors
from walkaway.reports.results import runner_places
from walkaway.reports.workflow_view import WorkflowView

BLOCKS_AT_ONCE = 2
LINES_AT_ONCE = 2048

RowMaker = Callable[[WorkflowView, Ranges], Iterable[Sequence[Any]]]

# Most text needs no care, which `_cell` sees in one search. DuckDB writes \u001F where msgspec has \u001f.
_MACROS = r"""
create macro _quoted(text) as
    if(regexp_matches(text, '[,"\r\n]'), '"' || replace(text, '"', '""') || '"', text);
create macro _cell(text) as if(regexp_matches(text, '^[ =+\-@\t]|[,"\r\n]'),
    _quoted(if(regexp_matches(text, '^ *[=+\-@\t\r\n]'), '''' || text, text)), text);
create macro _lower_escapes(text) as array_to_string([
    if(starts_with(piece, '\u'), lower(piece), piece)
    for piece in regexp_extract_all(text, '\\u....|\\.|[^\\]+')
], '');
create macro _json_cell(text) as if(text = '{}', text,
    '"' || replace(if(contains(text, '\u'), _lower_escapes(text), text), '"', '""') || '"');
create macro _as_python_rounds(seconds) as
    make_timestamp(floor(seconds)::bigint * 1000000 + ((seconds - floor(seconds)) * 1e6)::bigint);
create macro _time_cell(time) as if(epoch_us(time) % 1000000 = 0,
    strftime(time, '%Y-%m-%dT%H:%M:%S+00:00'), strftime(time, '%Y-%m-%dT%H:%M:%S.%f+00:00'));
"""
_PLACES = """
create table _places as
select place[1] as runner, place[2] as logs, place[3] as pack,
    concat(_cell(place[1]), ',', _cell(place[4]), ',', place[5], ',', _cell(place[6]), ',',
        _cell(place[7]), ',', _cell(place[8])) as cells
from (select unnest(?::json::varchar[][]) as place)
"""
_LOG = """if(a.std{0}_bytes = 0, null,
    _cell(coalesce(p.pack, p.logs || concat('/', a.log_folder, '/', j.id, '.', a.attempt, '.{0}'))))"""
_CELLS_AFTER_COMMAND = (
    "_json_cell(j.params::varchar)", "j.id", "a.attempt", "a.outcome", "a.exit_code", "a.cause",
    "_time_cell(a.started)", "_time_cell(a.ended)", "a.seconds", "a.cpu_seconds", "a.max_rss_bytes",
    _LOG.format("out"), _LOG.format("err"), "a.stdout_bytes", "a.stderr_bytes", "a.log_folder",
    "coalesce(p.cells, ',,,,,')",
)  # fmt: skip


class _Part(NamedTuple):
    jobs: Ranges
    files: tuple[str, str] | None  # Of `jobs` and `attempts`. None: these rows are Python's to make.


def write_results(
    view: WorkflowView, jobs: Ranges, all_attempts: bool, parameters: list[str], make_rows: RowMaker
) -> None:
    """All lines but the header. `make_rows` gives the rows of the jobs that the cache lacks."""
    parts = list(_parts(view, jobs))
    if any(part.files for part in parts):
        _prepare(view)
    line = _line(all_attempts, parameters)

    def begin(part: _Part) -> duckdb.DuckDBPyConnection | None:
        if part.files is None:
            return None
        try:
            return view.tables.connection.cursor().execute(_select(view, part, line, all_attempts))
        except duckdb.IOException:  # A running workflow has replaced the file.
            return None

    with ThreadPoolExecutor(BLOCKS_AT_ONCE) as pool, query_errors():
        ahead: deque[Future[duckdb.DuckDBPyConnection | None]] = deque()
        for index, part in enumerate(parts):
            ahead += (
                pool.submit(begin, each) for each in parts[index + len(ahead) : index + BLOCKS_AT_ONCE + 1]
            )
            if cursor := ahead.popleft().result():
                with cursor:
                    while lines := cursor.fetchmany(LINES_AT_ONCE):
                        sys.stdout.write("".join([text for (text,) in lines]))
            else:
                write_csv(make_rows(WorkflowView(view.history) if part.files else view, part.jobs))
            progress.report("Listing jobs", part.jobs[-1][1], len(view.state.job_states))


def _parts(view: WorkflowView, jobs: Ranges) -> Iterator[_Part]:
    """One for each block that the cache has, and one for each run of the others."""
    cache, state = view.tables.cache, view.state
    job_files, attempt_files = cache.usable("jobs"), cache.usable("attempts")

    def part_of(block: int) -> _Part:
        own = intersect_ranges(jobs, (blocks.jobs_of_block(block),))
        is_cached = block in job_files and block in attempt_files
        if is_cached and not state.select(UNMATERIALIZED, DROPPED, OMITTED, within=own):
            return _Part(own, (job_files[block], attempt_files[block]))
        return _Part(own, None)

    every = map(part_of, range(jobs[0][0] // blocks.BLOCK_JOBS, (jobs[-1][1] - 1) // blocks.BLOCK_JOBS + 1))
    for files, alike in groupby((part for part in every if part.jobs), lambda part: part.files):
        yield _Part(merge_ranges(span for part in alike for span in part.jobs), files)


def _prepare(view: WorkflowView) -> None:
    layout, packed = view.layout, view.state.settings.pack_output
    places = [
        (runner, layout.runner_logs(runner), pack_path(layout, runner) if packed else None, *place[1:])
        for runner, place in runner_places(view).items()
    ]
    with query_errors():
        view.tables.connection.execute(_MACROS).execute(_PLACES, [json.dumps(places)])


def _line(all_attempts: bool, parameters: list[str]) -> str:
    cells = (
        "_cell(j.name)", *map(_parameter_cell, parameters), "j.state", "_cell(j.reason)", "j.attempts",
        "_cell(j.group_name)", f"_cell({'a' if all_attempts else 'j'}.command)", *_CELLS_AFTER_COMMAND,
    )  # fmt: skip
    return "concat(" + ", ',', ".join(cells) + ", chr(10))"


def _parameter_cell(name: str) -> str:
    pointer = "/" + name.replace("~", "~0").replace("/", "~1")
    value = f"json_extract_string(j.params, {sql_text(pointer)})"
    return f"if(regexp_full_match({value}, {sql_text(NEGATIVE_NUMBER.pattern)}), {value}, _cell({value}))"


def _select(view: WorkflowView, part: _Part, line: str, all_attempts: bool) -> str:
    """The sort makes DuckDB read the files to their end before it gives the first line."""
    jobs, attempts = (view.tables.cache_files([name]) for name in part.files or ())
    first, wanted = part.jobs[0][0], f"j.id >= {part.jobs[0][0]} and j.id < {part.jobs[-1][1]}"
    if len(part.jobs) > 1:
        bits = bytearray(b"0" * (part.jobs[-1][1] - first))
        for start, stop in part.jobs:
            bits[start - first : stop - first] = b"1" * (stop - start)
        bit = f"get_bit('{bits.decode()}'::bit, (id - {first})::integer)"
        jobs = f"(from {jobs} j where if({wanted}, {bit}, 0) = 1)"
    times = "_as_python_rounds(started) as started, _as_python_rounds(ended) as ended"
    attempts = f"(select * replace ({times}) from {attempts})"
    if all_attempts:
        join = f"join {attempts} a on a.job_id = j.id and a.attempt is not null"
    else:
        join = f"left join {attempts} a on a.job_id = j.id and a.attempt = j.attempts"
    return (
        f"select {line} from {jobs} j {join} left join _places p on p.runner = a.runner "
        f"where {wanted} order by j.id, a.attempt"
    )

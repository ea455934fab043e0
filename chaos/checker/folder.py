"""Checks a real output folder, packs included."""

import json
import os
import zlib
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path

from chaos.checker.books import Books
from chaos.checker.commits import CONTROL, Violation, is_tombstone, parse_commit
from chaos.checker.evidence import check_runs
from chaos.checker.ledger import Ledger
from chaos.checker.runs import Run

_Files = dict[tuple[str, int], bytes]


def check_folder(
    output: str | os.PathLike[str], runs: Sequence[Run], *, must_finish: bool = True
) -> list[Violation]:
    """Call it when no process is writing. Without `must_finish`, a paused or stalled workflow passes too."""
    root = Path(output)
    ledger = Ledger(lambda name: (root / "jobs" / name).read_bytes())
    books = ledger.books
    files = _read_files(root / "events")
    packed = _read_packs(root / "events" / "packs", files, ledger)
    for (stream, number), data in packed.items():
        if (stream, number) not in files:
            books.flag("P5", f"the name of {stream} commit {number} is free again")
        elif not is_tombstone(files[stream, number]) and files[stream, number] != data:
            books.flag("P5", f"{stream} commit {number} differs from its copy in the pack")
    broken = set()
    for (stream, number), data in sorted((files | packed).items(), key=lambda e: (e[0][0] == CONTROL, e[0])):
        if stream in broken:
            continue
        try:
            if is_tombstone(data):
                raise ValueError("it is a tombstone, and no pack has it")
            commit = parse_commit(stream, number, data)
        except ValueError as error:
            books.flag("P5", f"{stream} commit {number} is damaged: {error}")
            broken.add(stream)
            continue
        ledger.add(commit)
        if len(ledger.streams[stream]) != number:
            broken.add(stream)
    if list(packed) != ledger.order[: len(packed)]:
        books.flag("P5", "the packs hold commits in another order than the cuts give")
    if must_finish:
        ledger.check_finish()
    check_runs(books, runs)
    _check_values(root / "values", books)
    return books.violations


def _check_values(folder: Path, books: Books) -> None:
    files = {path.name: path.read_bytes() for path in folder.glob("*/*")}
    for job in books.jobs.values():
        for each in job.assignments:
            if each.value is not None:
                offset, size, checksum = each.value
                data = files.get(each.runner.id, b"")[offset : offset + size]
                if len(data) != size or zlib.crc32(data) != checksum:
                    books.flag("P3", f"the value of attempt {each.attempt} of call {job.name} is lost")


def _read_files(events: Path) -> _Files:
    paths = [*events.glob("control/*/*.jsonl"), *events.glob("runners/*/*/*/*.jsonl")]
    return {(path.parent.parent.name, int(path.stem)): path.read_bytes() for path in paths}


def _read_packs(folder: Path, files: _Files, ledger: Ledger) -> _Files:
    """The commits of the packs that the newest Packed names, in their order."""
    control = (files[key] for key in sorted(files, reverse=True) if key[0] == CONTROL)
    lines = (line for data in control for line in data.splitlines() if line.startswith(b'{"type":"Packed"'))
    newest = next(lines, None)
    if newest is None:
        return {}
    import duckdb

    packed: _Files = {}
    next_line = 0
    with duckdb.connect(config={"threads": 1}) as database:
        for pack in json.loads(newest)["packs"]:
            path = folder / pack["name"]
            if not path.exists() or zlib.crc32(path.read_bytes()) != pack["checksum"]:
                ledger.books.flag("P5", f"pack {pack['name']} is missing or damaged")
                break
            query = "select line, stream, seq, data::varchar from read_parquet(?) order by line"
            rows = database.execute(query, [str(path)]).fetchall()
            if [row[0] for row in rows] != list(range(next_line, next_line + len(rows))):
                ledger.books.flag("P5", f"pack {pack['name']} skips or repeats lines of history")
            next_line += len(rows)
            for key, commit in groupby(rows, key=lambda row: (row[1], row[2])):
                packed[key] = "".join(f"{row[3]}\n" for row in commit).encode()
    return packed

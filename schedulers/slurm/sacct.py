"""Reads what `sacct -P` prints. It judges nothing: walkaway.reports.cost.energy does."""

import contextlib
import os
import re
import time
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

from msgspec import Struct

from walkaway.common.errors import InputError
from walkaway.schedulers.slurm.commands import cluster_options, query_environment

FIELDS = "JobID,AllocNodes,AllocCPUS,ElapsedRaw,Start,End,State,ConsumedEnergyRaw"
IDS_PER_CALL_MAX = 500

_ID_COLUMNS = ("jobid", "jobidraw")
_FREE_TEXT_COLUMNS = ("jobname", "submitline", "comment", "constraints", "workdir")
_JOB_ID = re.compile(r"(\d+(?:_\d+|_\[[^\]]*\]?|\+\d+)?)(?:\.(\S+))?", re.ASCII)
# Only a figure with a unit has a fraction: a bare 4.576 is a spreadsheet's 4576.
_QUANTITY = re.compile(r"(\d{1,30}(?:\.\d+(?=[KMGTPE]))?)(?:\.00?)?([KMGTPE]?)", re.ASCII)
_ELAPSED = re.compile(r"(?:(?:(\d{1,9})-)?(\d{1,9}):)?(\d\d?):(\d\d)(?:\.\d+)?", re.ASCII)
_TIME_FORMATS = ("%d-%b-%Y_%H:%M", "%d-%b-%Y_%H:%M:%S")


class Record(Struct, frozen=True):
    """One line: a job, or one of its steps. None means that the listing does not say."""

    slurm_id: str
    step: str | None
    state: str | None
    nodes: int | None
    cpus: int | None
    elapsed_s: float | None
    start_s: float | None  # Comparable within one listing only, since it names no time zone.
    end_s: float | None
    energy_text: str
    energy_joules: int | None  # Unchecked. None if the text is empty or no number.


def parse_records(text: str, origin: str, fields: str | Sequence[str] | None = None) -> list[Record]:
    """The lines of a listing. `fields` names the columns, as for `sacct -o`, where no header does."""
    lines = re.split(r"\r\n|\r|\n", text.lstrip("\ufeff"))
    columns = _given_columns(fields) if fields else None
    delimiter, closed, records = "|", False, []
    for number, line in enumerate(lines, 1):
        line = line.strip(" ")
        if not line.strip(delimiter + " \t") or line.startswith(("#", "```", "sacct: ")):
            continue
        if header := _header(line):
            columns, delimiter = header
            closed = line.endswith(delimiter)
        elif columns is not None:
            place = f"{origin}, line {number}"
            if closed and number == len(lines) and line.count(delimiter) < len(columns):
                raise InputError(f"{place}: the listing stops in the middle of this line. Save it again.")
            records.append(_record(_cells(line, delimiter, columns, place), place))
        elif _JOB_ID.fullmatch(line.partition("|")[0]) and "|" in line:
            break
    if columns is None:
        raise InputError(
            f"{origin}: found no header with a JobID column above the rows. Save the listing with "
            f"`sacct -P -o {FIELDS}`, or name its columns with --fields."
        )
    return records


def _given_columns(fields: str | Sequence[str]) -> list[str]:
    names = re.findall(r"[^,|\s]+", fields) if isinstance(fields, str) else fields
    columns = [name.partition("%")[0].strip().lower() for name in names]
    if not set(columns).intersection(_ID_COLUMNS):
        raise InputError("--fields must name every column in order, JobID or JobIDRaw among them.")
    return columns


def _header(line: str) -> tuple[list[str], str] | None:
    if "jobid" not in line.lower():
        return None
    for delimiter in "|\t;,":
        names = [name.lower() for name in _split(line, delimiter)]
        if len(names) > 1 and set(names).intersection(_ID_COLUMNS):
            while not names[-1]:
                names.pop()
            if all(re.fullmatch(r"[\w ]*", name) and not name.isdigit() for name in names):
                return names, delimiter
    return None


def _split(line: str, delimiter: str) -> list[str]:
    # sacct quotes nothing, but a spreadsheet that saved the listing may have.
    return [cell.strip().strip('"') for cell in line.split(delimiter)]


def _cells(line: str, delimiter: str, columns: list[str], place: str) -> dict[str, str]:
    cells = _split(line, delimiter)
    free = [index for index, name in enumerate(columns) if name in _FREE_TEXT_COLUMNS]
    if len(cells) > len(columns) and not cells[-1]:
        cells.pop()
    if len(cells) > len(columns) and len(free) == 1:
        # sacct does not escape the delimiter in a job's name.
        del cells[free[0] : free[0] + len(cells) - len(columns)]
    if len(cells) < len(columns) or any(cells[len(columns) :]):
        raise InputError(
            f"{place}: expected {len(columns)} columns ({','.join(columns)}) but found {len(cells)}. "
            "Save the listing again with `sacct -P`, or correct --fields."
        )
    return dict(zip(columns, cells, strict=False))


def _record(cells: dict[str, str], place: str) -> Record:
    identity = cells.get("jobid") or cells.get("jobidraw", "")
    match = _JOB_ID.fullmatch(identity)
    if not match:
        raise InputError(f"{place}: {identity!r} is not a Slurm job id. Remove the line or correct --fields.")
    nodes = cells.get("allocnodes") or cells.get("nnodes") or _tres(cells, "alloctres", "node")
    cpus = cells.get("alloccpus") or cells.get("ncpus") or _tres(cells, "alloctres", "cpu")
    energy_text, energy_joules = _energy(cells)
    return Record(
        slurm_id=match[1],
        step=match[2],
        state=cells.get("state") or None,
        nodes=_count(nodes, "a number of nodes", place),
        cpus=_count(cpus, "a number of CPUs", place),
        elapsed_s=_elapsed_s(cells, place),
        start_s=_time_s(cells.get("start", "")),
        end_s=_time_s(cells.get("end", "")),
        energy_text=energy_text,
        energy_joules=energy_joules,
    )


def _tres(cells: dict[str, str], column: str, name: str) -> str:
    match = re.search(rf"(?:^|,){name}=([^,]*)", cells.get(column, ""))
    return match[1] if match else ""


def _quantity(text: str, base: int) -> int | None:
    if not (match := _QUANTITY.fullmatch(text)):
        return None
    scale: int = base ** " KMGTPE".index(match[2] or " ")
    return int(match[1]) * scale if match[1].isdigit() else round(float(match[1]) * scale)


def _count(text: str, what: str, place: str) -> int | None:
    count = _quantity(text, 1024)
    if text and count is None:
        raise InputError(f"{place}: {text!r} is not {what}. Save the listing again, or correct --fields.")
    return count


def _energy(cells: dict[str, str]) -> tuple[str, int | None]:
    """The most exact figure on the line. K is 1000 in ConsumedEnergy and 1024 in a TRES list."""
    for text, base in (
        (cells.get("consumedenergyraw", ""), 1000),
        (_tres(cells, "alloctres", "energy"), 1024),
        (cells.get("consumedenergy", ""), 1000),
        (_tres(cells, "tresusageintot", "energy"), 1024),
    ):
        if text:
            return text, _quantity(text, base)
    return "", None


def _elapsed_s(cells: dict[str, str], place: str) -> float | None:
    if raw := cells.get("elapsedraw"):
        return _count(raw, "a number of seconds", place)
    text = cells.get("elapsed", "")
    if match := _ELAPSED.fullmatch(text):
        days, hours, minutes, seconds = (int(part or 0) for part in match.groups())
        return ((days * 24 + hours) * 60 + minutes) * 60 + seconds
    if text not in ("", "INVALID"):
        raise InputError(f"{place}: {text!r} is not an elapsed time like 1-00:00:13. Check --fields.")
    start_s, end_s = _time_s(cells.get("start", "")), _time_s(cells.get("end", ""))
    return end_s - start_s if start_s is not None and end_s is not None and end_s >= start_s else None


def _time_s(text: str) -> float | None:
    """Sites spell times as they like. One that we cannot read is simply not used."""
    if not text[:1].isdigit():
        return None
    if re.fullmatch(r"\d{9,11}", text, re.ASCII):
        return float(text)
    with contextlib.suppress(ValueError):
        moment = datetime.fromisoformat(text)
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    for time_format in _TIME_FORMATS:
        with contextlib.suppress(ValueError):
            return datetime.strptime(text, time_format).replace(tzinfo=UTC).timestamp()
    return None


def query_records(
    slurm_ids: Sequence[str], timeout_s: float, cluster: str | None = None
) -> list[Record] | None:
    """Asks sacct. None if it is missing, fails, prints something else or takes over `timeout_s` in all."""
    records, end_s = [], time.monotonic() + timeout_s
    for ids in _in_groups(slurm_ids):
        arguments = ["-P", "--noconvert", "--duplicates", "-o", FIELDS, "-j", ",".join(ids)]
        text = _run_sacct([*cluster_options(cluster), *arguments], end_s - time.monotonic())
        if text is None:
            return None
        try:
            records += parse_records(text, "sacct")
        except InputError:
            return None
    return records


def _in_groups(slurm_ids: Sequence[str]) -> Iterator[Sequence[str]]:
    for start in range(0, len(slurm_ids), IDS_PER_CALL_MAX):
        yield slurm_ids[start : start + IDS_PER_CALL_MAX]


def _run_sacct(arguments: list[str], timeout_s: float) -> str | None:
    import signal
    import subprocess

    try:
        process = subprocess.Popen(
            ["sacct", *arguments],
            env=query_environment(os.environ),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,  # Sites wrap sacct in scripts, whose children must end with it.
        )
    except OSError:
        return None
    with process:
        try:
            output, _ = process.communicate(timeout=timeout_s)
        except subprocess.TimeoutExpired:
            return None
        finally:
            if process.returncode is None:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
    return output.decode(errors="replace") if process.returncode == 0 else None

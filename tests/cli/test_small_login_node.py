"""Reading commands keep within the memory that they may have, and say that they are still at work."""

import os
import pty
import resource
import subprocess
import sys

import pytest

from walkaway.eventstore.packs import duck
from walkaway.eventstore.sql.views import Tables

GB = 1_000_000_000
# `results` with no delay before its progress, and which waits for a line on stdin while it reads the folder.
SLOW_RESULTS = """
import sys
from walkaway.cli import main, slow_commands
from walkaway.cli.commands import damaged
from walkaway.common import progress
from walkaway.common.errors import InputError

def read(output):
    progress.report("Reading the events", 1, 4)
    sys.stdin.readline()
    if sys.argv[1] == "data":
        print("It is done.")
        sys.exit()
    raise InputError("It is done.")

slow_commands.DELAY_S, damaged.read = 0, read
main.walkaway(["results"])
"""


@pytest.mark.parametrize(
    ("cgroups", "address_space", "expected"),
    [([4 * GB, GB], resource.RLIM_INFINITY, GB // 2), ([2 * GB], 2 * GB, GB // 2), ([1], 1, 256_000_000)],
)
def test_duckdb_gets_a_part_of_the_smallest_limit(cgroups, address_space, expected, monkeypatch):
    monkeypatch.setattr(duck, "memory_limits", lambda: cgroups)
    monkeypatch.setattr(resource, "getrlimit", lambda kind: (address_space, address_space))
    assert duck.memory_limit_bytes.__wrapped__() == expected


def test_a_query_that_does_not_fit_spills_to_a_private_folder(monkeypatch):
    monkeypatch.setattr(duck, "memory_limit_bytes", lambda: 64_000_000)
    tables = Tables(None)
    tables.execute("set threads = 1")
    relation = tables.query(
        "with wide as materialized (select repeat('x', 1000) || i as text from range(100000) t(i)) "
        "select count(*) from wide where text >= (select max(text) from wide)"
    )
    assert list(tables.fetch(relation)) == [(1,)]
    assert os.listdir(duck._spill_folder()) and os.stat(duck._spill_folder()).st_mode & 0o077 == 0


@pytest.mark.parametrize(("ending", "said"), [("data", b"It is done."), ("error", b"Error: It is done.")])
def test_progress_is_shown_and_then_erased_before_any_output(ending, said):
    ours, theirs = pty.openpty()
    command = [sys.executable, "-c", SLOW_RESULTS, ending]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=theirs, stderr=theirs) as process:
        os.close(theirs)
        shown = b""
        while b"Reading the events, 25% (" not in shown:
            shown += os.read(ours, 4096)
        process.stdin.close()
        while not shown.endswith(b"done.\r\n"):
            shown += os.read(ours, 4096)
    os.close(ours)
    assert shown.endswith(b" s)\r\x1b[K" + said + b"\r\n")

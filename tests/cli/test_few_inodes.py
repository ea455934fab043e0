"""The warning that the jobs' log files would not fit, on a real filesystem with few inodes."""

import subprocess

import pytest

from tests.admin.test_doctor import report_usage
from walkaway.admin.storage import log_file_warnings


@pytest.mark.testbed
def test_submit_add_and_update_warn_when_the_logs_would_not_fit(shell):
    for name, count in (("few.txt", 1), ("many.txt", 300)):
        shell.write(name, "".join(f"true {number}\n" for number in range(count)))
    commands = [
        "submit many.txt --local --dry-run",
        "submit many.txt --local --dry-run --pack-output",
        "submit few.txt --local",
        "update few.txt --dry-run",
        "add many.txt",
    ]
    script = "; ".join(
        [
            "set -e; mkdir small; mount -t tmpfs -o nr_inodes=500 none small",
            "export WALKAWAY_OUTPUT=small/output; trap 'walkaway cancel 2>/dev/null' EXIT",
            *(f"walkaway {command} >/dev/null; echo --- >&2" for command in commands[:3]),
            "cp many.txt few.txt",
            *(f"walkaway {command} >/dev/null; echo --- >&2" for command in commands[3:]),
        ]
    )
    done = subprocess.run(
        ["unshare", "--mount", "--pid", "--fork", "--mount-proc", "sh", "-c", script],
        cwd=shell.folder,
        env=shell.env,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    many, packed, few, update, add, _ = done.stderr.split("---\n")
    assert "300 jobs can write 600 log files" in many
    assert "inodes for only 499 more files" in many
    assert "299 jobs can write 598 log files" in update
    assert "300 jobs can write 600 log files" in add
    assert all("--pack-output" in said for said in (many, update, add))
    assert "log files" not in packed + few


@pytest.mark.parametrize(("inodes", "free", "warnings"), [(0, 0, 0), (900, 200, 0), (900, 199, 1)])
def test_only_a_filesystem_that_counts_its_inodes_can_have_too_few(
    tmp_path, monkeypatch, inodes, free, warnings
):
    report_usage(monkeypatch, inodes=inodes, free_inodes=free)
    assert len(log_file_warnings(str(tmp_path / "not/yet"), 100, pack_output=False)) == warnings

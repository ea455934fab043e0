"""One pipeline's first week: each edit, and exactly the jobs that it must run."""

import os
from collections import Counter

FILE = """
[sweeps.samples]
files = "data/{s}.txt"

[[jobs]]
name = "clean-{s}"
command = "echo $WALKAWAY_JOB_NAME >> LOG; sh clean.sh < data/{s}.txt > clean/{s}.txt"
sweep = "samples"
inputs = ["data/{s}.txt", "clean.sh"]
outputs = ["clean/{s}.txt"]

[[jobs]]
name = "merge"
command = "echo $WALKAWAY_JOB_NAME >> LOG; cta clean/*.txt > all.txt"
inputs = ["clean/*.txt"]
outputs = ["all.txt"]

[[jobs]]
name = "count"
command = "echo $WALKAWAY_JOB_NAME >> LOG; wc -l < all.txt > count.txt"
inputs = ["all.txt"]
outputs = ["count.txt"]

[[jobs]]
name = "other"
command = "echo $WALKAWAY_JOB_NAME >> LOG"
"""


def go_through_a_week(folder, log, walkaway, submit_options, settle=lambda: None):
    """`log` is on a disk that no client caches. `settle` waits until this host sees what the nodes wrote."""

    def ran(*expected):
        assert Counter(log.read_text().split()) == Counter(expected)
        log.write_text("")
        settle()

    def update(summary):
        assert walkaway("update", "--wait").stderr.splitlines()[0] == summary

    (folder / "data").mkdir()
    for name in "abc":
        (folder / f"data/{name}.txt").write_text(f"{name}\n")
    (folder / "clean.sh").write_text("cat\n")
    text = FILE.replace("LOG", str(log))
    (folder / "flow.toml").write_text(text)
    walkaway("submit", "flow.toml", "--wait", *submit_options, code=1)
    ran("clean-a", "clean-b", "clean-c", "merge", "other")

    (folder / "flow.toml").write_text(text.replace("cta", "cat"))
    update("1 changed: command; 1 dependent")
    ran("merge", "count")

    for name in "de":
        (folder / f"data/{name}.txt").write_text(f"{name}\n")
    update("1 changed: inputs; 2 new; 1 dependent")
    ran("clean-d", "clean-e", "merge", "count")
    assert (folder / "count.txt").read_text() == "5\n"

    (folder / "clean.sh").write_text("tr a-z A-Z\n")
    update("5 stale: input; 2 dependents")
    ran(*(f"clean-{name}" for name in "abcde"), "merge", "count")

    (folder / "data/b.txt").write_text("x\n")  # An older file of the same size, as from a backup.
    os.utime(folder / "data/b.txt", (1e9, 1e9))
    assert "data/b.txt" in walkaway("why", "clean-b").stdout
    update("1 stale: input; 2 dependents")
    ran("clean-b", "merge", "count")

    (folder / "clean/c.txt").unlink()
    update("1 stale: input; 1 stale: output; 1 dependent")
    ran("clean-c", "merge", "count")

    update("Nothing to do: the workflow is up to date.")
    ran()
    assert (folder / "all.txt").read_text() == "A\nX\nC\nD\nE\n"
    walkaway("replay", "--verify")

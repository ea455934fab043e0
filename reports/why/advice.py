"""What `status` and `why` tell the user: a fact, and commands that can be pasted into a shell."""

import os
import shlex

from msgspec import Struct

from walkaway.reports.summary import output_flag
from walkaway.reports.workflow_view import WorkflowView


class Step(Struct, frozen=True):
    command: str  # A word in capitals is the user's to fill in.
    purpose: str


class Explanation(Struct, frozen=True):
    topic: str
    text: str
    steps: tuple[Step, ...] = ()
    output: str = ""  # What a program printed.


def step(
    view: WorkflowView, purpose: str, *words: str, job: str | None = None, group: str = "default"
) -> Step:
    """A walkaway command for this workflow."""
    verb, *options = map(quote, words)
    if group != "default":
        options += ("--group", quote(group))
    if output_flag(view.layout.root):
        options += ("-o", quote(relative_path(view.layout.root)))
    if job is not None:
        options = [*options, "--", quote(job)] if job.startswith("-") else [quote(job), *options]
    return Step(" ".join(("walkaway", verb, *options)), purpose)


def quote(word: str) -> str:
    """Unlike shlex.quote, it spells out what a terminal would not show, as bash and zsh read it."""
    if word.isprintable():
        return shlex.quote(word)
    data = word.encode(errors="surrogateescape")
    return "$'" + "".join(chr(b) if 32 <= b < 127 and b not in b"\\'!" else f"\\x{b:02x}" for b in data) + "'"


def relative_path(path: str) -> str:
    """Relative, if it lies under the current folder."""
    try:
        return path.removeprefix(os.getcwd().rstrip("/") + "/")
    except OSError:
        return path


def and_more(count: int) -> str:
    """The end of a list that leaves out this many."""
    return f" and {count:,} more" if count > 0 else ""

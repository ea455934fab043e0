"""Follows a page as its reader would, and compares what each command prints with what the page shows.

A block whose first line is `# NAME.EXT` is a file to save. In a `console` block, `$ ` starts a command, which
must exit with 0 unless it ends in `# exits with N`. `...` stands for any lines, or for the rest of a line.
"""

import re
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
PAGES = {path.name: path.read_text() for path in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])}
LOCAL_WALKTHROUGHS = [
    "tutorial.md",
    "pipeline.md",
    "python.md",
    "checkpoints.md",
    "troubleshooting.md",
    "damage.md",
    "gpus.md",
]
WALKTHROUGHS = ["README.md", "mpi.md", "containers.md", *LOCAL_WALKTHROUGHS]
SHOWN_FOLDER = "/home/you/study"

# What differs between two machines or two runs.
VARYING = {
    r"(?m)on this machine, with \d+ slots?, [^\s,]+(?=\.$|, \d+ GPUs?\.$)": "on this machine",
    r"\S+/bin/python\S*": "PYTHON",
    r"\bn\d\b": "NODE",
    r"(?m)^ *\d+ +PENDING": "ID PENDING",
    r"(?m)^[\d,]+ jobs?: .*\n": "",  # The progress of a wait that took over 30 seconds.
    r"--+": "--",
    r"[ \t]+": " ",
    r"(?m)^ | $": "",
}


class File(NamedTuple):
    name: str
    text: str

    def save(self, folder):
        (folder / self.name).write_text(self.text)


class Command(NamedTuple):
    line: str
    shown: str

    def mismatch(self, done, folder):
        """How a finished process differs from the page, or None."""
        code = re.search(r"# exits with (\d+)$", self.line)
        printed = _steady(done.stdout.replace(str(folder), SHOWN_FOLDER))
        pattern = "".join(map(_pattern, _steady(self.shown).splitlines()))
        if done.returncode == (int(code[1]) if code else 0) and re.fullmatch(pattern, printed):
            return None
        return f"$ {self.line}\nexited with {done.returncode} and printed\n{done.stdout}not\n{self.shown}"


def _steady(text):
    for pattern, replacement in VARYING.items():
        text = re.sub(pattern, replacement, text)
    return text


def _pattern(line):
    if line == "...":
        return r"(?:.*\n)*"
    return re.escape(line.removesuffix("...")) + (r".*\n" if line.endswith("...") else r"\n")


def fenced_blocks(text):
    """The language and the text of each."""
    return re.findall(r"^```(\w*)\n(.*?)^```$", text, re.MULTILINE | re.DOTALL)


def steps(text):
    for language, block in fenced_blocks(text):
        if language == "console":
            for part in re.split(r"(?m)^\$ ", block)[1:]:
                line, _, shown = part.partition("\n")
                yield Command(line, shown)
        elif name := re.match(r"# (\w+\.\w+)\n", block):
            yield File(name[1], block)

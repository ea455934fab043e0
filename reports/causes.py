"""Finds the line of a log that says what went wrong, and strips what differs from one job to the next."""

import re
import signal
from collections.abc import Callable, Iterable

LINE_CHARS_MAX = 300
LINES_SEARCHED = 40

_COLOURS = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_PYTHON_FRAME = re.compile(r'\s+File "(?P<file>.*)", line \d+, in (?P<function>.*)')
_ERROR_WORDS = re.compile(
    r"error|exception|fatal|panic|fault|abort|fail|denied|not found|no such|cannot|can't|unable|invalid"
    r"|killed|out of memory|assert|exceed",
    re.IGNORECASE,
)
# These follow the real message, and would make different failures look alike.
_TRAILER = re.compile(
    r"\s+(at |from |@ |\[\d+\]|#\d+|File \")|Execution halted|Calls: |In addition: |Stacktrace:"
    r"|note: run with|make(\[\d+\])?: |srun: error: .*: tasks? [\d,-]+: Exited|Error termination|ERROR conda"
)
_VARYING = (
    (r"\b[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}\b", "<id>"),
    (r"\b0x[0-9a-f]+\b", "<address>"),
    (r"\b(mon|tue|wed|thu|fri|sat|sun),? +[a-z]{3} +\d+ [\d:]+", "<time>"),
    (r"(?<=')[^'\s/]*/[^']*(?=')|(?<=\")[^\"\s/]*/[^\"]*(?=\")", "<path>"),
    (r"(?<![\w<>])(\w+://|[.~]{0,2}/|[\w.-]+/(?=[^\s/]*[./\d]))[^\s'\":,;()\[\]]+", "<path>"),
    (r"\b(?=[a-f]*\d)(?=\d*[a-f])[0-9a-f]{7,}\b", "<id>"),
    (r"((?<![\w>])[-+])?\d+(\.\d+)*(e[-+]?\d+)?", "<n>"),
    (r"<n>(,? ?<n>)+", "<n>"),
    (r"\s+", " "),
)
_REPLACEMENTS = [(re.compile(pattern, re.IGNORECASE), word) for pattern, word in _VARYING]


def last_lines(text: str, count: int) -> list[str]:
    """As a terminal would have left them: without colours, and a progress bar only in its last state."""
    lines = (line.rstrip().rpartition("\r")[2] for line in _COLOURS.sub("", text).split("\n"))
    return [line for line in lines if line][-count:]


def error_line(text: str) -> str:
    lines = last_lines(text, LINES_SEARCHED)
    frames = [index for index, line in enumerate(lines) if _PYTHON_FRAME.match(line)]
    if frames:
        # A Python traceback names its exception on the first unindented line after the last frame.
        for line in lines[frames[-1] :]:
            if not line[0].isspace():
                return line[:LINE_CHARS_MAX]
    messages = [line for line in lines if not _TRAILER.match(line)]
    candidates = list(filter(looks_like_error, messages)) or messages or lines or [""]
    return candidates[-1].strip()[:LINE_CHARS_MAX]


def raised_in(text: str) -> str:
    """The function in which a Python traceback ends: one message from two places is two causes."""
    frames = [found for line in last_lines(text, LINES_SEARCHED) if (found := _PYTHON_FRAME.match(line))]
    return frames[-1]["function"] if frames else ""


def generalize(line: str, name: str = "", values: Iterable[tuple[str, str]] = ()) -> str:
    """`values` are the job's sweep parameters. Numbers are left to the rule for all numbers."""
    for label, word in (("job", name), *values):
        if word in line and re.search(r"[^\d.e+-]", word):
            # A single letter is a value only where it is set off as one, since "a" is also a word.
            edge = r"(?<![^\W_])" if len(word) > 1 else r"(?<=['\"=_/-])"
            line = re.sub(rf"{edge}(?<!<){re.escape(word)}(?![^\W_])", f"<{label}>".replace("\\", ""), line)
    for pattern, word in _REPLACEMENTS:
        line = pattern.sub(word, line)
    return line


def looks_like_error(line: str) -> bool:
    return _ERROR_WORDS.search(line) is not None


def common_wording(lines: list[str], generalize_text: Callable[[str], str] = generalize) -> str:
    """Lines with one general form, as one line that keeps every word on which they agree."""
    split = [line.split() for line in lines]
    if len({len(words) for words in split}) > 1:
        return generalize_text(lines[0])
    return " ".join(
        each[0] if len(set(each)) == 1 else generalize_text(each[0]) for each in zip(*split, strict=True)
    )


def describe_exit(exit_code: int | None) -> str:
    if exit_code is None:
        return "no exit code"
    if exit_code >= 0:
        return f"exit code {exit_code}"
    try:
        return f"killed by {signal.Signals(-exit_code).name}"
    except ValueError:
        return f"killed by signal {-exit_code}"


def describe_ending(outcome: str | None, exit_code: int | None) -> str:
    if outcome == "failed":
        return describe_exit(exit_code)
    words = {"timeout": "timed out", "out_of_memory": "out of memory", "lost": "lost with its runner"}
    return words.get(outcome or "", outcome or "running")

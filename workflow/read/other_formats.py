"""Refuses tables, programs and other tools' workflows that were given as a commands file."""

import os
import re
import shlex
import shutil

from walkaway.common.errors import InputError

_HEAD_LINES = 20
_TABLE_ENDINGS = (".csv", ".tsv", ".tab")
_INTERPRETER = r"#!.*\b(python|perl|Rscript|julia|ruby|node|lua|awk|make|nextflow|octave)[\d.]*(?:\s|$)"
_NOT_A_COMMAND = (
    (r"(?:rule|checkpoint) \w+:$|(?:process \w+|workflow(?: \w+)?) *\{$", "another tool's workflow"),
    (r"---$|- +\S|[\w.%/-]+:(?:\s|$)", "YAML or a Makefile"),
    (r"[A-Za-z_]\w* +[:?+]?= ", "a file of settings or a program"),
    (r"<(?:\?xml|!DOCTYPE|html)", "XML or HTML"),
)
_SHELL_WORDS = frozenset(
    ("cd", "exit", "exec", "eval", "export", "source", ".", ":", "set", "module", "for", "if", "while")
)
_SHELL_SYNTAX = r"[$`<>]|&&|\s--?[A-Za-z]|^[({]|^\w+=|^[^\s,;|]*/[^\s,;|]* "


def refuse_other_formats(text: str, commands: list[str], origin: str) -> None:
    """Only the first lines are looked at. A file's name alone never refuses it."""
    if interpreter := re.match(_INTERPRETER, text[:200].partition("\n")[0]):
        raise InputError(
            f"{origin} is a program for {interpreter[1]}, not a list of commands. To run it as one job: "
            f"{as_one_job(interpreter[1], origin)}"
        )
    head = commands[:_HEAD_LINES]
    if head and _is_table(head, os.path.splitext(origin)[1].lower()):
        table = origin if os.path.isfile(origin) else "cases.csv"
        raise InputError(
            f"{origin} looks like a table, not a list of commands: it starts with {head[0]!r:.80}. To run a "
            "job for each row, write these lines in flow.toml, with your program and the names of your "
            "columns, and run `walkaway submit flow.toml`:\n"
            f'  [[jobs]]\n  command = "program {{column}}"\n  sweep = {{ rows = "{table}" }}'
        )
    for line in head:
        for pattern, what in _NOT_A_COMMAND:
            if re.match(pattern, line) and not _starts_a_program(line):
                raise InputError(
                    f"{origin} looks like {what}, because {line!r:.80} is not a shell command. Write one "
                    "command a line, or write the workflow as TOML or JSON and run "
                    "`walkaway submit flow.toml`."
                )


def as_one_job(interpreter: str, origin: str) -> str:
    path = origin if os.path.isfile(origin) else "FILE"
    words = [interpreter, "-f", path] if interpreter in ("make", "awk") else [interpreter, path]
    return f"echo {shlex.quote(shlex.join(words))} | walkaway submit -"


def _first_word(line: str) -> str:
    return re.split(r"[\s;|]", line, maxsplit=1)[0].strip("\"'")


def _starts_a_program(line: str) -> bool:
    word = _first_word(line)
    return word in _SHELL_WORDS or shutil.which(word) is not None


def _is_table(head: list[str], ending: str) -> bool:
    unquoted = [re.sub(r'"[^"]*"', "x", line) for line in head]
    widths = [{line.count(delimiter) for line in unquoted} for delimiter in ",;\t|"]
    delimited = any(len(counts) == 1 and 0 not in counts for counts in widths)
    # A delimiter after the first space may well stand in a program's arguments.
    if ending not in _TABLE_ENDINGS and not (delimited and re.match(r"[^ ]*[,;\t|]", unquoted[0])):
        return False
    # The program may be installed only on the nodes, but then the lines tend to share it.
    if len(set(map(_first_word, head))) == 1 and (len(head) > 1 or "," not in _first_word(head[0])):
        return False
    like_commands = sum(bool(re.search(_SHELL_SYNTAX, line)) or _starts_a_program(line) for line in head)
    return like_commands * 2 <= len(head)

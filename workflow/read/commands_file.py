"""Reads a commands file, and refuses a shell script, whose lines would not work as separate jobs."""

import re
from collections.abc import Iterator

from walkaway.common.errors import InputError
from walkaway.common.text import INVISIBLE
from walkaway.workflow.read.launchers import UNSET_PATTERN, directive_warnings, unset_variable
from walkaway.workflow.read.other_formats import as_one_job, refuse_other_formats
from walkaway.workflow.read.shell_lines import numbered_commands, scan

LINES_MAX = 20_000_000
_BLOCK_COMMANDS = 4096
_DIGITS_TO_ZERO = bytes.maketrans(b"123456789", b"000000000")

_CONTINUATIONS = ("\\", "&&", "||", "|", "|&")
_OPENED = {"<<": "a here-document", '"': "a quote", "'": "a quote", "`": "a backquote"}
_VALUE = r"""(?:[^\s'"`\\()]|\\.|'[^']*'|"(?:[^"\\]|\\.)*+"|`[^`]*`|\((?:[^()]|\([^()]*\))*+\))*+"""
_ASSIGNMENTS = re.compile(rf"(?:[A-Za-z_]\w*\+?={_VALUE}\s*)++")
_FUNCTION = re.compile(r"function\s+\S+(?s:.*)[{}]$|[\w:.-]+\s*\(\s*\)")
_SETS_UP = re.compile(
    r"""(?:cd|pushd|popd|deactivate)(?:\s|$)
    |(?:export|unset|alias|umask|trap|declare|typeset|readonly|shopt|setenv)\s+(?!-[pS]\b|[0-9]?>|&>)\S
    |set\s+(?![-+][xv]+$)[-+]
    |ulimit(?:\s+-\w+)+\s+\w
    |exec\s+[0-9&]?[<>]+\s*\S+(?:\s+[0-9]?>\S+)*$
    |module\s+(?:-\S+\s+)*(?:load|add|unload|rm|purge|use|swap|switch|reset|restore)\b
    |ml\s+(?!av|spider|list|show|help)[^-\s]\S*(?:\s+[^-\s]\S*)*$
    |(?:conda|mamba|micromamba|spack\s+env|pyenv)\s+(?:de)?activate\b|spack\s+load\b
    |(?:source|\.)\s+(?:\S*/)?(?:activate|\.?bashrc|\.?(?:bash_)?profile|conda\.sh)["']?(?:\s|$)""",
    re.VERBOSE,
)
_MAY_SET_UP = re.compile(r"""(?<![^\s;&])(?:source|\.)\s+\S+$|eval\s+["']?(?:\$\(|`)""")
_PREPARES = re.compile(r"(?:mkdir|test|\[\[?)\s")
_GIVES_UP = re.compile(r"(?:exit|return|true|echo|die|:)(?:\s|$)|\{.*\bexit\b")
_KEYWORD = r"(?:if|for|while|until|select|case|time|then|do|else|elif)\b"
_NOT_A_PROGRAM = (
    r"(?:cd|pushd|popd|deactivate|export|unset|alias|umask|trap|declare|typeset|readonly|shopt|setenv|set"
    r"|ulimit|exec|module|ml|conda|mamba|micromamba|spack|pyenv|source|\.|eval|mkdir|test|function|wait)"
)
_VARIABLE = rf"(?!{UNSET_PATTERN})\$(?:\w|\{{\w+\}}|\([\w ./+%-]++\))"
# Most lines run a program with plain arguments. This shortcut spares them the scan, which costs far more.
_ORDINARY = re.compile(
    rf"""(?:{_NOT_A_PROGRAM}\ [\w ./=-]++(?:&&|;)\ ?)*+(?:\w++=[\w./,:-]*+\ )*+
    (?!{_NOT_A_PROGRAM}(?:\s|$)|{_KEYWORD})[\w./-]++(?=[ \t]|$)
    (?:[\t !%*-:=>-\[\]-_a-z~]++|\w|{_VARIABLE}|(?<=>)&[0-9]|<(?!<)
      |(?:&&|\|\|?|;)\ *+(?!{_KEYWORD}|cd\b|pushd\b)[\w./]
      |'(?:[^'${{]++|(?!{UNSET_PATTERN})[${{])*+'
      |"(?:[^"`\\${{]++|{_VARIABLE})*+"
      |(?<=\ )\#.*
    )*+""",
    re.VERBOSE,
)


def read_commands(text: str, origin: str, warnings: list[str]) -> list[str]:
    if text.count("\n") > LINES_MAX:
        raise InputError(f"{origin} has more than {LINES_MAX:,} lines. Use a sweep, or `add` it in parts.")
    commands = [line for line in map(str.strip, text.split("\n")) if line and line[0] != "#"]
    findings = _findings(commands, stop_at="continued")
    if "continued" in findings:
        commands = [command for _, command in numbered_commands(text, origin)]
        findings = _findings(commands)
    refuse_other_formats(text, commands, origin)
    if text.startswith("#!"):
        warnings.append(
            f"{origin} starts like a script, but each line is a job of its own, and they run side by side. "
            f"To run it from top to bottom as one job: {as_one_job('bash', origin)}"
        )
    warnings += directive_warnings(text, origin)

    def place(command: str) -> str:
        for number, other in numbered_commands(text, origin):
            if other == command:
                return f"{origin}, line {number}"
        return origin

    for kind, command in findings.items():
        if problem := _refusal(kind, command, commands, origin):
            raise InputError(f"{place(command)}: {command!r:.80} {problem}")
        if doubt := _warning(kind, command, commands):
            warnings.append(f"{place(command)}: {doubt}")
    return commands


def _findings(commands: list[str], stop_at: str = "") -> dict[str, str]:
    """For each kind of finding, the first command that has it."""
    findings: dict[str, str] = {}
    checked: set[bytes] = set()
    for start in range(0, len(commands), _BLOCK_COMMANDS):
        block = commands[start : start + _BLOCK_COMMANDS]
        # Commands that differ only in their digits have the same syntax, so one is checked for all.
        shapes = "\0".join(block).encode().translate(_DIGITS_TO_ZERO).split(b"\0")
        if len(checked) > 16 * _BLOCK_COMMANDS:
            checked.clear()
        for shape, command in dict(zip(shapes, block, strict=True)).items():
            if shape in checked:
                continue
            checked.add(shape)
            if _ORDINARY.fullmatch(command) and (command.isascii() or not INVISIBLE.search(command)):
                continue
            for kind in _kinds(command):
                if kind not in findings:
                    findings[kind] = block[shapes.index(shape)]
            if stop_at in findings:
                return findings
    return findings


def _kinds(line: str) -> Iterator[str]:
    command = scan(line)
    if command.unclosed in _CONTINUATIONS or (command.unclosed and line.endswith("\\")):
        yield "continued"
    elif command.unclosed:
        yield "unclosed"
    elif kind := _effect_on_later_lines(command.steps):
        yield kind
    if command.in_background:
        yield "background"
    if unset_variable(" ".join(step for _, step in command.steps)):
        yield "variable"
    if not line.isascii() and any(INVISIBLE.search(step) for _, step in command.steps):
        yield "invisible"


def _effect_on_later_lines(steps: list[tuple[str, str]]) -> str:
    """Names what a line does, if it does nothing but prepare the shell for the lines below it."""
    words: list[str] = []
    for operator, step in steps:
        if operator == "||" and _GIVES_UP.match(step):
            break
        if words or not _PREPARES.match(step):
            words.append(step)
    if len(words) == 1 and re.fullmatch(r"wait(?:\s[^>]*)?", words[0]):
        return "wait"
    # In `tar xf a.tar && cd a`, the cd is for later lines. In `cd a; run; cd ..`, the second only goes back.
    moves = [step for step in words if re.match(r"(?:cd|pushd)(?:\s|$)", step)]
    if moves and moves == words[-1:] and steps[-1][0] != "||":
        return "setup"
    kind = "setup" if words else ""
    for step in words:
        if _ASSIGNMENTS.fullmatch(step):
            if re.search(r"\$\((?!\()|`", step):
                kind = "capture"
        elif not _SETS_UP.match(step) and not _FUNCTION.match(step):
            if not _MAY_SET_UP.match(step):
                return ""
            kind = "source"
    return kind


def _refusal(kind: str, command: str, commands: list[str], origin: str) -> str:
    one_job = f"To run the file as one job: {as_one_job('bash', origin)}"
    if kind in ("unclosed", "continued"):
        opener = scan(command).unclosed
        if opener in _CONTINUATIONS:
            return f"ends in {opener}, and no command follows it. Complete the line."
        return (
            f"opens {_OPENED.get(opener, f'`{opener}`')} that does not end on the same line, and each line "
            f"is a job of its own. Complete it on that line. {one_job}"
        )
    if kind not in ("wait", "setup", "capture") or commands.index(command) == len(commands) - 1:
        return ""
    if kind == "wait":
        return (
            "cannot hold back the lines below it, because each line is a job of its own. If it only limits "
            "how many run at once, remove it. If they need the lines above, use `after` in a workflow file."
        )
    if kind == "capture":  # Its command may be the work itself, unless a line uses the result.
        name = re.findall(r"(\w+)\+?=", command)[0]
        if not any(map(re.compile(rf"\$\{{?{name}\b").search, commands)):
            return ""
    return (
        "would not reach the lines below it, because each line is a job with a shell of its own. Put it in "
        f"front of each command that needs it, joined by &&. {one_job}"
    )


def _warning(kind: str, command: str, commands: list[str]) -> str:
    if kind == "background":
        return "the & at the end is not needed, because the jobs already run side by side. Remove it."
    if kind == "variable":
        return unset_variable(command)
    if kind == "invisible":
        return f"{command!r:.120} holds an invisible character, which bash does not take for a space."
    if kind == "source" and not all(map(_MAY_SET_UP.search, commands)):
        return f"{command!r:.80} is a job of its own, so nothing that it sets reaches the other lines."
    return ""

"""Turns a job's command into a program and its arguments, with no shell where bash would add nothing."""

import functools
import os
import re
import shlex

from walkaway.machine.processes import find_program

LOOKUP_FRESH_S = 5.0  # An earlier job may install a program that hides the one we found.

_SHELL_SYNTAX = re.compile(r"[^A-Za-z0-9_./:,+@%=^ \t\x80-\U0010ffff-]")
_BASH_WORDS = frozenset(
    """. : alias bg bind break builtin caller case cd command compgen complete compopt continue coproc declare
    dirs disown do done echo elif else enable esac eval exec exit export false fc fg fi for function getopts
    hash help history if in jobs kill let local logout mapfile popd printf pushd pwd read readarray readonly
    return select set shift shopt source suspend test then time times trap true type typeset ulimit umask
    unalias unset until wait while""".split()  # noqa: SIM905
)
# Given no options, the system's programs of these names do just what the builtins do.
_BUILTINS_WITH_PROGRAMS = frozenset(("true", "false", "echo"))
_SYSTEM_PATH = b"/usr/bin:/bin"

# Escapes, quotes and comments, in which an ampersand is only text.
_TEXT = re.compile(r"""(\\[^\n]|'[^']*'|"(?:\\.|[^"\\])*")|\\\n|(?<![^\s;&|()])#[^\n]*""", re.DOTALL)
# As in any list of commands, the last one gives the exit code.
_WAIT_FOR_BACKGROUND = '\nwait $! && __walkaway_code=0 || __walkaway_code=$?; wait; exit "$__walkaway_code"'

Invocation = tuple[bytes, list[str]]


@functools.cache
def bash_path() -> bytes:
    """Found on the runner's own PATH, which no preamble can change."""
    found = find_program("bash", os.environb.get(b"PATH", _SYSTEM_PATH))
    return os.path.abspath(found) if found else b"/bin/bash"


def by_bash(script: str) -> Invocation:
    return bash_path(), ["bash", "-c", "--", script]


def start_failure_code(error: Exception) -> int:
    """The exit code that a shell gives for a program that is missing, or that cannot be run."""
    return 127 if isinstance(error, FileNotFoundError) else 126


class Interpreter:
    """Reads commands for jobs that share an environment. Call it from their working folder."""

    def __init__(self, env: dict[bytes, bytes], shell: bool, prelude: str = "", wrap: str = "") -> None:
        self._path = env.get(b"PATH", _SYSTEM_PATH)
        self._shell = shell
        self._prelude = prelude
        self._wrap = wrap.strip()
        self._functions = {
            os.fsdecode(name.removeprefix(b"BASH_FUNC_")).rstrip("%()")
            for name in env
            if name.startswith(b"BASH_FUNC_")
        }
        # A start-up file can change what any command means. Those of module systems only define `module`.
        startup = env.get(b"BASH_ENV", b"").lower()
        self._has_startup_file = bool(startup) and not re.search(rb"(lmod|modules).*/init/", startup)
        self._programs: dict[str, bytes | None] = {}
        self._programs_since = 0.0

    def direct(self, command: str, now: float) -> Invocation | None:
        """How to run it without bash, or None if it takes bash."""
        if self._prelude or self._wrap:
            return None
        words = self._plain_words(command) if self._shell else _split(command)
        if not words:
            return None
        name = words[0]
        if "/" in name:
            return os.fsencode(name), words
        if now - self._programs_since > LOOKUP_FRESH_S:
            self.forget_programs()
            self._programs_since = now
        program = self._programs.get(name)
        if program is None:
            builtin = self._shell and name in _BUILTINS_WITH_PROGRAMS
            program = self._programs[name] = find_program(name, _SYSTEM_PATH if builtin else self._path)
        return (program, words) if program else None

    def script(self, command: str) -> str:
        """What bash is to run. If a program could not be started directly, bash then explains why."""
        if not self._shell:
            words = shlex.join(_split(command))
            return f"{self._prelude}{self._wrap or 'exec --'} {words}"
        if _ends_in_background(command):
            command += _WAIT_FOR_BACKGROUND
        if not self._wrap:
            return self._prelude + command
        # A plain command needs no bash in the container.
        words = shlex.join(self._plain_words(command) or ["bash", "-c", "--", command])
        return f"{self._prelude}{self._wrap} {words}"

    def forget_programs(self) -> None:
        self._programs.clear()

    def _plain_words(self, command: str) -> list[str] | None:
        if self._has_startup_file or _SHELL_SYNTAX.search(command):
            return None
        # Bash splits on spaces and tabs alone, where Python also would on the blanks of other scripts.
        words = command.split() if command.isascii() else re.findall(r"[^ \t]+", command)
        if not words:
            return None
        name = words[0]
        if "=" in name or name[0] == "%" or name in self._functions:
            return None
        if name in _BASH_WORDS and (name not in _BUILTINS_WITH_PROGRAMS or "-" in command):
            return None
        return words


def _ends_in_background(command: str) -> bool:
    if "&" not in command:
        return False
    code = _TEXT.sub(lambda match: "text" if match[1] else "", command).rstrip()
    return code.endswith("&") and not code.endswith(("&&", "|&"))


def _split(command: str) -> list[str]:
    words = shlex.split(command)
    if not words:
        raise ValueError("the command is empty")
    return words

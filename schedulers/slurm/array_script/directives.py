"""Reads sbatch's options from a command line, from SBATCH_* variables and from a script's #SBATCH lines."""

import re
import shlex
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from walkaway.common.errors import InputError
from walkaway.common.text import INVISIBLE
from walkaway.common.values import suggest
from walkaway.schedulers.slurm.options import SHORT_FLAGS, SHORT_WITH_VALUE, WITH_VALUE

# Some of these may have a value, but only after an equals sign.
_FLAGS = {
    *SHORT_FLAGS.values(), "contiguous", "exclusive", "get-user-env", "ignore-pbs", "nice", "no-requeue",
    "parsable", "propagate", "reboot", "requeue", "spread-job", "test-only", "use-min-nodes",
}  # fmt: skip
_KNOWN = sorted(_FLAGS | WITH_VALUE)
_SYNONYMS = {"tasks-per-node": "ntasks-per-node", "cluster": "clusters"}
_RIVALS = ({"mem", "mem-per-cpu", "mem-per-gpu"}, {"exclusive", "oversubscribe"}, {"requeue", "no-requeue"})

# Any other SBATCH_* variable stays in the environment, where the sbatch of each allocation finds it.
_NAMED_AFTER_THEIR_VARIABLES = (
    "account", "clusters", "constraint", "container", "cpus-per-gpu", "error", "exclusive", "export", "gpus",
    "gpus-per-node", "gpus-per-socket", "gpus-per-task", "gres", "hint", "ignore-pbs", "input", "job-name",
    "mem-per-cpu", "mem-per-gpu", "no-requeue", "open-mode", "output", "overcommit", "partition", "qos",
    "requeue", "reservation", "signal", "tres-per-task", "wait", "wckey",
)  # fmt: skip
VARIABLES = {f"SBATCH_{name.upper().replace('-', '_')}": name for name in _NAMED_AFTER_THEIR_VARIABLES} | {
    "SBATCH_ARRAY_INX": "array",
    "SBATCH_MEM_PER_NODE": "mem",
    "SBATCH_TIMELIMIT": "time",
    "SLURM_CLUSTERS": "clusters",
}


class Directive(NamedTuple):
    name: str  # The option's long name, without dashes.
    value: str | None
    place: str  # Where it was given.

    @property
    def label(self) -> str:
        return f"{self.place}: --{self.name}"


class CommandLine(NamedTuple):
    directives: list[Directive]
    ours: list[str]  # The words of walkaway's own options.
    rest: list[str]  # The script and its arguments.


def read_command_line(words: list[str], ours: Mapping[str, bool]) -> CommandLine:
    """`ours` says of each of walkaway's own options whether it takes a value."""
    line, left = CommandLine([], [], []), iter(words)
    for word in left:
        flag, equals, _ = word.partition("=")
        if flag in ours:
            line.ours.append(word)
            if ours[flag] and not equals:
                line.ours.append(_next_value(left, flag, "The command line"))
        elif word == "--":
            line.rest.extend(left)
        elif re.match(r"-.", word):
            line.directives.extend(_read_option(word, left, "The command line", list(ours)))
        else:
            line.rest.extend([word, *left])
    return line


def read_variables(environ: Mapping[str, str]) -> list[Directive]:
    directives = []
    for variable, name in VARIABLES.items():
        value = environ.get(variable)
        if value is None:
            continue
        if name in WITH_VALUE and value:
            directives.append(Directive(name, value, f"${variable}"))
        elif name in _FLAGS and re.fullmatch(r"|yes|exclusive|0*[1-9][0-9]*", value.lower()):
            directives.append(Directive(name, None, f"${variable}"))
    return directives


def read_script(script: bytes, origin: str, warnings: list[str]) -> list[Directive]:
    """As for sbatch, directives start in the first column and end at the first command."""
    _check_is_script(script, origin)
    directives: list[Directive] = []
    in_header, ignored = True, []
    for number, line in enumerate(script.decode(errors="surrogateescape").split("\n"), 1):
        place = f"{origin}, line {number}"
        if in_header and line.startswith("#SBATCH"):
            directives += _read_line(line.removeprefix("#SBATCH"), place)
        elif re.match(r"\s*#(?i:sbatch)\s+-", line):
            ignored.append(number)
        elif in_header and re.match(r"#(PBS|BSUB)\s", line):
            raise InputError(f"{place}: walkaway reads only #SBATCH lines. Write this line as one of those.")
        elif line.strip() and not line.lstrip().startswith("#"):
            in_header = False
    if ignored:
        warnings.append(
            f"{origin}, line {ignored[0]}: this directive is ignored, as it is by sbatch. A directive counts "
            "only if it starts the line with #SBATCH in capitals, and comes before the first command."
        )
    return directives


def in_force(directives: list[Directive]) -> dict[str, Directive]:
    """By name. A later directive replaces an earlier one, and any that it contradicts."""
    found: dict[str, Directive] = {}
    for directive in directives:
        for rivals in _RIVALS:
            if directive.name in rivals:
                found = {name: each for name, each in found.items() if name not in rivals}
        found[directive.name] = directive
    return found


def _check_is_script(script: bytes, origin: str) -> None:
    """The script runs byte for byte as it is, so nothing in it is mended."""
    if not script.strip():
        raise InputError(f"{origin} is empty, so nothing was submitted.")
    if b"\0" in script:
        raise InputError(f"{origin} has NUL bytes, as a program or UTF-16 text does. Save it as plain UTF-8.")
    if script.startswith(b"\xef\xbb\xbf"):
        raise InputError(f"{origin} starts with a byte order mark. Save it as UTF-8 without one.")
    if b"\r\n" in script or b"\r" in script.partition(b"\n")[0]:
        raise InputError(f"{origin} has DOS or Mac line breaks. Convert them with dos2unix or mac2unix.")
    if not script.startswith(b"#!"):
        raise InputError(f"{origin}, line 1: a batch script must start with a line such as #!/bin/bash.")


def _read_line(text: str, place: str) -> list[Directive]:
    try:
        words = shlex.split(text, comments=True)
    except ValueError as error:
        raise InputError(f"{place}: {str(error).lower()}. Check its quotes and backslashes.") from None
    directives: list[Directive] = []
    left = iter(words)
    for word in left:
        if hidden := INVISIBLE.search(word):
            raise InputError(f"{place} has the invisible character {hidden[0]!a}. Type the line again.")
        if word.lower() in ("hetjob", "packjob"):
            raise InputError(f"{place}: heterogeneous jobs are not supported. Use a workflow file's groups.")
        if not re.match(r"-.", word):
            raise InputError(
                f"{place}: {word!a:.80} is not an option. Write it as in `#SBATCH --time=1:00:00`, with "
                "plain hyphens, no space beside the = and quotes around a value that has spaces."
            )
        directives += _read_option(word, left, place, [])
    return directives


def _read_option(word: str, left: Iterator[str], place: str, ours: list[str]) -> list[Directive]:
    if word.startswith("--"):
        written, equals, value = word[2:].partition("=")
        name = _full_name(written, place, ours)
        if name in WITH_VALUE and not equals:
            value = _next_value(left, word, place)
        return [Directive(_SYNONYMS.get(name, name), value if equals or value else None, place)]
    directives: list[Directive] = []
    for index, letter in enumerate(word[1:], start=2):
        if letter in SHORT_WITH_VALUE:
            value = word[index:] or _next_value(left, word, place)
            return [*directives, Directive(SHORT_WITH_VALUE[letter], value, place)]
        if letter not in SHORT_FLAGS:
            raise InputError(f"{place}: -{letter} is not an option of sbatch. See `man sbatch`.")
        directives.append(Directive(SHORT_FLAGS[letter], None, place))
    return directives


def _next_value(left: Iterator[str], word: str, place: str) -> str:
    value = next(left, None)
    if value is None:
        raise InputError(f"{place}: {word} needs a value.")
    return value


def _full_name(written: str, place: str, ours: list[str]) -> str:
    """sbatch takes any unambiguous start of a name. An unfamiliar name may belong to a site's plugin."""
    if written in _KNOWN:
        return written
    candidates = [name for name in _KNOWN if name.startswith(written)]
    if len(candidates) == 1:
        return candidates[0]
    if candidates:
        raise InputError(f"{place}: --{written} could mean --{' or --'.join(candidates[:6])}. Write it out.")
    if hint := suggest(written, [*_KNOWN, *(flag.lstrip("-") for flag in ours)]):
        raise InputError(
            f"{place}: there is no option --{written:.80}.{hint} If your site has it, pass it with --sbatch."
        )
    return written

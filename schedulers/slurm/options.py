"""Read a group's own sbatch options as sbatch would, so that we know which of ours they replace."""

import re
import shlex
from collections.abc import Iterable
from typing import NamedTuple

import msgspec

from walkaway.common.errors import InputError
from walkaway.schedulers.slurm.commands import parse_time_s
from walkaway.workflow.model.settings import Group

SHORT_WITH_VALUE = {
    "a": "array", "A": "account", "b": "begin", "B": "extra-node-info", "c": "cpus-per-task",
    "C": "constraint", "d": "dependency", "D": "chdir", "e": "error", "F": "nodefile", "G": "gpus",
    "i": "input", "J": "job-name", "L": "licenses", "m": "distribution", "M": "clusters", "n": "ntasks",
    "N": "nodes", "o": "output", "p": "partition", "q": "qos", "S": "core-spec", "t": "time",
    "w": "nodelist", "x": "exclude",
}  # fmt: skip
SHORT_FLAGS = {
    "h": "help", "H": "hold", "k": "no-kill", "O": "overcommit", "Q": "quiet", "s": "oversubscribe",
    "u": "usage", "v": "verbose", "V": "version", "W": "wait",
}  # fmt: skip
_FLAGS = {*SHORT_FLAGS.values(), "exclusive", "no-requeue", "parsable", "requeue", "test-only"}
WITH_VALUE = {
    *SHORT_WITH_VALUE.values(), "acctg-freq", "batch", "bb", "bbf", "cluster", "cluster-constraint",
    "comment", "container", "cores-per-socket", "cpu-freq", "cpus-per-gpu", "deadline", "delay-boot",
    "export", "export-file", "extra", "gid", "gpu-bind", "gpu-freq", "gpus-per-node", "gpus-per-socket",
    "gpus-per-task", "gres", "gres-flags", "hint", "kill-on-invalid-dep", "mail-type", "mail-user",
    "mcs-label", "mem", "mem-bind", "mem-per-cpu", "mem-per-gpu", "mincpus", "network", "ntasks-per-core",
    "ntasks-per-gpu", "ntasks-per-node", "ntasks-per-socket", "open-mode", "power", "prefer", "priority",
    "profile", "reservation", "signal", "sockets-per-node", "switches", "tasks-per-node", "thread-spec",
    "threads-per-core", "time-min", "tmp", "tres-per-task", "uid", "wait-all-nodes", "wckey", "wrap",
}  # fmt: skip

_NO_JOB = "sbatch would not queue a job and print its id"
_OTHER_CLUSTER = "every call to Slurm must name the same cluster, so give it to `submit` as --cluster NAME"
_FORBIDDEN = {
    "job-name": "walkaway finds its allocations by their names",
    "array": "walkaway makes its own arrays; --max-nodes sets how many allocations run",
    "wrap": "the batch script must start the runner; a group's `preamble` and `wrap` surround the jobs",
    "wait": "sbatch must return at once; `walkaway submit --wait` waits for the work",
    "uid": "allocations must belong to whoever runs walkaway",
    "cluster": _OTHER_CLUSTER,
    "clusters": _OTHER_CLUSTER,
    **dict.fromkeys(("test-only", "help", "usage", "version", "quiet"), _NO_JOB),
}

# Every allocation carries the user's dependency, and only these kinds stay true once Slurm forgets the job.
_ON_TIME_ALONE = re.compile(r"(?:(?:after:|afterany:)?\d[\d_:+*]*(?:,|$))+", re.ASCII | re.IGNORECASE)
_NEEDS_AN_OUTCOME = (
    "only after:ID and afterany:ID can hold for every later allocation and the standby. "
    "For another kind, run `walkaway submit` from a job that has this dependency"
)


class Option(NamedTuple):
    name: str  # The long name, without dashes.
    value: str | None = None

    def __str__(self) -> str:
        return f"--{self.name}" if self.value is None else f"--{self.name}={self.value}"


def user_options(group: Group) -> list[Option]:
    """The group's options, in their long form. Raises InputError for one that walkaway cannot allow."""
    options = _parse(group.sbatch)
    for option in options:
        if option.name in _FORBIDDEN:
            raise refusal(option, f"{_FORBIDDEN[option.name]}. Leave it out")
        if option.name in WITH_VALUE and option.value is None:
            raise refusal(option, f"it needs a value. Write --{option.name}=VALUE")
        if option.name == "nodes" and option.value != str(group.nodes_per_allocation):
            raise refusal(option, "walkaway has to count its nodes. Use --nodes-per-allocation")
        if option.name == "dependency" and "?" in (option.value or ""):
            raise refusal(option, "Slurm cannot join '?' with the standby's own dependency. Use ','")
        if option.name == "dependency" and not _ON_TIME_ALONE.fullmatch(option.value or ""):
            raise refusal(option, _NEEDS_AN_OUTCOME)
    last = {option.name: index for index, option in enumerate(options)}
    return [each for index, each in enumerate(options) if not is_path(each) or last[each.name] == index]


def is_path(option: Option) -> bool:
    value = option.value or ""
    if option.name in ("output", "error", "input"):
        return value.lower() not in ("", "none")
    if option.name in ("nodelist", "exclude"):
        return "/" in value
    return option.name in ("chdir", "nodefile", "export-file", "bbf", "container")


def user_value(group: Group, *names: str) -> str | None:
    """The value of the last of these options, which is the one that sbatch obeys."""
    values = [option.value for option in user_options(group) if option.name in names]
    return values[-1] if values else None


def with_overrides(group: Group) -> Group:
    """The group with the account, partition, QOS and walltime that its own sbatch options put in force."""
    time = user_value(group, "time")
    return msgspec.structs.replace(
        group,
        account=user_value(group, "account") or group.account,
        partition=user_value(group, "partition") or group.partition,
        qos=user_value(group, "qos") or group.qos,
        walltime_s=group.walltime_s if time is None else parse_time_s(time) or None,
    )


def refusal(option: object, why: str) -> InputError:
    return InputError(f"sbatch option {str(option)!r}: {why}.")


def _parse(entries: Iterable[str]) -> list[Option]:
    options: list[Option] = []
    for word in (word for entry in entries for word in _words(entry)):
        if re.match(r"--\w", word):
            name, equals, value = word[2:].partition("=")
            options.append(Option(_full_name(name), value if equals else None))
        elif re.match(r"-\w", word):
            options += _short_options(word)
        elif options and options[-1].value is None and options[-1].name not in _FLAGS:
            options[-1] = Option(options[-1].name, word)
        else:
            raise refusal(word, "it is not an option. Write it as in --sbatch=--constraint=bigmem")
    return options


def _words(entry: str) -> list[str]:
    if "\0" in entry:
        raise refusal(entry, "it holds a NUL character. Remove that")
    entry = entry.strip()
    # In a lone --name=value the value is literal, spaces and quotes included.
    if re.match(r"--[\w-]+=(?![\"'])", entry) and not re.search(r"\s--?[A-Za-z]", entry):
        return [entry]
    try:
        return shlex.split(entry)
    except ValueError:
        raise refusal(entry, "a quotation mark is not closed. Close it") from None


def _full_name(name: str) -> str:
    """sbatch takes any unambiguous start of a name. An unfamiliar name may be a site's plugin."""
    known = _FLAGS | WITH_VALUE
    candidates = sorted(full for full in known if full.startswith(name))
    if candidates and all(full.startswith(candidates[0]) for full in candidates):
        return candidates[0]
    return name


def _short_options(word: str) -> list[Option]:
    options: list[Option] = []
    for index, letter in enumerate(word[1:], start=2):
        if letter in SHORT_WITH_VALUE:
            return [*options, Option(SHORT_WITH_VALUE[letter], word[index:] or None)]
        if letter not in SHORT_FLAGS:
            raise refusal(word, f"-{letter} is not an option of sbatch. Use the option's long name")
        options.append(Option(SHORT_FLAGS[letter]))
    return options

"""Durations and sizes, as people type them and as Slurm reads them."""

import math
import re

from walkaway.common.errors import InputError

DURATION_MAX_S = 3650 * 86400
SIZE_MAX_BYTES = 1 << 50

_NUMBER = r"(?:[0-9]{1,18}(?:\.[0-9]{0,18})?|\.[0-9]{1,18})"
_UNIT_NAMES = {
    0.001: "ms",
    1: "s sec secs second seconds",
    60: "m min mins minute minutes",
    3600: "h hr hrs hour hours",
    86400: "d day days",
    604800: "w week weeks",
}
_UNIT_S = {name: seconds for seconds, names in _UNIT_NAMES.items() for name in names.split()}
_SIZE_LETTERS = "kmgtp"


def parse_duration(value: str | float, *, bare_unit_s: float = 60) -> float:
    """Seconds. A bare number counts minutes, as in Slurm, unless `bare_unit_s` says otherwise."""
    if isinstance(value, str):
        seconds = _text_seconds(value.strip().lower(), bare_unit_s)
    elif isinstance(value, int | float) and not isinstance(value, bool):
        seconds = min(value, 1e30) * bare_unit_s
    else:
        seconds = None
    if seconds is None or not seconds >= 0:
        raise InputError(f"{value!r:.80} is not a duration. Write it like 90s, 20m, 1h30m or 1-12:00:00.")
    if seconds > DURATION_MAX_S:
        raise InputError(f"{value!r:.80} is more than ten years. Write it with a unit, like 90s or 4h.")
    return float(seconds)


def clock_seconds(text: str) -> float | None:
    """A duration in one of Slurm's forms, such as 90, 1:30 or 2-12:00:00. None for any other text."""
    clock = re.fullmatch(rf"(?:([0-9]+)-)?([0-9]+(?::[0-9]+)?(?::{_NUMBER})?)", text)
    if not clock:
        return None
    days, parts = clock[1], [float(part) for part in clock[2].split(":")]
    # One or two parts start with minutes, but with hours after a count of days.
    units = (60, 1) if days is None and len(parts) < 3 else (3600, 60, 1)
    return int(days or 0) * 86400 + sum(part * unit for part, unit in zip(parts, units, strict=False))


def _text_seconds(text: str, bare_unit_s: float) -> float | None:
    if len(text) > 80:
        return None
    if re.fullmatch(_NUMBER, text):
        return float(text) * bare_unit_s
    if (seconds := clock_seconds(text)) is not None:
        return seconds
    if text.startswith("p"):
        n = _NUMBER
        iso = re.fullmatch(rf"p(?:{n}w)?(?:{n}d)?(?:t(?=.)(?:{n}h)?(?:{n}m)?(?:{n}s)?)?", text)
        text = text[1:].replace("t", "") if iso else ""
    term = rf"({_NUMBER}) *([a-z]+) *"
    terms = re.findall(term, text)
    if not terms or re.sub(term, "", text) or any(unit not in _UNIT_S for _, unit in terms):
        return None
    return sum(float(number) * _UNIT_S[unit] for number, unit in terms)


def parse_size(value: str | float) -> int:
    """Bytes. As in Slurm, units are powers of 1024 however they are spelled, and a bare number counts MiB."""
    size: float = -1
    if isinstance(value, str):
        if found := re.fullmatch(
            rf"({_NUMBER}) *(?:([{_SIZE_LETTERS}])(?:i?b|i)?|(b))?", value.strip().lower()
        ):
            size = float(found[1]) * (1 if found[3] else 1024 ** (_SIZE_LETTERS.index(found[2] or "m") + 1))
    elif isinstance(value, int | float) and not isinstance(value, bool):
        size = value * 1024**2
    if not size >= 0:
        raise InputError(f"{value!r:.80} is not a size. Write it like 512M or 8G.")
    if size > SIZE_MAX_BYTES:
        raise InputError(
            f"{value!r:.80} is more than a petabyte (a bare number counts MiB). Write it like 8G."
        )
    return math.ceil(size)


def format_duration(seconds: float) -> str:
    """As Slurm's --time takes it, rounded up to a second: 0:01:30, 4:00:00, 2-00:00:00."""
    minutes, second = divmod(max(0, math.ceil(seconds)), 60)
    hours, minute = divmod(minutes, 60)
    days, hour = divmod(hours, 24)
    return f"{days}-{hour:02}:{minute:02}:{second:02}" if days else f"{hour}:{minute:02}:{second:02}"


def format_size(size_bytes: float) -> str:
    """For people: 512M, 8G, 7.63G."""
    for power in range(len(_SIZE_LETTERS), 0, -1):
        if size_bytes >= 1024**power:
            number = f"{size_bytes / 1024**power:.2f}".rstrip("0").rstrip(".")
            return number + _SIZE_LETTERS[power - 1].upper()
    return f"{size_bytes:.0f}B"


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"

"""Checks of single values, shared by flags, files and Python. `where` names the value in messages."""

import re
from collections.abc import Iterable
from datetime import timedelta
from itertools import islice

from walkaway.common.errors import InputError
from walkaway.common.units import parse_duration, parse_size

Duration = str | float | timedelta
Size = str | float
Count = int | str

COUNT_MAX = 2**31 - 1
_SUGGESTION_CANDIDATES_MAX = 20_000


def suggest(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known word, with a space before it; empty if none is near."""
    from difflib import get_close_matches

    def plain(text: str) -> str:
        return re.sub(r"[\s-]+", "_", text[:100].strip().lower())

    by_plain = {plain(name): name for name in islice(known, _SUGGESTION_CANDIDATES_MAX)}
    near = get_close_matches(plain(word), by_plain, n=1, cutoff=0.7)
    near = near or [name for name in by_plain if len(word) > 2 and name.startswith(plain(word))]
    return f" Did you mean {by_plain[near[0]]!r}?" if near else ""


def to_count(value: object, where: str, *, least: int = 1, most: int = COUNT_MAX) -> int:
    number = value
    if isinstance(value, str) and re.fullmatch(r"[+-]?[0-9][0-9_]{0,20}(?:\.0*)?", value.strip()):
        number = int(value.strip().partition(".")[0].replace("_", ""))
    elif isinstance(value, float) and value.is_integer():
        number = int(value)
    if isinstance(number, bool) or not isinstance(number, int):
        raise InputError(f"{where}: {value!r:.80} is not a whole number.")
    if not least <= number <= most:
        bound = f"at least {least}" if number < least else f"at most {most:,}"
        raise InputError(f"{where}: must be {bound}, not {value!r:.80}.")
    return number


def to_switch(value: object, where: str) -> bool:
    """Text counts too, since it is all that a sweep or a spreadsheet can give."""
    word = str(value).strip().lower()
    if word not in ("true", "yes", "1", "false", "no", "0"):
        raise InputError(f"{where}: expected true or false, not {value!r:.80}.")
    return word in ("true", "yes", "1")


def to_amount(value: object, where: str) -> float:
    try:
        number = float(value) if isinstance(value, str | int | float) and not isinstance(value, bool) else 0
    except (ValueError, OverflowError):
        number = 0
    if not 0 < number < float("inf"):
        raise InputError(f"{where}: {value!r:.80} is not a number above zero.")
    return number


def to_seconds(value: Duration, where: str, *, bare_unit_s: float = 60, zero: bool = False) -> float:
    try:
        if isinstance(value, timedelta):
            seconds = parse_duration(value.total_seconds(), bare_unit_s=1)
        else:
            seconds = parse_duration(value, bare_unit_s=bare_unit_s)
    except InputError as error:
        raise InputError(f"{where}: {error}") from None
    if not seconds and not zero:
        raise InputError(f"{where}: must be longer than zero. Give a duration, or leave it out.")
    return seconds


def to_bytes(value: Size, where: str) -> int:
    try:
        return parse_size(value)
    except InputError as error:
        raise InputError(f"{where}: {error}") from None


def to_text(value: object, where: str) -> str:
    """Text that a process can be given and that can be stored."""
    if not isinstance(value, str):
        raise InputError(f"{where}: expected text, not {value!r:.80}.")
    if "\0" in value or (not value.isascii() and re.search("[\ud800-\udfff]", value)):
        raise InputError(f"{where}: {value!r:.80} holds a NUL or bytes that are not UTF-8. Remove them.")
    return value


def to_line(value: object, where: str) -> str:
    """Text that has to stay on one line, as in a batch script's header."""
    text = to_text(str(value) if type(value) is int else value, where).strip()
    if not text or re.search("[\x00-\x1f\x7f-\x9f\u2028\u2029]", text):
        raise InputError(f"{where}: {value!r:.80} must be one line of text, and not empty.")
    return text

"""Text files as people save them, and the TOML and JSON in them."""

import math
import os
import re
import sys
from typing import TYPE_CHECKING, Any

from walkaway.common.errors import InputError

if TYPE_CHECKING:
    from charset_normalizer import CharsetMatch

FILE_BYTES_MAX = 2 << 30
TOML_BYTES_MAX = 128 << 20
NESTING_MAX = 64

# Spaces other than the ordinary one, and characters with no width. They come with text copied from the web.
INVISIBLE = re.compile("[\u00a0\u00ad\u2000-\u200b\u200e\u200f\u202a-\u202f\u2060\ufeff]")

# The library stops trying Windows-1252 once UTF-16 seems to fit, so the two are never offered together.
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]
_ENCODINGS_WITH_NULS = ["utf_8", "utf_16", "utf_32", "utf_16_le", "utf_16_be"]
_OTHER_FORMATS = (
    (b"PK\x03\x04", "a zip archive or an Excel workbook. Unpack it, or save the sheet as CSV"),
    (b"\xd0\xcf\x11\xe0", "an Office document. Save it as plain text or CSV"),
    (b"\x1f\x8b", "compressed with gzip. Unpack it first"),
    (b"{\\rtf", "rich text. Save it as plain text"),
    (b"%PDF-", "a PDF. Give a plain text file"),
)


def origin_of(path: str) -> str:
    return "standard input" if path == "-" else path


def read_text(path: str, warnings: list[str] | None = None) -> str:
    """The text of a file, or of stdin for "-", with no byte order mark and with \\n for every line end."""
    origin = origin_of(path)
    text = _decode(_read_bytes(path, origin), origin, [] if warnings is None else warnings)
    if (at := text.find("\0")) >= 0:
        line = text.count("\n", 0, at) + 1
        raise InputError(f"{origin}, line {line}: a NUL byte, so this is not text. Save it as plain UTF-8.")
    if "\r" in text:
        text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    # Joining files with cat leaves their marks at the starts of lines.
    return text.lstrip("\ufeff").replace("\n\ufeff", "\n").removesuffix("\x1a")


def _read_bytes(path: str, origin: str) -> bytearray:
    too_large = f"{origin} is larger than {FILE_BYTES_MAX >> 20:,} MiB. Use a sweep, or `add` it in parts."
    data = bytearray()
    try:
        if path != "-" and os.stat(path).st_size > FILE_BYTES_MAX:
            raise InputError(too_large)
        stream = sys.stdin.buffer if path == "-" else open(path, "rb")  # noqa: SIM115
        try:
            while block := stream.read(1 << 20):
                data += block
                if len(data) > FILE_BYTES_MAX:
                    raise InputError(too_large)
                if b"\0" * 8 in block:  # Text in no encoding; _decode says so.
                    break
        finally:
            if path != "-":
                stream.close()
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot read {origin}: {getattr(error, 'strerror', error)}. Check the path."
        ) from None
    return data


def _decode(data: bytearray, origin: str, warnings: list[str]) -> str:
    for magic, what in _OTHER_FORMATS:
        if data.startswith(magic):
            raise InputError(f"{origin} is {what}.")
    from charset_normalizer import from_bytes

    encodings = _ENCODINGS_WITH_NULS if b"\0" in data else _ENCODINGS
    # Commands and tables are not prose, so no reading is dropped or preferred for how it scores as prose.
    matches = from_bytes(data, cp_isolation=encodings, threshold=math.inf, preemptive_behaviour=False)
    match = max(filter(_preference, matches), key=_preference, default=None)
    if match is not None and match.encoding != "cp1252":
        return str(match)
    valid_start = re.split("[\udc80-\udcff]", data.decode("utf-8", "surrogateescape"), maxsplit=1)[0]
    place = f"{origin}, line {valid_start.count(chr(10)) + 1}"
    if match is None or not data.decode("utf-8", "ignore").isascii():  # The second is a mix of encodings.
        raise InputError(f"{place}: not valid UTF-8 text. Save the whole file as UTF-8.")
    warnings.append(f"{place} is not UTF-8, so the file was read as Windows-1252.")
    return str(match)


def _preference(match: "CharsetMatch") -> float:
    """Which reading of the bytes to take. One with a preference of 0 is never taken."""
    if match.bom:
        return 4
    if match.encoding.startswith("utf_16"):
        # Nearly any bytes are valid UTF-16, but commands and tables have many Latin characters.
        start = str(match)[:2048]
        latin_share = len(start.encode("latin-1", "ignore").replace(b"\0", b"")) / len(start)
        return 2 + latin_share if latin_share > 0.25 else 0
    return 1 if match.encoding == "cp1252" else 2


def parse_json(text: str, origin: str) -> Any:
    import json

    def table(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        found = dict(pairs)
        if len(found) < len(pairs):
            last = {key: index for index, (key, _) in enumerate(pairs)}
            twice = next(key for index, (key, _) in enumerate(pairs) if last[key] != index)
            raise InputError(f"{origin}: the key {twice!r:.80} appears twice in one object. Keep one.")
        return found

    try:
        data = json.loads(text, object_pairs_hook=table)
    except RecursionError:
        raise _too_deep(origin) from None
    except json.JSONDecodeError as error:
        problem = f"line {error.lineno}, column {error.colno}: not valid JSON: {error.msg}"
        raise InputError(f"{origin}, {problem}.{_json_hint(text, error.pos)}") from None
    except ValueError:
        raise InputError(f"{origin}: a number has thousands of digits. Put it in quotes.") from None
    return _check_nesting(data, origin)


def _json_hint(text: str, at: int) -> str:
    rest = text[at : at + 40]
    if re.match(r",\s*[]}]", rest) or (
        rest[:1] in "]}" and text[max(0, at - 200) : at].rstrip().endswith(",")
    ):
        return " Remove the comma after the last item."
    if rest.startswith(("//", "/*", "#")):
        return " JSON has no comments; TOML does."
    if rest.startswith(tuple("'\u201c\u201d\u2018\u2019")):
        return ' Use straight double quotes (").'
    if rest.startswith("\\"):
        return " Write a backslash as two."
    return ' A file holds one object, with its jobs in a list under "jobs".' if rest.startswith("{") else ""


def parse_toml(text: str, origin: str) -> dict[str, Any]:
    import tomllib

    if len(text) > TOML_BYTES_MAX:
        raise InputError(f"{origin} is larger than {TOML_BYTES_MAX >> 20} MiB. Use a sweep, or JSON.")
    # The parser's time grows with the square of a dotted key's length.
    if re.search(rf"""(?m)^[ \t[]*+(?:[\w"' \t-]++\.){{{NESTING_MAX}}}""", text):
        raise _too_deep(origin)
    try:
        data = tomllib.loads(text)
    except RecursionError:
        raise _too_deep(origin) from None
    except ValueError as error:
        raise InputError(f"{origin}: not valid TOML: {error}.{_toml_hint(text, str(error))}") from None
    _check_nesting(data, origin)
    return data


def _toml_hint(text: str, problem: str) -> str:
    place = re.search(r"at line (\d+)", problem)
    line = text.rstrip("\n").split("\n")[int(place[1]) - 1 :][:1] if place else []
    if not line:
        return ""
    shown = f" The line is {line[0].strip()!r:.120}."
    if INVISIBLE.search(line[0]):
        return f"{shown} It holds an invisible character. Type an ordinary space in its place."
    if re.search("[\u201c\u201d\u2018\u2019]", line[0]):
        return f"{shown} Use straight quotes."
    if "\\" in problem or "scape" in problem:
        return f"{shown} Write a backslash as two, or put the text in 'single quotes'."
    return f"{shown} Text needs quotes around it." if "Invalid value" in problem else shown


def _check_nesting(data: Any, origin: str) -> Any:
    level = [data] if isinstance(data, dict | list) else []
    for _ in range(NESTING_MAX):
        level = [
            child
            for parent in level
            for child in (parent.values() if type(parent) is dict else parent)
            if type(child) is dict or type(child) is list
        ]
    if level:
        raise _too_deep(origin)
    return data


def _too_deep(origin: str) -> InputError:
    return InputError(f"{origin} is nested more than {NESTING_MAX} levels deep; a workflow needs about five.")

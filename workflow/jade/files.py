"""JSON and TOML files, told apart by their extension as JADE does."""

import json
import os
import re
from collections.abc import Iterator
from typing import Any

from walkaway.common.atomic_file import replace_file
from walkaway.common.errors import InputError
from walkaway.common.text import parse_json, parse_toml, read_text

FilePath = str | os.PathLike[str]


def is_toml(path: FilePath) -> bool:
    extension = os.path.splitext(path)[1].lower()
    if extension not in (".json", ".toml"):
        raise InputError(f"{os.fspath(path)}: the name must end in .json or .toml, which picks the format.")
    return extension == ".toml"


def load_data(path: FilePath) -> Any:
    parse = parse_toml if is_toml(path) else parse_json
    return parse(read_text(os.fspath(path)), os.fspath(path))


def dump_data(data: Any, path: FilePath, indent: int | None = 2) -> None:
    write_text(path, format_toml(data) if is_toml(path) else format_json(data, indent))


def format_json(data: Any, indent: int | None = 2) -> str:
    return json.dumps(data, indent=indent, default=_json_value) + "\n"


def _json_value(value: object) -> Any:
    import datetime

    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, set | frozenset):
        return sorted(value, key=str)
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if hasattr(value, "tolist"):  # NumPy's numbers and arrays.
        return value.tolist()
    raise InputError(f"{value!r:.80} cannot be written to a config. Use text, numbers, lists and dicts.")


def format_toml(data: Any) -> str:
    """Only the plainest TOML, one value a line, because JADE's parser predates TOML 1.0."""
    if not isinstance(data, dict):
        raise InputError("TOML cannot hold a list at the top level. Give a name that ends in .json.")
    return "\n".join(_toml_table(json.loads(format_json(data, None)), "")).lstrip("\n") + "\n"


def _toml_table(table: dict[str, Any], prefix: str) -> Iterator[str]:
    nested = []
    for key, value in table.items():
        if isinstance(value, dict):
            nested.append(("[{}]", key, value))
        elif value and isinstance(value, list) and all(isinstance(item, dict) for item in value):
            nested += [("[[{}]]", key, item) for item in value]
        elif value is not None:
            yield f"{_toml_key(key)} = {_toml_value(value)}"
    for header, key, value in nested:
        yield "\n" + header.format(prefix + _toml_key(key))
        yield from _toml_table(value, f"{prefix}{_toml_key(key)}.")


def _toml_key(key: str) -> str:
    return key if re.fullmatch(r"[A-Za-z0-9_-]+", key) else _toml_value(key)


def _toml_value(value: Any) -> str:
    if value is None:
        raise InputError("TOML cannot hold a null inside a list. Give a name that ends in .json.")
    if isinstance(value, list):
        return f"[{', '.join(map(_toml_value, value))}]"
    if isinstance(value, dict):
        pairs = (f"{_toml_key(key)} = {_toml_value(item)}" for key, item in value.items() if item is not None)
        return f"{{{', '.join(pairs)}}}"
    if isinstance(value, float):
        return repr(value)
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def write_text(path: FilePath, text: str) -> None:
    """Replaces the file in one step, so that a full disk or a kill leaves the old one whole."""
    try:
        replace_file(os.path.realpath(path), text.encode(), 0o666, keep_mode=True)
    except (OSError, UnicodeError) as error:
        problem = getattr(error, "strerror", error)
        raise InputError(f"Cannot write {os.fspath(path)}: {problem}. Check the path.") from None

"""Reads what `submit` and `add` are given: a commands file, a workflow file or a JADE config."""

import os
import re

from walkaway.common.errors import InputError
from walkaway.common.gc_pause import collector_paused
from walkaway.common.text import origin_of, parse_json, parse_toml, read_text
from walkaway.workflow.read.commands_file import read_commands
from walkaway.workflow.spec.spec import SourceFile, WorkflowSpec

# A command can start with a brace or a bracket too, but not like these.
_JSON_START = r"""\s*(?:\{\s*(?:"(?:[^"\\\n]|\\.)*"\s*:|\}\s*\Z)|\[\s*\{|\["[^\n]*",)"""
_TOML_HEADING = (
    r"\[(?:\[(?: *jobs *|[A-Za-z_]\w*)\]\]|(?:group|sweep)s?\.[^\n]*\]|jobs?\])[ \t]*(?:#.*)?$|jobs += *\["
)


@collector_paused()
def read_workflow(path: str, *, local: bool = False) -> WorkflowSpec:
    """The path "-" is standard input. The format follows from the name's ending, or else the content."""
    origin, ending = origin_of(path), os.path.splitext(path)[1].lower()
    if ending in (".yaml", ".yml"):
        raise InputError(f"{origin}: YAML is not read. Write the workflow as TOML or JSON.")
    warnings: list[str] = []
    text = read_text(path, warnings)
    if not text or text.isspace():
        raise InputError(f"{origin} is empty, so nothing was submitted.")
    if ending == ".json" or re.match(_JSON_START, text):
        spec = _from_data(parse_json(text, origin), path, local)
    elif ending == ".toml" or _looks_like_toml(text):
        spec = _from_data(parse_toml(text, origin), path, local)
    else:
        spec = WorkflowSpec(origin=origin, commands=read_commands(text, origin, warnings))
    if path == "-":
        spec.name = spec.name or "stdin"
    elif os.path.isfile(path) and os.path.abspath(path).isprintable():  # A pipe cannot be read again.
        spec.file = SourceFile.of(path, text)
    spec.warnings = warnings + spec.warnings
    return spec


def _looks_like_toml(text: str) -> bool:
    return bool(re.search(rf"(?m)^[ \t]*(?:{_TOML_HEADING})", text[: 1 << 20]))


def _from_data(data: object, path: str, local: bool) -> WorkflowSpec:
    from walkaway.workflow.jade.config import is_jade_config, to_spec
    from walkaway.workflow.read.from_dict import workflow_from_table

    if isinstance(data, dict) and is_jade_config(data):
        return to_spec(data, origin_of(path), local=local)
    table = {"jobs": data} if isinstance(data, list) else data
    return workflow_from_table(table, origin_of(path), os.path.dirname(path) or None)

"""HTML by functions. Whatever is not Markup is escaped, so users' text stays text.

A template engine would take longer to import than a small report takes to write.
"""

import os
import re
from collections.abc import Iterable, Sequence

import msgspec

_ESCAPES = {ord(char): f"&#{ord(char)};" for char in "&<>\"'"} | {
    code: f"\\x{code:02x}" for code in (*range(32), 127) if chr(code) not in "\t\n"
}


class Markup(str):
    __slots__ = ()


def join(parts: Iterable[str]) -> Markup:
    return Markup("".join(part if isinstance(part, Markup) else part.translate(_ESCAPES) for part in parts))


def tag(name: str, *children: str, **attributes: str) -> Markup:
    """`name` may carry classes, as in "div.card.wide"."""
    element, *classes = name.split(".")
    if classes:
        attributes["class"] = " ".join(classes)
    pairs = "".join(f' {key}="{value.translate(_ESCAPES)}"' for key, value in attributes.items())
    return Markup(f"<{element}{pairs}>{join(children)}</{element}>")


def table(titles: Sequence[str], rows: Iterable[Sequence[str]], numeric: Sequence[bool]) -> Markup:
    def line(cell: str, texts: Sequence[str]) -> Markup:
        names = (f"{cell}.n" if right else cell for right in numeric)
        return tag("tr", *(tag(name, text) for name, text in zip(names, texts, strict=True)))

    body = tag("tbody", *(line("td", row) for row in rows))
    return tag("div.scroll", tag("table", tag("thead", line("th", titles)), body))


def document(title: str, body: Markup, data: object) -> str:
    """One file, with the style, the script and the script's data inside."""
    parts = {
        "title": join([title]),
        "body": body,
        "data": msgspec.json.encode(data).decode().replace("<", "\\u003c"),
        "style": _asset("page.css"),
        "script": "".join(map(_asset, ("chart.js", "timeline.js", "plots.js"))),
    }
    return re.sub(r"\{\{(\w+)\}\}", lambda found: parts[found[1]], _asset("page.html"))


def _asset(name: str) -> str:
    with open(os.path.join(os.path.dirname(__file__), name), encoding="utf-8") as file:
        return file.read()

"""What MkDocs needs to build a site from pages that are written to be read in the repository."""

import re
from pathlib import Path
from typing import Any


def on_config(config: Any) -> None:
    """The navigation is that of index.md."""
    sections = Path(config.docs_dir, "index.md").read_text().split("\n## ")[1:]
    config.nav = [{"Contents": "index.md"}]
    for section in sections:
        links = re.findall(r"(?m)^- \[(.*?)\]\((.*?)\)", section)
        config.nav.append({section.partition("\n")[0]: [{title: page} for title, page in links]})


def on_page_markdown(markdown: str, **_: Any) -> str:
    """The site has no source files, so a link to one becomes its path."""

    def as_path(link: re.Match[str]) -> str:
        label, path = link.groups()
        return f"`{path}`" if label.strip("`") in path else f"{label} (`{path}`)"

    return re.sub(r"\[([^\[\]]*)\]\(\.\./([^)#]*)[^)]*\)", as_path, markdown)

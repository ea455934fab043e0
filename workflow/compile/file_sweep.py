"""A sweep's `files`: a pattern such as data/{s}.txt, which gives a row for each file that it matches."""

import glob
import re

from walkaway.common.errors import InputError
from walkaway.common.values import to_text
from walkaway.workflow.compile.file_tree import FileTree, check_utf8, clean_path
from walkaway.workflow.model.batch import Axis
from walkaway.workflow.model.template import names_in, parse_template

_WILDCARDS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*"}


class FilePattern:
    def __init__(self, text: str, where: str) -> None:
        self.text, self._where = to_text(text, where), where
        self._names = list(dict.fromkeys(names_in(text)))
        self._glob, expression = "", ""
        for piece in parse_template(clean_path(text), lambda name: (0, self._names.index(name))):
            if isinstance(piece, str):
                for word in re.split(r"(\*\*/|\*\*|\*)", piece):
                    self._glob += word if word in _WILDCARDS else glob.escape(word)
                    expression += _WILDCARDS.get(word) or re.escape(word)
            else:
                group = f"value{piece.column}"
                self._glob += "?*"
                expression += f"(?P={group})" if f"(?P<{group}>" in expression else f"(?P<{group}>[^/]+)"
        self.match = re.compile(expression, re.DOTALL).fullmatch

    def axis(self, folder: str, *, with_path: bool) -> Axis:
        """Without the path as a column, files that differ only where the pattern has * give one row."""
        try:
            paths = FileTree().matches(folder, self._glob, with_folders=True)
            found = [match for match in map(self.match, paths) if match]
            check_utf8(match[0] for match in found)
        except InputError as error:
            raise InputError(f"{self._where}: {error}") from None
        if not found:
            raise InputError(
                f"{self._where}: no file matches {self.text!r:.200}, seen from {folder}. Check the pattern. "
                "If other jobs make these files, use the sweep of those jobs."
            )
        if with_path and "files" not in self._names:
            names, rows = [*self._names, "files"], [(*match.groups(), match[0]) for match in found]
        else:
            names, rows = self._names, list(dict.fromkeys(match.groups() for match in found))
        return Axis(names, [list(column) for column in zip(*rows, strict=True)])

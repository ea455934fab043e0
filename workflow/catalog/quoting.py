"""Puts a sweep's values into a bash command so that each reaches the program as literal text.

Plain values go in as they are. Others are quoted for the place where they stand. In a command with nested
parts, such as $(...) or a here-document, they go through shell variables, whose content bash never reads as
syntax: so even where the scan misjudges a place, no value can become code.
"""

import re
import shlex
from typing import Literal

from walkaway.workflow.model.template import printf_form

Place = Literal["bare", "single", "ansi", "double", "heredoc", "comment", "arithmetic"]

_HOLE = "\0"  # Stands for a value while a command is scanned; no command can hold one.
_WORD_ENDS = " \t\n;&|()<>"
is_plain = re.compile(r"[\w@%+:./-]+").fullmatch
_HAZARD = re.compile(r"(?:\\|\$[A-Za-z_]\w*)\x00|\x00[<>]")
_NESTING = re.compile(r"[`(]|<<|\$[{\[]")
_HEREDOC = re.compile(r"""<<(-?)[ \t]*((?:'[^'\x00]*'|"[^"\x00]*"|\\[^\x00]|[^\s;&|()<>'"\\\x00])+)""")
_VARIABLE_BEFORE_HOLE = re.compile(r"\$([A-Za-z_]\w*)(?=\x00)")
_PARAMETER_HEAD = re.compile(r"\$\{[#!]?(?:\w+|[@*])(?:\[[\w@*]*\])?(?::?[-=+?]|[#%/^,])")
_CASE_WORD = re.compile(r"case(?=\s+\S.*?\sin\s)|esac(?![^\s;&|)])", re.DOTALL)
_BACKTICKS = re.compile(r"`((?:\\.|[^`\\])*+)`", re.DOTALL)


class CommandForm:
    """A command, given as the text around its values. Raises ValueError if it cannot be taken apart."""

    def __init__(self, literals: list[str], shell: bool) -> None:
        text = _HOLE.join(literals)
        self._words = None if shell else [word.split(_HOLE) for word in shlex.split(text)]
        scan = _Scan(text if shell and _HOLE in text else "")
        try:
            scan.commands()
        except RecursionError:
            raise ValueError("it is nested too deeply") from None
        self.places = scan.places
        self._delimiters = scan.delimiters
        self._nests = bool(_NESTING.search(text))
        self._plain_form = None if _HAZARD.search(text) else printf_form(literals)
        self._quoted_form = printf_form("".join(scan.out).split(_HOLE))

    def fill(self, values: tuple[str, ...]) -> str:
        if self._words is not None:
            left = iter(values)
            return shlex.join(
                word[0] + "".join(next(left) + rest for rest in word[1:]) for word in self._words
            )
        if self._plain_form is not None and all(map(self._needs_no_quotes, values)):
            return self._plain_form % values
        variables: dict[str, str] = {}
        quoted = [
            value
            if self._plain_form is not None and self._needs_no_quotes(value)
            else _quote(value, place, variables if self._nests else None)
            for value, place in zip(values, self.places, strict=True)
        ]
        assignments = "".join(f"{name}={shlex.quote(value)}; " for value, name in variables.items())
        return assignments + self._quoted_form % tuple(quoted)

    def _needs_no_quotes(self, value: str) -> bool:
        # Even a plain value could spell the end of a here-document.
        return bool(is_plain(value)) and value not in self._delimiters


def _quote(value: str, place: Place, variables: dict[str, str] | None) -> str:
    if place in ("comment", "arithmetic"):  # Compiling refuses arithmetic on a value that is not plain.
        return value if is_plain(value) else "_"
    if variables is not None:
        reference = "${" + variables.setdefault(value, f"_walkaway_{len(variables) + 1}") + "}"
        if place in ("double", "heredoc"):
            return reference
        word = f'"{reference}"'
    elif place == "double":
        return re.sub(r'[\\"$`]', r"\\\g<0>", value)
    else:
        inside = value.replace("'", "'\\''")
        if place == "single":
            return inside
        word = f"'{inside}'"
    return {"bare": word, "single": f"'{word}'", "ansi": f"'{word}$'"}[place]


class _Scan:
    """Copies a command to `out`, rewritten where a value needs it, and notes where each value stands."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.at = 0
        self.out: list[str] = []
        self.places: list[Place] = []
        self.delimiters = ""

    def commands(self, closer: str = "") -> None:
        text, depth, cases, in_word = self.text, 0, 0, False
        heredocs: list[tuple[re.Match[str], int]] = []
        while self.at < len(text):
            char = text[self.at]
            word_start, in_word = not in_word, char not in _WORD_ENDS
            if char == closer and not depth and not cases:
                self._copy(1)
                return
            if text.startswith("\\\n", self.at):
                in_word = not word_start
                self._copy(2)
            elif char == "#" and word_start:
                self._copy_to(text.find("\n", self.at), "comment")
            elif word_start and (word := _CASE_WORD.match(text, self.at)):
                cases = cases + 1 if word[0] == "case" else max(0, cases - 1)
                self._copy(4)
            elif word_start and text.startswith("((", self.at):
                self._arithmetic("(", ")")
            elif text.startswith("<<<", self.at):
                self._copy(3)
            elif heredoc := _HEREDOC.match(text, self.at):
                heredocs.append((heredoc, len(self.out)))
                self._copy(len(heredoc[0]))
            elif char == "\n":
                self._copy(1)
                while heredocs:
                    self._heredoc(*heredocs.pop(0))
            else:
                depth = max(0, depth + (char == "(") - (char == ")"))
                self._word_piece()

    def _word_piece(self, in_quotes: bool = False) -> None:
        text, char = self.text, self.text[self.at]
        if text.startswith("\\" + _HOLE, self.at):
            self.at += 1  # It escaped the brace, which is gone.
        elif char == "'" and not in_quotes:
            end = text.find("'", self.at + 1)
            self._copy_to(end + 1 if end > 0 else -1, "single")
        elif text.startswith("$'", self.at) and not in_quotes:
            self._copy(2)
            self._quoted("ansi", "'")
        elif char == '"':
            self._copy(1)
            self._quoted("double", '"')
        else:
            self._piece("bare", in_quotes)

    def _quoted(self, place: Place, closer: str) -> None:
        while self.at < len(self.text) and self.text[self.at] != closer:
            self._piece(place, True)
        self._copy(1)

    def _piece(self, place: Place, in_quotes: bool) -> None:
        text, at = self.text, self.at
        if text[at] == _HOLE:
            self._copy_to(at + 1, place)
        elif text.startswith("\\" + _HOLE, at):
            self.out.append("\\")  # It was literal before a brace, and must stay so before any value.
            self._copy(1)
        elif text[at] == "\\":
            self._copy(2)
        elif place == "ansi" or text[at] not in "$`":
            self._copy(1)
        elif backticks := _BACKTICKS.match(text, at):
            self._copy(1)
            self._inside(backticks[1]).commands()
            self.at = backticks.end() - 1
            self._copy(1)
        elif text.startswith(("$((", "$["), at):
            self._copy(1)
            self._arithmetic(*("[", "]") if text[at + 1] == "[" else ("(", ")"))
        elif text.startswith("$(", at):
            self._copy(2)
            self.commands(closer=")")
        elif head := _PARAMETER_HEAD.match(text, at):
            self._copy(len(head[0]))
            while self.at < len(text) and text[self.at] != "}":
                self._word_piece(in_quotes and head[0][-1] in "-=+?")
            self._copy(1)
        elif text.startswith("${", at):  # A name, a subscript or an offset.
            self._copy(1)
            self._arithmetic("{", "}")
        elif variable := _VARIABLE_BEFORE_HOLE.match(text, at):
            self.out.append("${" + variable[1] + "}")
            self.at = variable.end()
        else:
            self._copy(2 if text.startswith("$$", at) else 1)

    def _arithmetic(self, opener: str, closer: str) -> None:
        depth, end = 0, self.at
        while end < len(self.text) and (depth or end == self.at):
            depth += (self.text[end] == opener) - (self.text[end] == closer)
            end += 1
        self._copy_to(end, "arithmetic")

    def _heredoc(self, opening: re.Match[str], opening_at: int) -> None:
        dash, delimiter = opening[1], "".join(shlex.split(opening[2]))
        self.delimiters += delimiter + "\n"
        tabs = r"\t*" if dash else ""
        closing = re.compile(rf"^{tabs}{re.escape(delimiter)}$", re.MULTILINE).search(self.text, self.at)
        body = self.text[self.at : closing.start() if closing else None]
        last_line = closing[0] if closing else ""
        self.at = closing.end() if closing else len(self.text)
        if _HOLE in body and delimiter != opening[2]:  # Quoted, so no variable would be expanded in it.
            last_line = "WALKAWAY_END"
            while last_line in body:
                last_line += "_"
            self.out[opening_at] = f"<<{dash}{last_line}"
            body = re.sub(r"[\\$`]", r"\\\g<0>", body if closing else body.removesuffix("\n") + "\n")
        if _HOLE in body:
            self._inside(body)._quoted("heredoc", "")
        else:
            self.out.append(body)
        self.out.append(last_line)
        self._copy(1)

    def _inside(self, text: str) -> "_Scan":
        inner = _Scan(text)
        inner.out, inner.places = self.out, self.places
        self.delimiters += text if "<<" in text else ""
        return inner

    def _copy(self, length: int) -> None:
        self.out.append(self.text[self.at : self.at + length])
        self.at += length

    def _copy_to(self, end: int, place: Place) -> None:
        self._copy((end if end >= 0 else len(self.text)) - self.at)
        self.places += [place] * self.out[-1].count(_HOLE)

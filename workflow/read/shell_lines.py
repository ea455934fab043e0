"""Finds where bash would end a command, and what is still open there."""

import re
from collections.abc import Iterator

from msgspec import Struct

from walkaway.common.errors import InputError

_CLOSERS = {"if": "fi", "case": "esac", "{": "}"} | dict.fromkeys(("for", "while", "until", "select"), "done")
_BEFORE_A_COMMAND = frozenset(("then", "else", "elif", "do", "!", "time"))
_TOKEN = re.compile(
    r"""(?P<join>\\\n)
    |(?P<space>[ \t]+)
    |(?P<redirection><<<|[<>]&|&>>?|>\||<<-?|[<>](?!\())
    |(?P<separator>\n|&&|\|[|&]?|;;?&?|&)
    |(?P<parenthesis>\([ \t]*\)|\$?\(\(|[$<>]?\(|\))
    |(?P<quoted>\$\$|\$'(?:[^'\\\n]|\\.)*+'|'(?:[^'\\\n]|\\\n?)*+'|`(?:[^`\\\n]|\\.)*+`|\\.)
    |(?P<opener>\$[{\[]|["'`])
    |(?P<word>[^ \t\n<>&|;()$'"`\\]+|.)""",
    re.VERBOSE | re.DOTALL,
)
# Inside "...", ${...} and $[...], most characters mean nothing.
_INNER_CLOSERS = {'"': '"', "${": "}", "$[": "]"}
_INNER_TEXT = {
    '"': re.compile(r"""[^"$`\\\n]+|\$(?![({\[$])"""),
    "${": re.compile(r"""[^}"'$`\\\n]+"""),
    "$[": re.compile(r"""[^\]"'$`\\\n]+"""),
}
_WORD_ENDS = " \t\n;&|()<>"
# The end of these is found without a scan: a command whose backslashes all join lines, outside any quote or
# comment, and a line that has nothing to continue it.
_SIMPLE = re.compile(
    r"""(?:[^'"`\\#&|\n]++|\\\n|[&|]++(?=[ ]*+(?:\\\n[ ]*+)?[\w./])|'[^'\n]*+'|"[^"`\\(\n]*+")*+(?=\n|\Z)
    |(?:[^\\&|\n]++|\\\S|\\[ ]++(?=\S)|[&|]++(?=[ ]*+[^\s\#])|(?<![&|])&(?!&))*+(?=\n|\Z)""",
    re.VERBOSE,
)


class Command(Struct):
    text: str  # Without the backslashes and line ends that joined its lines.
    end: int  # Where it ends in the text that was scanned.
    steps: list[tuple[str, str]]  # Its outermost commands, each after the operator that precedes it.
    unclosed: str  # The first quote, bracket, keyword or operator that waits for more text, if any.
    in_background: bool  # It ends in "&".


def scan(text: str, start: int = 0) -> Command:
    """Reads to the first line end that neither a backslash nor an operator such as && continues."""
    stack: list[str] = []
    pieces: list[str] = []
    steps: list[tuple[str, str]] = []
    step_start, operator, waiting, here_document = 0, "", "", ""
    at, command_start, word_start = start, True, True

    def end_step() -> None:
        if step := "".join(pieces[step_start:]).strip():
            steps.append((operator, step))

    while at < len(text):
        inside = stack[-1] if stack else ""
        if inside in _INNER_CLOSERS:
            plain = _INNER_TEXT[inside].match(text, at)
            if plain or text[at] == _INNER_CLOSERS[inside]:
                pieces.append(plain[0] if plain else _INNER_CLOSERS[stack.pop()])
                at += len(pieces[-1])
                command_start = word_start = False
                continue
        found = _TOKEN.match(text, at)
        assert found
        kind, token = found.lastgroup, found[0]
        if token == "\n" and not waiting:
            break
        if token[0] == "#" and word_start and inside != "((":
            line_end = text.find("\n", at)
            token = text[at : line_end if line_end >= 0 else None]
            if not stack:
                end_step()
                step_start = len(pieces) + 1
        elif kind == "join":
            at += 2
            continue
        elif kind == "space" or token == "\n":
            word_start = True
        elif kind == "separator":
            if not stack:
                end_step()
                step_start, operator = len(pieces) + 1, token
            waiting = token if token in ("&&", "||", "|", "|&") else ""
            command_start, word_start = not token.startswith(";;"), True
        elif kind == "redirection":
            if token in ("<<", "<<-") and inside != "((":
                here_document = "<<"
            waiting, command_start, word_start = "", False, True
        elif kind == "parenthesis":
            is_array = token == "(" and not word_start
            word_start = _parenthesis(token, stack, word_start)
            waiting, command_start = "", word_start and not is_array
        else:
            whole_word = kind == "word" and word_start and text[found.end() : found.end() + 1] in _WORD_ENDS
            is_keyword = whole_word and inside != "((" and _keyword(token, stack, command_start)
            if kind == "opener":
                stack.append(token)
            waiting = "\\" if token == "\\" else ""
            command_start, word_start = is_keyword, False
        pieces.append(token)
        at += len(token)
    end_step()
    in_background = (
        next((piece for piece in reversed(pieces) if piece.strip() and piece[0] != "#"), "") == "&"
    )
    unclosed = waiting or here_document or (stack[0] if stack else "")
    return Command("".join(pieces), at, steps, unclosed, in_background)


def _parenthesis(token: str, stack: list[str], word_start: bool) -> bool:
    """Opens or closes one, and returns whether a new word starts after it."""
    inside = stack[-1] if stack else ""
    if token == ")":
        if inside.endswith("("):
            return stack.pop() in ("(", "((")
    elif token.endswith("(("):
        stack += ["$(" if token[0] == "$" else "(", "(("]
    elif token == "(" and inside == "((":
        stack.append("((")
    elif token == "(":
        stack.append("(" if word_start else "$(")  # An array or a pattern is part of a word.
    elif token.endswith("("):
        stack.append("$(")
    return True


def _keyword(word: str, stack: list[str], command_start: bool) -> bool:
    """Opens or closes a compound command, and returns whether another keyword may follow."""
    if stack and word == _CLOSERS.get(stack[-1]) and (command_start or word == "esac"):
        stack.pop()
        return True
    if command_start and word in _CLOSERS:
        stack.append(word)
        return word in ("if", "while", "until", "{")
    return word == "]]" or (command_start and word in _BEFORE_A_COMMAND)


def numbered_commands(text: str, origin: str) -> Iterator[tuple[int, str]]:
    """Each command with the number of its first line. Lines are joined where bash joins them."""
    at, number = 0, 1
    while at < len(text):
        if simple := _SIMPLE.match(text, at):
            command, end = simple[0].replace("\\\n", ""), simple.end()
        else:
            scanned = scan(text, at)
            command, end = scanned.text, scanned.end
        last_line = number + text.count("\n", at, end)
        stripped = command.strip()
        if stripped.endswith("\\") and scan(stripped).unclosed == "\\":
            if not command.endswith("\\"):
                raise InputError(
                    f"{origin}, line {last_line}: a space follows the last backslash. Remove the space to "
                    "continue the command on the next line, or put it in quotes."
                )
            stripped = stripped[:-1].rstrip()  # The file ends here, so there is nothing to join.
        if stripped and stripped[0] != "#":
            yield number, stripped
        at, number = end + 1, last_line + 1

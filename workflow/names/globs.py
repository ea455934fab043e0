"""Globs that can be fed a name piece by piece, so that a sweep's names need not be spelled out."""

import re
from collections.abc import Callable, Iterable, Sequence
from itertools import groupby, takewhile

# A token is a literal character, a test of one character, or None for `*`.
Token = str | Callable[[str], object] | None

EDGE = "\0"  # Marks where a name starts or ends. No name holds it.

_TOKEN = re.compile(r"\[!?+\]?+[^\]]*+\]|.", re.DOTALL)


def has_wildcard(text: str) -> bool:
    return "*" in text or "?" in text or ("[" in text and any(map(callable, glob_tokens(text))))


def glob_tokens(text: str) -> list[Token]:
    return [_token(piece) for piece in _TOKEN.findall(text)]


def _token(piece: str) -> Token:
    if piece == "*":
        return None
    if piece == "?":
        return bool
    if len(piece) == 1:
        return piece
    negated = piece[1] == "!"
    spans = re.findall(r"(.)(?:-(.))?", piece[1 + negated : -1], re.DOTALL)
    return lambda char: negated != any(low <= char <= (high or low) for low, high in spans)


def interleave(literals: Sequence[Iterable[Token]], values: Sequence[Iterable[Token]]) -> "Glob":
    tokens = list(literals[0])
    for value, literal in zip(values, literals[1:], strict=True):
        tokens += [*value, *literal]
    return Glob(tokens)


class Glob:
    """A state has a bit for each token that could come next; 0 means that nothing can match any more.

    Lone surrogates, which no name holds, stand for unknown text: only `*` and the same surrogate match one.
    """

    def __init__(self, tokens: Iterable[Token]) -> None:
        self._tokens: list[Token] = []
        for token in tokens:
            if token is not None or self._tokens[-1:] != [None]:
                self._tokens.append(token)
        self._stars = sum(1 << at for at, token in enumerate(self._tokens) if token is None)
        self._end = 1 << len(self._tokens)
        self._last_star = self._stars & (self._end >> 1)
        self._masks: dict[str, int] = {}
        self.start = 1 | (self._stars & 1) << 1

    def feed(self, state: int, text: str) -> int:
        stars, masks = self._stars, self._masks
        for char in text:
            if not state or state & self._last_star:
                break
            mask = masks.get(char)
            if mask is None:
                mask = masks[char] = self._mask(char)
            state = (state & mask) << 1 | state & stars
            state |= (state & stars) << 1
        return self._last_star | self._end if state & self._last_star else state

    def accepts(self, state: int) -> bool:
        return bool(state & self._end)

    def matched_state(self, state: int) -> int:
        """At the end of a name: one and the same state for every match, and otherwise 0."""
        return state & self._end

    def accepts_any_more(self, state: int) -> bool:
        return bool(state & self._last_star)

    def literal_ahead(self, state: int) -> str:
        """Text that has to come next."""
        ahead = ""
        if state.bit_count() == 1:
            for token in self._tokens[state.bit_length() - 1 :]:
                if not isinstance(token, str):
                    break
                ahead += token
        return ahead

    def longest_literal(self) -> str:
        runs = "".join(token if isinstance(token, str) else "\0" for token in self._tokens)
        return max(runs.split("\0"), key=len)

    def literals(self) -> list[str]:
        """The runs of plain text. One that must start or end the name has EDGE on that side."""
        runs = groupby([EDGE, *self._tokens, EDGE], lambda token: isinstance(token, str))
        texts = ("".join(map(str, run)) for is_text, run in runs if is_text)
        return [text for text in texts if text != EDGE]

    def literal_end(self) -> str:
        """Text that has to come last."""
        end = takewhile(lambda token: isinstance(token, str), reversed(self._tokens))
        return "".join(map(str, end))[::-1]

    def _mask(self, char: str) -> int:
        known = not "\ud800" <= char <= "\udfff"
        return sum(
            1 << at
            for at, token in enumerate(self._tokens)
            if token == char or (known and callable(token) and token(char))
        )

"""Keeps users' text from driving a terminal."""

_CONTROLS = {code: f"\\x{code:02x}" for code in (*range(32), *range(127, 160))}
REORDERING = {code: f"\\u{code:04x}" for code in (*range(0x2028, 0x202F), *range(0x2066, 0x206A))}
_UNDECODED = {0xDC00 + byte: f"\\x{byte:02x}" for byte in range(128, 256)}  # Of a path that is not UTF-8.
_ON_ONE_LINE = _CONTROLS | REORDERING | _UNDECODED | {10: "\\n", 9: "\\t"}
_ON_LINES = {code: text for code, text in _ON_ONE_LINE.items() if code not in (9, 10)}


def escape_control_chars(text: str, *, one_line: bool = False) -> str:
    """Without the control characters that would let a job's name or output drive the terminal."""
    return text if text.isprintable() else text.translate(_ON_ONE_LINE if one_line else _ON_LINES)

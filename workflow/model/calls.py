"""Python calls as they are stored: a job's command, and the file that holds what the command names."""

import sys
from typing import NamedTuple

from msgspec import Struct

PYTHON_VERSION = f"{sys.implementation.name} {sys.version_info.major}.{sys.version_info.minor}"
FRESH_PROCESS = " fresh_process"  # It ends the command of a call that shares its process with no other.


class CallsFile(Struct, omit_defaults=True):
    """The pickles of consecutive calls, by the digests in their commands. JSON holds them as base64."""

    python: str  # Pickled code runs only on the version that made it.
    import_path: tuple[str, ...]
    functions: dict[str, bytes] = {}
    stored_earlier: dict[str, str] = {}  # For each of the other functions, the file under jobs/ that has it.
    arguments: dict[str, bytes] = {}


class CallCommand(NamedTuple):
    function_name: str
    code: str
    arguments: str
    fresh_process: bool

    def text(self) -> str:
        text = f"{self.function_name}() code={self.code} args={self.arguments}"
        return text + FRESH_PROCESS if self.fresh_process else text

    @classmethod
    def parse(cls, text: str) -> "CallCommand":
        name, code, arguments, *flags = text.split(" ")
        return cls(name[:-2], code.removeprefix("code="), arguments.removeprefix("args="), bool(flags))


def calls_file_name(batch: str, number: int) -> str:
    return f"{batch}/calls-{number}.json"

"""Packs the functions and arguments of a batch's Python calls into a few files."""

from collections.abc import Iterator

import msgspec
from msgspec.structs import replace

from walkaway.workflow.compile.parts import ListedPart, Part
from walkaway.workflow.model.calls import PYTHON_VERSION, CallsFile, calls_file_name
from walkaway.workflow.model.jobs import CHUNK_JOBS_MAX, Context
from walkaway.workflow.spec.spec import CallSpec, Entries

FILE_BYTES = 2 << 20  # A worker reads a whole file for one call, so no call is added past this size.


class CallsFiles:
    def __init__(self, batch: str, entries: Entries, parts: list[Part]) -> None:
        """Gives each call in `parts` its file and its parameters."""
        self.files: dict[str, CallsFile] = {}
        self.function_files: dict[str, str] = {}  # By digest, the file that has each function.
        self._batch = batch
        self._name = ""
        self._size_bytes = 0
        for part in parts:
            if isinstance(part, ListedPart):
                self._pack(entries, part)

    def encoded(self) -> Iterator[tuple[str, bytes]]:
        return ((name, msgspec.json.encode(file)) for name, file in self.files.items())

    def _pack(self, entries: Entries, part: ListedPart) -> None:
        jobs = part.jobs
        with_file: dict[tuple[Context, str], Context] = {}
        for offset, entry in enumerate(part.entries):
            call = entries.jobs[entry]
            if not isinstance(call, CallSpec):
                continue
            self._add(call)
            key = jobs.contexts[offset], self._name
            if key not in with_file:
                with_file[key] = replace(key[0], calls=self._name)
            jobs.contexts[offset] = with_file[key]
            if call.params:
                jobs.params = jobs.params or [{}] * part.count
                jobs.params[offset] = call.params

    def _add(self, call: CallSpec) -> None:
        function, file = call.function, self.files.get(self._name)
        if (
            file is None
            or len(file.arguments) >= CHUNK_JOBS_MAX
            or self._size_bytes >= FILE_BYTES
            or file.import_path != function.import_path
        ):
            self._name, self._size_bytes = calls_file_name(self._batch, len(self.files)), 0
            file = self.files[self._name] = CallsFile(PYTHON_VERSION, function.import_path)
        if home := function.stored_in or self.function_files.get(function.digest):
            if home != self._name:
                file.stored_earlier[function.digest] = home
        else:
            file.functions[function.digest] = function.data
            self.function_files[function.digest] = self._name
            self._size_bytes += len(function.data)
        if call.arguments_digest not in file.arguments:
            file.arguments[call.arguments_digest] = call.arguments
            self._size_bytes += len(call.arguments)

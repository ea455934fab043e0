"""A warm worker: the process that runs one call after another, for the runner that started it."""

import contextlib
import ctypes
import importlib
import io
import os
import resource
import socket
import sys
import traceback
from collections.abc import Callable
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any, NoReturn

import msgspec

from walkaway.calls import messages, results
from walkaway.calls.by_value import WORKER_MAIN, LoadedFunction
from walkaway.calls.messages import CallReply, CallRequest
from walkaway.calls.user_modules import EditWatch
from walkaway.common.errors import CallError, WalkawayError
from walkaway.common.job_variables import GPU_VARIABLES
from walkaway.eventstore.format.relocation import relocated_contexts
from walkaway.eventstore.log.head import read_head
from walkaway.eventstore.log.store import open_store
from walkaway.workflow.model.calls import PYTHON_VERSION, CallCommand, CallsFile
from walkaway.workflow.model.jobs import Context

if TYPE_CHECKING:
    from walkaway.calls.dependencies import DependencyValues

FILES_KEPT = 4
FUNCTIONS_KEPT = 16
_DEVICE_AND_THREAD_SUFFIXES = (b"_VISIBLE_DEVICES", b"_AFFINITY_MASK", b"_NUM_THREADS")
# The C library never frees the old value of a variable, so each call leaves about 300 bytes behind.
CALLS_MAX = 100_000


class _Outdated(BaseException):
    """This process has imported other code than the call would, so a new one must run it."""


class CallLoader:
    def __init__(self, output: str, runner: str) -> None:
        self.edits = EditWatch()
        self._store = open_store(output)
        self._runner = runner
        self._file = lru_cache(FILES_KEPT)(self._read_file)
        self._function = lru_cache(FUNCTIONS_KEPT)(self._read_function)
        self._import_path: tuple[str, ...] | None = None
        self._last_file = ""

    def load(self, request: CallRequest) -> tuple[Callable[..., object], tuple[Any, ...], dict[str, Any]]:
        command, file = CallCommand.parse(request.command), self._file(request.file)
        if request.file != self._last_file or request.attempt > 1:
            self._prepare_imports(request.file, file)
        try:
            stored = self._function(file.stored_earlier.get(command.code, request.file), command.code)
            loaded = LoadedFunction(stored) if isinstance(stored, bytes) else stored
            args, kwargs = self._load_arguments(loaded, file.arguments[command.arguments], request)
        except ModuleNotFoundError as error:
            raise CallError(
                f"The call needs the module {error.name!r}, which {sys.executable} cannot import "
                "on this node. Install it, or keep it in a folder that the nodes share."
            ) from error
        return loaded.function, args, kwargs

    def _read_file(self, name: str) -> CallsFile:
        file = msgspec.json.decode(self._store.read_job_file(name), type=CallsFile)
        if file.python != PYTHON_VERSION:
            raise CallError(
                f"The call was pickled by {file.python}, but this node runs it with {PYTHON_VERSION} "
                f"({sys.executable}). Submit it with the Python that runs the workflow."
            )
        return file

    def _read_function(self, file: str, digest: str) -> LoadedFunction | bytes:
        """An object that can be called stays pickled, so that no call sees what another did to it."""
        data = self._file(file).functions[digest]
        loaded = LoadedFunction(data)
        return loaded if loaded.is_reusable else data

    def _prepare_imports(self, name: str, file: CallsFile) -> None:
        if self.edits.has_edits() or self._import_path not in (None, file.import_path):
            raise _Outdated
        if self._import_path is None:
            note = read_head(self._store).header.note
            moves = note.relocations if note else ()
            folders = relocated_contexts([Context(inputs=file.import_path)], name, moves)[0].inputs
            sys.path[:] = dict.fromkeys([*folders, *sys.path])
            self._import_path = file.import_path
        importlib.invalidate_caches()
        self._last_file = name

    def _load_arguments(self, loaded: LoadedFunction, data: bytes, request: CallRequest) -> Any:
        values: dict[str, object] = {}

        def value_of_job(name: str) -> object:
            if not values:
                self._dependencies.catch_up()
            if name not in values:
                values[name] = self._dependencies.value(name, request.recent)
            return values[name]

        return loaded.load_arguments(data, value_of_job)

    @cached_property
    def _dependencies(self) -> "DependencyValues":
        from walkaway.calls.dependencies import DependencyValues

        return DependencyValues(self._store, self._runner)


class Worker:
    def __init__(self, channel: socket.socket) -> None:
        self._channel = channel
        self._first_env = dict(os.environb)
        self._loader = CallLoader(
            os.environ["WALKAWAY_OUTPUT"], os.environ["WALKAWAY_MARK"].partition("/")[0]
        )
        names = [name for name in self._first_env if name.endswith(_DEVICE_AND_THREAD_SUFFIXES)]
        self._job_settings = {
            name: self._first_env.get(name) for name in (*names, b"CUDA_VISIBLE_DEVICES", b"OMP_NUM_THREADS")
        }
        self._has_gpus = any(os.environ.get(name) not in (None, "", "-1") for name in GPU_VARIABLES)
        self._cwd = os.getcwd()
        self._pid = os.getpid()
        self._calls = 0
        self._streams = sys.stdout, sys.stderr
        self._stream_fds = os.dup(1), os.dup(2)
        self._flush_c_streams = ctypes.CDLL(None).fflush

    def serve(self, packet: bytes) -> None:
        """Until the runner closes its end. `packet` is a request that was read before a restart, if any."""
        while packet := packet or self._channel.recv(messages.PACKET_BYTES_MAX):
            try:
                reply = self._answer(messages.decode_request(packet))
            except _Outdated:
                self._restart(packet)
            self._channel.send(messages.encode(reply))
            if reply.leaving:
                return
            packet = b""

    def _answer(self, request: CallRequest) -> CallReply:
        for name, text in request.env.items():
            os.environb[name] = text
        exit_code, leaving = 0, False
        try:
            os.chdir(self._cwd)
            function, args, kwargs = self._loader.load(request)
            self._loader.edits.note_imports()
            value = self._hand_over(_pickled(self._call(function, args, kwargs)), request)
        except _Outdated:
            raise
        except BaseException as error:
            # After an error on a GPU, every later use of it by the same process may fail too.
            leaving = not isinstance(error, Exception) or self._has_gpus
            exit_code = _exit_code_of(error)
            value = self._hand_over(_report(error), request)
        self._loader.edits.note_imports()
        self._restore_output()
        self._calls += 1
        leaving |= self._calls >= CALLS_MAX or any(stream.closed for stream in self._streams)
        # Leave if the call changed a GPU or thread variable, since libraries read those only once.
        leaving |= any(os.environb.get(name) != text for name, text in self._job_settings.items())
        own, children = resource.getrusage(resource.RUSAGE_SELF), resource.getrusage(resource.RUSAGE_CHILDREN)
        cpu_seconds = own.ru_utime + own.ru_stime + children.ru_utime + children.ru_stime
        return CallReply(exit_code, value, cpu_seconds, max(own.ru_maxrss, children.ru_maxrss), leaving)

    def _call(self, function: Callable[..., object], args: tuple[Any, ...], kwargs: dict[str, Any]) -> object:
        """A child that the function forks ends here, as it would at the end of a script."""
        child_exit_code = 0
        try:
            return function(*args, **kwargs)
        except BaseException as error:
            if isinstance(error, SystemExit) and isinstance(error.code, int | None):
                child_exit_code = (error.code or 0) % 256
            elif os.getpid() != self._pid:
                child_exit_code = 1
                _report(error)
            raise
        finally:
            if os.getpid() != self._pid:
                self._restore_output()
                os._exit(child_exit_code)

    def _hand_over(self, data: bytes, request: CallRequest) -> bytes | None:
        if len(data) <= messages.INLINE_VALUE_BYTES_MAX:
            return data
        try:
            with open(request.spool, "wb") as file:
                file.write(data)
        except OSError as error:
            raise CallError(
                f"Its value of {len(data):,} bytes cannot be written to {request.spool}: {error.strerror}. "
                "Name a larger folder with --scratch."
            ) from None
        return None

    def _restore_output(self) -> None:
        """Flush what the call printed. If it sent that elsewhere, the next call's must not follow."""
        for stream in (sys.stdout, sys.stderr, *self._streams):
            with contextlib.suppress(OSError, ValueError, AttributeError):  # The function may have closed it.
                stream.flush()
        self._flush_c_streams(None)
        sys.stdout, sys.stderr = self._streams
        for fd, saved in enumerate(self._stream_fds, 1):
            os.dup2(saved, fd)

    def _restart(self, packet: bytes) -> NoReturn:
        os.dup2(self._channel.fileno(), 0)
        os.execve(
            sys.executable,
            [sys.executable, "-P", "-m", messages.WORKER_MODULE, packet.hex()],
            self._first_env,
        )


def _pickled(value: object) -> bytes:
    try:
        return results.dump_value(value)
    except Exception as error:
        raise CallError(
            f"The function returned a {type(value).__name__} that cannot be pickled: {error}. "
            "Return plain data."
        ) from None


def _report(error: BaseException) -> bytes:
    """Print the traceback, without this module's part of it, and return the pickled failure."""
    frames = error.__traceback__
    while frames is not None and frames.tb_frame.f_code.co_filename == __file__:
        frames = frames.tb_next
    if frames is None and isinstance(error, WalkawayError):
        text = f"{type(error).__name__}: {error}\n"
    else:
        text = "".join(traceback.format_exception(type(error), error, frames))
    with contextlib.suppress(OSError, ValueError, AttributeError):
        sys.stderr.write(text)
    return results.dump_failure(error, text)


def _exit_code_of(error: BaseException) -> int:
    """A call that ends with sys.exit(0) has returned no value, so that is a failure too."""
    if isinstance(error, SystemExit) and isinstance(error.code, int):
        return error.code % 256 or 1
    return 1


def main() -> None:
    channel = socket.socket(fileno=os.dup(0))
    with open(os.devnull, "rb") as null:
        os.dup2(null.fileno(), 0)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Then a crash loses no line, and `logs -f` shows each one as it is printed.
        sys.stdout.reconfigure(line_buffering=True)
    sys.modules[messages.WORKER_MODULE], sys.modules["__main__"] = sys.modules["__main__"], WORKER_MAIN
    packet = bytes.fromhex(sys.argv.pop()) if len(sys.argv) > 1 else b""
    with contextlib.suppress(ConnectionError):  # The runner has died.
        Worker(channel).serve(packet)


if __name__ == "__main__":
    main()

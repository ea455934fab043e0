"""Runs inside each walkaway process of a trial: names its calls, and kills or stops it at the chosen one.

It talks to the sweep through files in the trial's folder:
    plan.json   the output folder and the point to trip at
    trace       a JSON line for each commit won; in a listing, for every call
    hits        a byte for each time that any process has reached the point's call
    fired       made by the victim, which keeps a lock on it, so that its pid can be had across namespaces
    woken       made by the sweep before its SIGCONT
    alive       every process holds a shared lock on it
"""

import builtins
import contextlib
import fcntl
import json
import os
import re
import signal
import subprocess
import sys
import time

SLURM_COMMANDS = ("sbatch", "squeue", "scancel", "scontrol", "sinfo", "sacct", "sacctmgr")
PATH_CALLS = ("listdir", "scandir", "stat", "lstat", "mkdir", "rmdir", "unlink", "chmod")
# These only pass a call on, so the site is their caller.
PLUMBING = (
    "/eventstore/log/disk.py",
    "/eventstore/log/store.py",
    "/eventstore/log/job_output.py",
    "/slurm/commands.py",
)
PATH_KINDS = [
    (re.compile(pattern), kind)
    for pattern, kind in (
        (r"events/control/.*\.jsonl", "control-commit"),
        (r"events/runners/.*\.jsonl", "runner-commit"),
        (r"events/.*/reached-\d+", "mark"),
        (r"events/.*/tombstone", "tombstone"),
        (r"events/packs/.*\.(parquet|snapshot)", "pack"),
        (r"events/control/.*\.tmp", "control-temporary"),
        (r"events/runners/.*\.tmp", "runner-temporary"),
        (r".*\.tmp", "temporary"),
        (r"events/control.*", "control-folder"),
        (r"events/runners.*", "runner-folder"),
        (r"jobs/.*\.json", "definitions"),
        (r"(logs|slurm)/.*\..*", "log"),
        (r"environment", "environment"),
        (r".*", "folder"),
    )
]

_open, _write, _close, _stat, _read_file = os.open, os.write, os.close, os.stat, builtins.open


def install(folder):
    arguments = sys.orig_argv
    module, *rest = arguments[arguments.index("-m") + 1 :] if "-m" in arguments else [""]
    if module == "walkaway":
        role = rest[0]
    elif module.startswith("walkaway.cli.") and module.endswith("_process"):
        role = module.removeprefix("walkaway.cli.").removesuffix("_process")
    else:
        return
    if role == "report":  # It only reads history, and would take a third of the sweep's time.
        os._exit(0)
    tripwire = Tripwire(folder, role)
    if role not in ("runner", "worker"):
        _pack_often()
    _give_up_on_silence_soon(tripwire.plan["silence_leases"])
    tripwire.wrap_files()
    tripwire.wrap_processes()


def _pack_often():
    from walkaway.submitter.effects import packer

    class TinySizes(packer.PackSizes, frozen=True):
        commits: int = 16
        commits_per_runner: int = 0
        final_commits: int = 8

    packer.PackSizes = TinySizes


def _give_up_on_silence_soon(leases):
    from walkaway.workflow.model.settings import Timing

    assert isinstance(Timing.silence_s, property)
    Timing.silence_s = property(lambda timing: leases * timing.lease_s)


def _call_site():
    """The nearest public function of walkaway's, which outlasts edits better than a line number."""
    frame = sys._getframe(2)
    while frame is not None:
        code = frame.f_code
        if "/walkaway/" in code.co_filename and not code.co_filename.endswith(PLUMBING):
            name = code.co_qualname.partition(".<locals>")[0]
            if not name.rpartition(".")[2].startswith(("_", "<")) or name.startswith(
                ("Packer.", "SchedulerCalls.")
            ):
                return name
        frame = frame.f_back
    return "thread"


class Tripwire:
    def __init__(self, folder, role):
        self.folder, self.role = folder, role
        with _read_file(f"{folder}/plan.json") as file:
            self.plan = json.load(file)
        self.output = self.plan["output"]
        self.point = self.plan["point"]
        self.trace = _open(f"{folder}/trace", os.O_WRONLY | os.O_APPEND)
        self.descriptors = {}
        fcntl.lockf(_open(f"{folder}/alive", os.O_RDONLY), fcntl.LOCK_SH)
        self.identity = f"{os.uname().nodename}:{os.getpid()}"

    # Reaching a point

    def reach(self, when, call, kind, details, commit=None):
        """`details` are the call's site, or all the names that its commit goes by."""
        if self.plan["listing"] or (commit and when == "after"):
            row = {"role": self.role, "process": self.identity, "when": when, "call": call, "kind": kind}
            row |= {"details": details, "commit": commit}
            _write(self.trace, json.dumps(row).encode() + b"\n")
        point = self.point
        here = (self.role, when, call, kind)
        if point and here == (point["role"], point["when"], point["call"], point["kind"]):  # noqa: SIM102
            if point["detail"] in details and self._count("hits") == point["occurrence"]:
                self._fire(commit)
        loses_node = self.plan["loses_node"] and (self.role, when) == ("submitter", "after")
        if loses_node and "Unblocked" in details and self._count("losses") == 1:
            os.kill(os.getppid(), signal.SIGKILL)
            self._die()

    def _count(self, name):
        descriptor = _open(f"{self.folder}/{name}", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
        _write(descriptor, b".")
        count = os.lseek(descriptor, 0, os.SEEK_CUR)
        _close(descriptor)
        return count

    def _fire(self, commit):
        descriptor = _open(f"{self.folder}/firing", os.O_WRONLY | os.O_CREAT)
        fcntl.lockf(descriptor, fcntl.LOCK_EX)
        victim = {"process": self.identity, "time": time.time(), "commit": commit}
        victim["trace_bytes"] = os.fstat(self.trace).st_size
        _write(descriptor, json.dumps(victim).encode())
        os.rename(f"{self.folder}/firing", f"{self.folder}/fired")
        if self.plan["signal"] == "KILL":
            self._die()
        # Slurm sends SIGCONT ahead of its SIGTERM, which is too soon.
        while not os.access(f"{self.folder}/woken", os.F_OK):
            signal.raise_signal(signal.SIGSTOP)

    def _die(self):
        signal.raise_signal(signal.SIGKILL)

    def _is_spared(self, pid):
        """A runner kills its hung submitter. Spared for a while, the victim can wake after a takeover."""
        if self.plan["signal"] != "STOP" or os.access(f"{self.folder}/woken", os.F_OK):
            return False
        with contextlib.suppress(FileNotFoundError), _read_file(f"{self.folder}/fired") as file:
            victim = json.load(file)
            is_victim = victim["process"] == f"{os.uname().nodename}:{pid}"
            return is_victim and time.time() - victim["time"] < self.plan["spare_s"]
        return False

    # Files

    def _kind(self, path):
        if isinstance(path, int):
            # A file object may have closed it unseen, and its number be in use again.
            return (
                self.descriptors.get(path) if path in self.descriptors and self._is_in_output(path) else None
            )
        path = os.fsdecode(path)
        if not (path + "/").startswith(self.output + "/"):
            return None
        return next(kind for pattern, kind in PATH_KINDS if pattern.fullmatch(path[len(self.output) + 1 :]))

    def _before(self, call, path):
        kind = self._kind(path)
        if kind and (self.plan["listing"] or (self.point and self.point["call"] == call)):
            self.reach("before", call, kind, [_call_site()])
        return kind

    def wrap_files(self):
        for name in (*PATH_CALLS, "write", "fsync"):
            setattr(os, name, self._plain(name, getattr(os, name)))
        for name in ("link", "rename", "replace"):
            setattr(os, name, self._publishing(name, getattr(os, name)))
        builtins.open = self._plain("open", _read_file)

        def open_descriptor(path, flags, *rest, **named):
            kind = self._before("create" if flags & os.O_CREAT else "open", path)
            descriptor = _open(path, flags, *rest, **named)
            if kind:
                self.descriptors[descriptor] = kind
            return descriptor

        def close(descriptor):
            self._before("close", descriptor)
            self.descriptors.pop(descriptor, None)
            _close(descriptor)

        os.open, os.close = open_descriptor, close

    def _plain(self, call, real):
        """Its `after` would find the disk just as the next call's `before` does, so it has none."""

        def wrapped(path=".", *rest, **named):
            if not (call == "open" and isinstance(path, int)):
                self._before(call, path)
            return real(path, *rest, **named)

        return wrapped

    def _is_in_output(self, descriptor):
        with contextlib.suppress(OSError):
            return os.readlink(f"/proc/self/fd/{descriptor}").startswith(self.output)
        return False

    def _publishing(self, call, real):
        def wrapped(source, target, **named):
            kind = self._kind(target)
            if kind is None:
                return real(source, target, **named)
            if call == "link" and kind.endswith("-commit"):
                details, commit = self._describe_commit(source, target)
            else:
                details, commit = [_call_site()], None
            self.reach("before", call, kind, details, commit)
            real(source, target, **named)
            self.reach("after", call, kind, details, commit)
            return None

        return wrapped

    def _describe_commit(self, source, target):
        with _read_file(source, "rb") as file:
            _, *events = map(json.loads, file)
        names = [event["type"] for event in events] or ["renewal"]
        for event in events:
            if (job := self.plan["landmarks"].get(str(event.get("job")))) and "attempt" in event:
                names.append(f"{event['type']}-{job}")
        *_, stream, _, name = target.split("/")
        commit = {"stream": stream, "number": int(name.partition(".")[0])}
        commit["freed"] = next((event["through"] for event in events if event["type"] == "Freed"), {})
        return list(dict.fromkeys(names)), commit

    # Slurm's commands, the local back end's runner, and jobs

    def wrap_processes(self):
        tripwire, spawn, kill_group = self, os.posix_spawn, os.killpg

        class Popen(subprocess.Popen):
            def __init__(self, argv, *rest, **named):
                self.place = None
                if argv[0] in SLURM_COMMANDS:
                    self.place = (argv[0], "slurm", [_describe_command(argv)])
                elif "walkaway.cli.runner_process" in argv:
                    self.place = ("start", "runner", [_call_site()])
                if self.place:
                    tripwire.reach("before", *self.place)
                super().__init__(argv, *rest, **named)
                if self.place and argv[0] == "sbatch":  # It has started, and has yet to get its script.
                    tripwire.reach("during", *self.place)

            def communicate(self, *rest, **named):
                answer = super().communicate(*rest, **named)
                if self.place:
                    tripwire.reach("after", *self.place)
                return answer

        def posix_spawn(path, argv, env, **named):
            job = os.fsdecode(env.get(b"WALKAWAY_JOB_NAME", b""))
            detail = job if job in self.plan["landmarks"].values() else "any"
            place = ("start", "job", [detail]) if job else ("start", "submitter", [_call_site()])
            self.reach("before", *place)
            pid = spawn(path, argv, env, **named)
            self.reach("after", *place)
            return pid

        def killpg(group, number):
            if not self._is_spared(group):
                kill_group(group, number)

        subprocess.Popen, os.posix_spawn, os.killpg = Popen, posix_spawn, killpg


def _describe_command(argv):
    if argv[0] != "sbatch":
        return _call_site()
    if "--test-only" in argv:
        return "test"
    return "standby" if any(word.startswith("--dependency") for word in argv) else "nodes"

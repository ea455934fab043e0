"""The testbed scripts as a context manager, for pytest and for chaos scenarios.

with Cluster(fs="nfs", cgroups=True) as cluster:
    cluster.walkaway("submit", "jobs.txt", "-t", "5m", cwd=cluster.folder(), check=True)
    cluster.kill_node("n1")
    cluster.wait_for(lambda: not cluster.queue(), "an empty queue")

Clusters run the installed Slurm, unless TESTBED_SLURM names a newer one: 24.11 or 26.05.
"""

import contextlib
import fcntl
import os
import pwd
import shlex
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Literal, NamedTuple, Self, TypeVar

import psutil

from chaos.testbed.processes import kill_at_once

SCRIPTS = Path(__file__).resolve().parent
FREEZER = Path("/sys/fs/cgroup/freezer/tasks")
PORTS_PER_CLUSTER = 40
PORT_BLOCKS = range(20000, 30000, PORTS_PER_CLUSTER)  # Below the ports that the kernel hands out.
# A wait this long is a hang. With the tests' 15-second lease a silent runner is given up after 300 s,
# and a test must not pass by waiting for that.
HANG_S = 280
SCRIPT_TIMEOUT_S = 900  # The first `up` installs Debian's packages.
FOREIGN_PREFIXES = ("SLURM", "SBATCH_", "SRUN_", "SQUEUE_", "SACCT_", "SINFO_", "SCANCEL_", "WALKAWAY_")
SLURM_RELEASE = os.environ.get("TESTBED_SLURM", "")

LINUX_NFS = ("nfs3", "nfs4")

Profile = Literal["none", "coherent", "nfs", "nfs3", "nfs4"]
Argument = str | int | os.PathLike[str]
T = TypeVar("T")


class TestbedError(Exception):
    __test__ = False  # Not a test class, whatever its name says to pytest.


class SlurmJob(NamedTuple):
    id: str  # "34", or "34_2" for an array task.
    raw_id: str
    state: str
    nodes: tuple[str, ...]
    dependency: str
    reason: str
    name: str


def _put_release_on_path() -> None:
    """For this whole process, since tests also look Slurm's commands up, and run them, without a Cluster."""
    done = subprocess.run([SCRIPTS / "slurm-release", SLURM_RELEASE], stdout=subprocess.PIPE, text=True)
    if done.returncode:
        raise TestbedError(
            f"TESTBED_SLURM is {SLURM_RELEASE}, but slurm-release could not provide that Slurm"
        )
    os.environ["PATH"] = f"{done.stdout.strip()}/bin{os.pathsep}{os.environ['PATH']}"


if SLURM_RELEASE:
    _put_release_on_path()


def unavailable(*, fs: Profile = "none", cgroups: bool = False) -> str | None:
    """Why such a testbed cannot run on this machine, or None."""
    if not Path("/etc/debian_version").exists():
        return "the testbed needs Debian"
    if os.geteuid() != 0:
        return "the testbed needs root"
    probe = ["unshare", "--uts", "--mount", "--pid", "--fork", "true"]
    if not shutil.which("unshare") or subprocess.run(probe, capture_output=True).returncode:
        return "the testbed needs the right to create namespaces"
    if fs in LINUX_NFS:
        if "nfsd" not in Path("/proc/filesystems").read_text().split():
            return "this kernel has no NFS server, so run under chaos/testbed/own-kernel"
    elif fs != "none" and not Path("/dev/fuse").exists():
        return "the network filesystem needs /dev/fuse"
    if cgroups and not FREEZER.exists():
        return "tracking jobs by cgroup needs the cgroup v1 freezer"
    return None


def wait_for(
    condition: Callable[[], T | None], what: str, timeout_s: float = HANG_S, poll_s: float = 0.2
) -> T:
    """The first true value of `condition`."""
    began_s = asked_s = time.monotonic()
    while not (value := condition()):
        if time.monotonic() - began_s > timeout_s:
            raise TimeoutError(f"waited {timeout_s:g} s for {what}")
        # A condition that runs a command must leave the CPU to what it waits for.
        time.sleep(max(poll_s, time.monotonic() - asked_s))
        asked_s = time.monotonic()
    return value


def _reserve_ports(stack: contextlib.ExitStack) -> int:
    """The first of a block of free ports, which is ours until the stack closes."""
    locks = Path("/tmp/walkaway-testbed-ports")
    locks.mkdir(exist_ok=True)
    for first in PORT_BLOCKS:
        with contextlib.ExitStack() as attempt, contextlib.suppress(OSError):
            lock = attempt.enter_context(open(locks / str(first), "a"))
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            for port in range(first, first + PORTS_PER_CLUSTER):
                with socket.socket() as probe:
                    probe.bind(("127.0.0.1", port))
            stack.push(attempt.pop_all())
            return first
    raise TestbedError("no free block of ports")


class Cluster:
    """A Slurm cluster with nodes n1, n2, ..., the account `test` and the partitions `standard` and `debug`.

    With a filesystem profile each node has its own client, and `shared` is the login node's.
    `conf` holds lines that override slurm.conf.
    """

    def __init__(
        self,
        *,
        nodes: int = 4,
        cpus: int = 4,
        cgroups: bool = False,
        fs: Profile = "none",
        cache_s: int = 5,
        accounting: bool = True,
        conf: str | Iterable[str] = (),
    ) -> None:
        if nodes + 2 > PORTS_PER_CLUSTER:
            raise TestbedError(f"a cluster has at most {PORTS_PER_CLUSTER - 2} nodes")
        self.nodes = [f"n{number}" for number in range(1, nodes + 1)]
        self.cpus = cpus
        self.cgroups = cgroups
        self.fs = fs
        self.cache_s = cache_s
        self.accounting = accounting
        self.conf = conf if isinstance(conf, str) else "\n".join(conf)
        self._stack = contextlib.ExitStack()

    def __enter__(self) -> Self:
        if reason := unavailable(fs=self.fs, cgroups=self.cgroups):
            raise TestbedError(reason)
        with contextlib.ExitStack() as stack:
            port = _reserve_ports(stack)
            # Not under $TMPDIR: the path must be short and plain, and open to other users.
            self.root = Path(tempfile.mkdtemp(prefix="walkaway-testbed-", dir="/tmp"))
            self.root.chmod(0o755)
            self.slurm_dir = self.root / "slurm"
            self.fs_dir = self.root / "fs"
            stack.callback(self._dismiss, self._start_guardian())
            self.env = {k: v for k, v in os.environ.items() if not k.startswith(FOREIGN_PREFIXES)}
            self.env["SLURM_CONF"] = str(self.slurm_dir / "etc/slurm.conf")
            self._script_env = {**self.env, "TESTBED_CONF": self.conf, "TESTBED_NODE_WRAPPER": ""}
            self._start_filesystem()
            flags = ["--cgroups"] * self.cgroups + ["--no-accounting"] * (not self.accounting)
            if SLURM_RELEASE:
                flags += ["--slurm", SLURM_RELEASE]
            self._slurm("up", "--port", port, "--nodes", len(self.nodes), "--cpus", self.cpus, *flags)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def _start_guardian(self) -> subprocess.Popen[str]:
        """A process that takes the testbed down when its input ends, so even if we are SIGKILLed."""
        slurm, fs = (shlex.quote(str(SCRIPTS / name)) for name in ("slurm-cluster", "shared-fs"))
        slurm_down = f"[ ! -e {self.slurm_dir}/etc/slurm.conf ] || {slurm} down {self.slurm_dir} || failed=1"
        fs_down = f"{fs} down {self.fs_dir} || failed=1"
        if self.fs in LINUX_NFS:
            # A process that closes a file there waits for the server, so the server goes last.
            thaws = [f"{fs} thaw {self.fs_dir} {number}" for number in range(1, len(self.nodes) + 1)]
            steps = [*thaws, slurm_down, fs_down]
        else:
            # The filesystem goes first: a process that waits on a frozen mount cannot be killed.
            steps = [fs_down, slurm_down]
        script = f"""
            read -r _
            exec >{self.root}/down.log 2>&1
            {"; ".join(steps)}
            [ -z "$failed" ] && rm -rf --one-file-system {self.root}
        """
        return subprocess.Popen(
            ["sh", "-c", script],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd="/",
            env={"PATH": os.environ["PATH"]},
            text=True,
            start_new_session=True,
        )

    def _dismiss(self, guardian: subprocess.Popen[str]) -> None:
        guardian.communicate("\n", timeout=SCRIPT_TIMEOUT_S)
        if guardian.returncode:
            raise TestbedError(f"the testbed did not come down cleanly; see {self.root}/down.log")

    def _start_filesystem(self) -> None:
        if self.fs == "none":
            self.shared = self.root / "shared"
            self.shared.mkdir()
        else:
            clients = len(self.nodes) + 1
            self.shared = self.fs_dir / f"mnt{clients}"
            self._filesystem(
                "up", "--clients", clients, "--profile", self.fs, "--cache-seconds", self.cache_s
            )
            # The wrapper is split at spaces, which the path of a clone may hold.
            wrapper = shutil.copy(SCRIPTS / "own-mount", self.root)
            self._script_env["TESTBED_NODE_WRAPPER"] = f"{wrapper} {self.fs_dir} {self.shared}"
        self.shared.chmod(0o1777)

    def _script(self, *argv: Argument) -> None:
        self.run(*argv, cwd="/", env=self._script_env, timeout_s=SCRIPT_TIMEOUT_S)

    def _slurm(self, verb: str, *arguments: Argument) -> None:
        self._script(SCRIPTS / "slurm-cluster", verb, self.slurm_dir, *arguments)

    def _filesystem(self, verb: str, *arguments: Argument) -> None:
        self._script(SCRIPTS / "shared-fs", verb, self.fs_dir, *arguments)

    # The login node

    def folder(self, prefix: str = "work") -> Path:
        """A new, empty folder on the shared filesystem."""
        path = Path(tempfile.mkdtemp(prefix=f"{prefix}-", dir=self.shared))
        path.chmod(0o755)
        return path

    def run(
        self,
        *argv: Argument,
        cwd: Argument | None = None,
        check: bool = True,
        user: str | None = None,
        env: Mapping[str, str] | None = None,
        input: str = "",
        timeout_s: float = SCRIPT_TIMEOUT_S,
    ) -> subprocess.CompletedProcess[str]:
        """Run a command, by default in `shared`. `env` is laid over the cluster's environment."""
        command = [str(argument) for argument in argv]
        folder = str(cwd or self.shared)
        entry = pwd.getpwnam(user) if user else None
        login = {"USER": entry.pw_name, "LOGNAME": entry.pw_name, "HOME": entry.pw_dir} if entry else {}
        done = subprocess.run(
            command,
            cwd=folder,
            env={**self.env, "PWD": folder, **login, **(env or {})},
            user=user,
            group=entry.pw_gid if entry else None,
            extra_groups=[] if entry else None,
            input=input,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=timeout_s,
        )
        if check and done.returncode:
            raise TestbedError(f"{shlex.join(command)} exited {done.returncode}:\n{done.stdout}{done.stderr}")
        return done

    def walkaway(
        self,
        *arguments: Argument,
        cwd: Argument | None = None,
        check: bool = True,
        user: str | None = None,
        env: Mapping[str, str] | None = None,
        input: str = "",
        timeout_s: float = SCRIPT_TIMEOUT_S,
    ) -> subprocess.CompletedProcess[str]:
        command = (sys.executable, "-P", "-m", "walkaway", *arguments)
        return self.run(*command, cwd=cwd, check=check, user=user, env=env, input=input, timeout_s=timeout_s)

    def queue(self, *, ended: bool = False) -> list[SlurmJob]:
        """Everybody's jobs, a row for each array task; with `ended`, also those that Slurm still recalls."""
        states = ["--states=all"] if ended else []
        listing = self.run("squeue", "-ahr", *states, "-o", "%i|%A|%T|%N|%E|%r|%j", cwd="/").stdout
        jobs = []
        for line in listing.splitlines():
            slurm_id, raw_id, state, hosts, dependency, reason, name = line.split("|", 6)
            if "[" in hosts:
                hosts = ",".join(self.run("scontrol", "show", "hostnames", hosts, cwd="/").stdout.split())
            nodes = tuple(filter(None, hosts.split(",")))
            jobs.append(
                SlurmJob(slurm_id, raw_id, state, nodes, dependency.replace("(null)", ""), reason, name)
            )
        return jobs

    def wait_for(self, condition: Callable[[], T | None], what: str, timeout_s: float = HANG_S) -> T:
        try:
            return wait_for(condition, what, timeout_s)
        except TimeoutError as error:
            queue = self.run("squeue", "-a", "--states=all", cwd="/", check=False)
            raise TimeoutError(f"{error}; the queue is:\n{queue.stdout}{queue.stderr}") from None

    def clear_queue(self) -> None:
        """Cancel every job of this cluster and wait until they are gone."""

        def cancel_the_rest() -> bool:
            slurm_ids = [job.id for job in self.queue()]
            if slurm_ids:
                self.run("scancel", *slurm_ids, cwd="/", check=False)
            return not slurm_ids

        self.wait_for(cancel_the_rest, "an empty queue")

    def add_user(self, user: str) -> None:
        """Let an existing Unix user submit."""
        self._slurm("add-user", user)

    def add_hook(self, kind: Literal["prolog", "epilog"], name: str, script: str) -> Path:
        path = self.slurm_dir / f"{kind}.d" / name
        staged = self.root / name
        staged.write_text(script)
        staged.chmod(0o755)
        return staged.rename(path)

    # Faults

    def kill_node(self, node: str) -> None:
        self._slurm("kill-node", node)

    def start_node(self, node: str) -> None:
        self._slurm("start-node", node)

    def pause_controller(self) -> None:
        self._slurm("pause-controller")

    def resume_controller(self) -> None:
        self._slurm("resume-controller")

    def stop_controller(self) -> None:
        self._slurm("stop-controller")

    def start_controller(self) -> None:
        self._slurm("start-controller")

    def max_submit(self, jobs: int | None) -> None:
        """Set each user's submit limit, or lift it, and wait until the controller knows."""
        self._slurm("max-submit", -1 if jobs is None else jobs)
        wanted = "MaxSubmitJobs= " if jobs is None else f"MaxSubmitJobs={jobs}("
        show = ("scontrol", "-o", "show", "assoc_mgr", "flags=assoc", "accounts=test")

        def known() -> bool:
            lines = self.run(*show, cwd="/").stdout.splitlines()
            return all(wanted in line for line in lines if "Account=test " in line)

        self.wait_for(known, "the controller to learn the submit limit")

    def reserve_for_maintenance(self, in_s: int) -> None:
        """Reserve all nodes for an hour. The reservation is named `maintenance`."""
        when = (f"StartTime=now+{in_s}seconds", "Duration=60")
        what = ("Nodes=ALL", "Users=root", "Flags=MAINT,IGNORE_JOBS")
        self.run("scontrol", "create", "reservation", "ReservationName=maintenance", *when, *what, cwd="/")

    def freeze(self, node: str) -> None:
        """Stall the node's client of the filesystem: its calls block until `thaw`."""
        self._filesystem("freeze", self.nodes.index(node) + 1)

    def thaw(self, node: str) -> None:
        self._filesystem("thaw", self.nodes.index(node) + 1)

    def kill_allocations(self, *slurm_ids: str) -> list[str]:
        """SIGKILL every process of these running allocations, or of all, at once. Returns their ids."""
        running = [job for job in self.queue() if job.state == "RUNNING"]
        victims = [job for job in running if not slurm_ids or job.id in slurm_ids]
        kill_at_once(self.node_processes(), {job.raw_id for job in victims})
        return [job.id for job in victims]

    def node_processes(self) -> list[psutil.Process]:
        """The topmost process of each live node."""
        processes = []
        for node in self.nodes:
            with contextlib.suppress(FileNotFoundError, ProcessLookupError, psutil.NoSuchProcess):
                pid, started = (self.slurm_dir / f"run/{node}.id").read_text().split()
                fields = Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split()
                if fields[19] == started:  # Otherwise the pid has gone to a stranger.
                    processes.append(psutil.Process(int(pid)))
        return processes

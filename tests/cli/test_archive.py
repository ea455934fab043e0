"""`archive`, and the reading commands on what it writes."""

import errno
import os
import random
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from click.testing import CliRunner

import walkaway
from chaos.testbed.harness import wait_for
from tests.reports.asking import ask, submit, tell
from tests.shell import Shell, until
from walkaway.api.archive import create, deletion
from walkaway.api.archive.tar import FolderWriter
from walkaway.cli.main import walkaway as main
from walkaway.eventstore.format.commit import TOMBSTONE
from walkaway.eventstore.log import archive_file
from walkaway.eventstore.log.archive_file import Archive, ArchiveWriter, Entry

OLD_FOLDER = Path(__file__).parents[1] / "contract/format-1"
SECRET = "hunter2-in-the-environment"
JOBS = [
    {"name": "sim-{n}", "command": "echo out {n}; echo err {n} >&2", "sweep": {"n": "1..3"}},
    {"name": "long", "command": "seq 100000"},
    {"name": "flaky", "command": "echo no such input >&2; exit 3", "retries": 1},
]
READING = [
    "status --format json",
    "results --all-attempts --format json",
    "results --where attempts>1",
    "why",
    "why flaky",
    "errors --format json",
    "logs flaky --stderr --attempt 1",
    "logs *",
    "logs flaky --follow",
    "stats --format json",
    "accounting --no-sacct --format json",
    "allocations --format json",
    "replay --format json",
    "replay --until 3",
    "replay --job flaky",
    "replay --verify",
    "replay --sql --format json",
    "events tail -n 500",
    "events query 'from jobs order by id'",
    "wait",
]


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """Finished workflows, which tests copy."""
    shell = Shell(tmp_path_factory.mktemp("finished"))
    submit(shell, JOBS, "-o", "plain", code=1, teardown="echo torn >&2; exit 1")
    submit(shell, JOBS, "-o", "packed", "--pack-output", code=1)
    tell(shell, "events", "cache", "-o", "packed")
    assert list(shell.folder.glob("packed/events/query-cache/*.parquet"))
    (shell.folder / "plain/environment").write_text(f"TOKEN={SECRET}\0")
    return {"plain": shell.folder / "plain", "packed": shell.folder / "packed", "1.0": OLD_FOLDER}


@pytest.fixture
def done(shell, finished):
    shutil.copytree(finished["plain"], shell.folder / "output")
    return shell


def contents(folder):
    """By path: the mode, and a file's time and bytes or a link's target."""
    found = {}
    for path in folder.rglob("*"):
        if path.is_symlink():
            details = os.readlink(path)
        elif path.is_file():
            details = (path.stat().st_mtime_ns, path.read_bytes())
        else:
            details = None
        found[str(path.relative_to(folder))] = (path.lstat().st_mode, details)
    return found


def answer(shell, command, output):
    path = str(shell.folder / output)
    result = CliRunner().invoke(main, [*shlex.split(command), "-o", path], catch_exceptions=False)
    return result.exit_code, result.stdout + result.stderr


@pytest.mark.parametrize("kind", ["plain", "packed", "1.0"])
def test_every_reading_command_gives_what_it_gave_on_the_folder(shell, finished, kind):
    shutil.copytree(finished[kind], shell.folder / "run*")
    before = {command: answer(shell, command, "run*") for command in READING}
    assert [said for code, said in before.values() if code > 1] == []
    assert "no such input" in before["errors --format json"][1]
    page = answer(shell, "report -", "run*")[1]

    tell(shell, "archive", "new.tar.gz", "-o", "run*", "--delete")
    assert os.listdir(shell.folder) == ["new.tar.gz"]
    (shell.folder / "new.tar.gz").rename(shell.folder / "run*")  # So that the paths are the same too.
    assert {command: answer(shell, command, "run*") for command in READING} == before
    lines = set(answer(shell, "report -", "run*")[1].splitlines()) ^ set(page.splitlines())
    assert all("Written by walkaway at" in line for line in lines)
    assert os.listdir(shell.folder) == ["run*"]

    tell(shell, "report", "-o", "run*")
    tell(shell, "events", "export", "views.sqlite", "-o", "run*")
    assert sorted(os.listdir(shell.folder)) == ["run*", "run*.html", "views.sqlite"]


def test_the_values_of_calls_come_from_the_archive(shell):
    run = walkaway.map(lambda n: b"x" * 10**6 if n == 2 else 1 / n, [0, 1, 2], output=shell.folder / "output",
                       local=True)  # fmt: skip
    assert run.wait(120) == "failed"
    tell(shell, "archive", "calls.tar.gz", "--delete")
    archived = walkaway.open(shell.folder / "calls.tar.gz")
    error, one, large = archived.values(return_exceptions=True)
    assert (type(error), one, large) == (ZeroDivisionError, 1.0, b"x" * 10**6)
    assert archived.query("select count(*) from jobs").fetchall() == [(3,)]
    with pytest.raises(walkaway.InputError, match="tar -xf"):
        archived.resubmit()
    if os.geteuid() == 0:
        os.chown(archived.output, 12345, 12345)
        with pytest.raises(walkaway.InputError, match="another user"):
            list(archived.values())


def test_tar_unpacks_everything_but_the_environment(done):
    output = done.folder / "output"
    results = output / "job-outputs" / ("long name " * 20)
    results.mkdir(parents=True)
    (results / os.fsdecode(b"caf\xe9\n")).write_bytes(random.Random(0).randbytes(600_000))
    (results / "environment").write_text("a job's own file")
    (results / "empty").mkdir()
    (results / "elsewhere").symlink_to("/no/such/place")
    (output / "scripts").mkdir()
    (output / "scripts/run.sh").touch(0o700)
    (output / "tombstone").write_bytes(TOMBSTONE)
    for number in range(50):
        os.link(output / "tombstone", output / f"tombstone-{number}")
    expected = contents(output)
    del expected["environment"]
    (output / ".0123456789abcdef.tmp").touch(0o600)
    (output / ".0123456789abcdef.tmp").write_text(SECRET)
    before = contents(output)

    tell(done, "archive", "run.tar.gz")
    assert contents(output) == before
    assert (done.folder / "run.tar.gz").stat().st_mode & 0o077 == 0
    assert SECRET.encode() not in subprocess.check_output(["gzip", "-dc", "run.tar.gz"], cwd=done.folder)
    (done.folder / "new").mkdir()
    unpacked = subprocess.run(["tar", "-xpf", "../run.tar.gz"], cwd=done.folder / "new", capture_output=True)
    assert unpacked.returncode == 0
    assert all(b"hdrcharset" in line for line in unpacked.stderr.splitlines())  # For the name in Latin-1.
    assert contents(done.folder / "new/output") == expected
    assert (done.folder / "new/output/tombstone").stat().st_nlink == 51


def test_one_log_is_read_without_the_others(done, monkeypatch):
    others = done.folder / "output/logs/others"
    others.mkdir()
    for number in range(300):
        (others / str(number)).write_bytes(bytes(100_000))
    tell(done, "archive", "run.tar.gz")
    blocks, read_block = [], Archive._read_block
    monkeypatch.setattr(Archive, "_read_block", lambda *given: blocks.append(given[1]) or read_block(*given))
    assert tell(done, "logs", "sim-2", "-o", "run.tar.gz").stdout == "out 2\n"
    assert 0 < len(blocks) < 6 < 100 < max(blocks)


def test_a_reader_leaves_no_unpacked_files_even_when_it_is_killed(done):
    tell(done, "archive", "run.tar.gz")
    temporary = done.folder / "tmp"
    temporary.mkdir()
    done.env["TMPDIR"] = str(temporary)
    done("results", "-o", "run.tar.gz")
    assert os.listdir(temporary) == []
    program = (
        "import glob, os, walkaway; walkaway.open('run.tar.gz').query('from jobs');"
        "assert glob.glob('tmp/walkaway-archive-*'); os.kill(os.getpid(), 9)"
    )
    killed = subprocess.run([sys.executable, "-c", program], cwd=done.folder, env=done.env)
    assert killed.returncode == -signal.SIGKILL
    wait_for(lambda: not list(temporary.glob("walkaway-archive-*")), "the removal of the unpacked files")


def test_a_command_that_would_change_it_says_how_to_unpack_it(done):
    tell(done, "archive", "run.tar.gz")
    done.write("more.txt", "true\n")
    before = contents(done.folder)
    changes = [
        "add more.txt",
        "update more.txt",
        "cancel",
        "pause",
        "resume",
        "resubmit",
        "set --max-nodes 2",
    ]
    for command in [*changes, "set --relocate", "worker", "submit more.txt --local"]:
        said = tell(done, *command.split(), "-o", "run.tar.gz", code=2).stderr
        assert f"`tar -xf {done.folder}/run.tar.gz`" in said
    assert contents(done.folder) == before


def test_a_cut_or_altered_archive_gives_an_error_and_never_a_wrong_answer(done):
    tell(done, "archive", "run.tar.gz")
    path = done.folder / "run.tar.gz"
    whole, log = path.read_bytes(), answer(done, "logs long", "run.tar.gz")
    for size in (0, 2, 100, len(whole) // 2, len(whole) - 1):
        path.write_bytes(whole[:size])
        for command in ("status", "replay --sql"):
            code, said = answer(done, command, "run.tar.gz")
            assert code == 2
            assert ("cut short" if size > 2 else "whole archive") in said
    for at in (0, 4, 9, len(whole) // 3, len(whole) // 2, *range(len(whole) - 150, len(whole), 13)):
        path = done.folder / f"{at}.tar.gz"
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :])
        code, said = answer(done, "logs long", path.name)
        assert (code, said) == log or (code == 2 and "altered" in said)
        code, said = answer(done, "replay --verify --format json", path.name)
        assert code == 1
        assert "altered" in said


def test_a_newer_archive_and_a_name_that_leads_outside_are_refused(shell, monkeypatch):
    def write(name):
        with open(shell.folder / name, "wb") as file:
            writer = ArchiveWriter(file)
            events = writer.add_listing({b"../../outside": Entry("file")})
            writer.finish(writer.add_listing({b"events": events}))

    write("names.tar.gz")
    assert "is damaged" in tell(shell, "replay", "--sql", "-o", "names.tar.gz", code=2).stderr
    assert not os.path.exists(f"{tempfile.gettempdir()}/outside")
    with monkeypatch.context() as newer:
        newer.setattr(archive_file, "VERSION", 2)
        write("newer.tar.gz")
    assert "newer walkaway" in tell(shell, "status", "-o", "newer.tar.gz", code=2).stderr


@pytest.mark.parametrize(
    ("file", "words"),
    [
        ("taken", "exists"),
        ("dangling", "exists"),
        ("new/", "names a folder"),
        ("output/run.tar.gz", "inside the folder"),
        ("shortcut/run.tar.gz", "inside the folder"),
        ("nowhere/run.tar.gz", "There is no folder"),
    ],
)
def test_a_bad_place_is_refused(done, file, words):
    done.write("taken", "mine")
    (done.folder / "dangling").symlink_to("nothing")
    (done.folder / "shortcut").symlink_to("output/logs")
    before = contents(done.folder)
    assert words in tell(done, "archive", file, "--delete", code=2).stderr
    assert contents(done.folder) == before


@pytest.mark.parametrize("pattern", ["events/control/000000/000000002.jsonl", "jobs/*/0.json", "logs"])
def test_a_damaged_folder_is_refused(done, pattern):
    path = next((done.folder / "output").glob(pattern))
    path.rename(done.folder / "moved")
    if pattern == "logs":
        path.symlink_to("../moved")
    before = contents(done.folder)
    assert str(path) in tell(done, "archive", "run.tar.gz", "--delete", code=2).stderr
    assert contents(done.folder) == before


def test_an_unfinished_workflow_is_refused(shell):
    submit(shell, [{"command": until("go")}], "--detach")
    assert "is running" in tell(shell, "archive", "run.tar.gz", "--delete", code=2).stderr
    assert not list(shell.folder.glob("run.tar.gz*"))


def before_call(monkeypatch, owner, name, action):
    original = getattr(owner, name)

    def call(*arguments):
        action(*arguments)
        return original(*arguments)

    monkeypatch.setattr(owner, name, call)


@pytest.mark.parametrize(
    ("owner", "step", "is_written"),
    [(FolderWriter, "write", False), (create, "_check", False), (create, "delete_archived", True)],
)
def test_a_workflow_that_is_reopened_meanwhile_loses_nothing(shell, monkeypatch, owner, step, is_written):
    submit(shell, [{"command": "true"}])
    before_call(monkeypatch, owner, step, lambda *_: shell("add", "-", "--wait", input="echo late\n"))
    assert "reopened" in tell(shell, "archive", "run.tar.gz", "--delete", code=2).stderr
    assert ask(shell, "status")["jobs"]["succeeded"] == 2
    assert [path.name for path in shell.folder.glob("run.tar.gz*")] == ["run.tar.gz"] * is_written


def test_nobody_can_reopen_it_once_the_deletion_has_begun(shell, monkeypatch):
    submit(shell, [{"command": "true"}])
    late = []
    before_call(
        monkeypatch,
        deletion,
        "saved_environments",
        lambda _: late.append(shell("add", "-", "--wait", input="touch ran\n", code=None).returncode),
    )
    tell(shell, "archive", "run.tar.gz", "--delete")
    assert late == [2]
    assert sorted(os.listdir(shell.folder)) == ["flow.json", "run.tar.gz"]


class Death(BaseException):
    pass


@pytest.mark.parametrize("last", ["environment", "0.json", "000000002.jsonl", "reached-*", "the copy"])
def test_the_same_command_finishes_a_deletion_that_was_cut_short(done, monkeypatch, last):
    if last == "the copy":
        last = f"{len(list(done.folder.glob('output/events/control/*/*.jsonl'))) + 1:09d}.jsonl"

    def die(path):
        if Path(path).match(last):
            raise Death

    with monkeypatch.context() as dying, pytest.raises(Death):
        before_call(dying, os, "unlink", die)
        create.archive_workflow(str(done.folder / "output"), str(done.folder / "run.tar.gz"), delete=True)
    if last == "environment":
        assert "run it again" in tell(done, "status", code=2).stderr
    assert "written earlier" in tell(done, "archive", "run.tar.gz", "--delete").stderr
    assert os.listdir(done.folder) == ["run.tar.gz"]


def test_only_a_whole_archive_of_the_folder_as_it_is_allows_a_later_deletion(shell, finished):
    def refuses(file, words):
        before = contents(shell.folder)
        assert words in tell(shell, "archive", file, "--delete", code=2).stderr
        assert contents(shell.folder) == before

    submit(shell, [{"command": "head -c 900000 /dev/urandom"}])
    tell(shell, "archive", "other.tar.gz", "-o", str(finished["plain"]))
    refuses("other.tar.gz", "is not an archive of")
    tell(shell, "archive", "run.tar.gz")
    altered = bytearray((shell.folder / "run.tar.gz").read_bytes())
    altered[len(altered) // 2] ^= 1
    (shell.folder / "altered.tar.gz").write_bytes(altered)
    refuses("altered.tar.gz", "failed its check")
    shell("add", "-", "--wait", input="true\n")
    tell(shell, "archive", "later.tar.gz")
    refuses("run.tar.gz", "is not an archive of")
    tell(shell, "archive", "later.tar.gz", "--delete")
    assert not (shell.folder / "output").exists()


def test_what_the_archive_does_not_hold_is_kept(done, monkeypatch):
    output = done.folder / "output"
    for name in ("edited", "longer", "shorter", "same"):
        (output / name).write_text("first")
    os.mkfifo(output / "pipe")
    (done.folder / "data").mkdir()
    (done.folder / "data/input").write_text("precious")
    (output / "data").symlink_to("../data")

    def change(*_):
        found = (output / "edited").stat()
        for name, text in {"edited": "other", "longer": "first!", "shorter": "fir", "logs/new": ""}.items():
            (output / name).write_text(text)
        os.utime(output / "edited", ns=(found.st_atime_ns, found.st_mtime_ns))

    before_call(monkeypatch, create, "delete_archived", change)
    said = tell(done, "archive", "run.tar.gz", "--delete", code=1).stderr
    kept = ["edited", "logs/new", "longer", "pipe", "shorter"]
    assert sorted(contents(output)) == sorted([*kept, "logs"])
    assert ", ".join(f"{output}/{name}" for name in kept) in said
    assert done.read("data/input") == "precious"


@pytest.mark.parametrize("fault", ["full", "altered", "purged", "taken"])
def test_nothing_is_published_or_deleted_unless_the_archive_is_synced_and_checked(done, monkeypatch, fault):
    def fill(*_):
        raise OSError(errno.EDQUOT, os.strerror(errno.EDQUOT))

    def alter(path, _):
        with open(path, "r+b") as file:
            file.seek(os.path.getsize(path) // 2)
            file.write(b"altered")

    owner, step, action, words = {
        "full": (os, "fsync", fill, "run.tar.gz: Disk quota exceeded"),
        "altered": (create, "_check", alter, "failed its check"),
        "purged": (FolderWriter, "write", lambda _: chunk.unlink(), "failed its check"),
        "taken": (create, "_publish", lambda *_: done.write("run.tar.gz", "mine"), "left alone"),
    }[fault]
    chunk = next(done.folder.glob("output/jobs/*/0.json"))
    before = set(contents(done.folder / "output"))
    before_call(monkeypatch, owner, step, action)
    assert words in tell(done, "archive", "run.tar.gz", "--delete", code=2).stderr
    assert before - set(contents(done.folder / "output")) <= {str(chunk.relative_to(done.folder / "output"))}
    assert [path.read_text() for path in done.folder.glob("run.tar.gz*")] == ["mine"] * (fault == "taken")

"""A project that was copied or moved never runs jobs in its old place unasked."""

import re
import shutil
import zlib

import pytest

from tests.shell import Shell


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    """A finished project, one of whose jobs was added from a subfolder, and a way to put it back."""
    top = tmp_path_factory.mktemp("moved")
    (top / "first/sub").mkdir(parents=True)
    Shell(top / "first")("submit", "-", "--local", input="pwd >> where")
    Shell(top / "first/sub")("add", "-", "-o", "../output", "--wait", input="pwd >> where")
    shutil.copytree(top / "first", top / "saved")
    return top


@pytest.fixture
def first(archive):
    for name in ("first", "second", "elsewhere"):
        shutil.rmtree(archive / name, ignore_errors=True)
    return shutil.copytree(archive / "saved", archive / "first")


def runs(folder):
    return [(folder / name).read_text().split() for name in ("where", "sub/where")]


def test_a_copy_is_refused_until_it_is_relocated_and_never_touches_the_original(first):
    second, before = shutil.copytree(first, first.parent / "second"), runs(first)
    shell = Shell(second)
    for command in (["resubmit", "1"], ["add", "-"], ["set", "-j", "1"], ["worker"]):
        said = shell(*command, code=2, input="true").stderr
        assert (
            f"is a copy of {first}/output" in said and f"in {second}, use `walkaway set --relocate`" in said
        )
    assert f"Jobs now run in {second}." in shell("set", "--relocate").stderr
    shell("resubmit", "1", "2", "--wait")
    assert runs(first) == before
    assert [lines[-1] for lines in runs(second)] == [str(second), f"{second}/sub"]
    assert all(check["passed"] for check in shell.json("replay", "--verify"))


def test_a_moved_project_follows_its_output_folder_from_wherever_the_command_is_typed(first):
    second, shell = first.rename(first.parent / "second"), Shell(first.parent)
    assert "was moved from" in shell("resubmit", "1", "-o", "second/output", code=2).stderr
    shell("set", "--relocate", "-o", "second/output")
    shell("resubmit", "1", "--wait", "-o", "second/output")
    assert runs(second)[0][-1] == str(second)


def test_an_output_folder_that_was_only_renamed_goes_on_and_one_that_left_can_keep_its_jobs_folder(first):
    shell = Shell(first)
    (first / "output").rename(first / "trial")
    shell("resubmit", "1", "--wait", "-o", "trial")
    (first / "trial").rename(first.parent / "elsewhere")
    shell("resubmit", "1", "-o", "../elsewhere", code=2)
    shell("set", f"--relocate={first}", "-o", "../elsewhere")
    shell("resubmit", "1", "--wait", "-o", "../elsewhere")
    assert runs(first)[0] == [str(first)] * 3


def test_a_copy_of_a_folder_of_1_0_is_known_by_its_original(first):
    created = first / "output/events/control/000000/000000001.jsonl"
    checked = re.sub(rb',"output":"[^"]*"', b"", created.read_bytes()[34:])
    created.write_bytes(b'{"format":1,"checksum":"%08x",%s' % (zlib.crc32(checked), checked))
    second = shutil.copytree(first, first.parent / "second")
    assert "is a copy of" in Shell(second)("resubmit", "1", code=2).stderr

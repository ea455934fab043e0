import os

from walkaway.eventstore.format.layout import Layout
from walkaway.eventstore.log import job_output
from walkaway.eventstore.log.job_output import open_log


def test_every_name_has_a_folder_of_its_own_inside_the_output(tmp_path):
    layout = Layout(str(tmp_path))
    os.mkdir(layout.job_outputs)
    plain = ["sim-1", "a b,c", "模拟", "a_b", ".hidden"]
    assert [job_output.job_dir(layout, name) for name in plain] == [
        f"{layout.job_outputs}/{n}" for n in plain
    ]
    odd = [
        "",
        ".",
        "..",
        "../x",
        "/etc",
        "a/b",
        "a//b",
        "a\nb",
        "a\0",
        "\udc80",
        "x" * 300,
        "x" * 301,
        "𠀀" * 99,
    ]
    odd.append(os.path.basename(job_output.job_dir(layout, "a/b")))
    for name in plain + odd:
        os.mkdir(job_output.job_dir(layout, name))
    assert len(os.listdir(layout.job_outputs)) == len(plain + odd)


def test_a_pack_can_be_read_wherever_its_writer_was_killed(tmp_path):
    layout = Layout(str(tmp_path))
    place = (layout, "0-a", 0, 5, 1, "out")
    assert job_output.read_log(*place) == b""
    with open(job_output.open_log(job_output.pack_path(layout, "0-a")), "wb") as file:
        file.write("one other é!".encode())
    entries = [(5, 1, "out", 0, 4), (5, 2, "out", 4, 3), (5, 1, "err", 7, 3), (5, 1, "out", 10, 3)]
    index = b"".join(job_output.index_entry(*entry) for entry in entries)
    for size in range(len(index) + 1):
        with open(job_output.index_path(layout, "0-a"), "wb") as file:
            file.write(index[:size])
        expected = "" if size < len(index) / 4 else "one " if size < len(index) else "one é!"
        assert job_output.read_log(*place).decode() == expected
    assert job_output.read_log(*place, offset=2, limit=4).decode() == "e é"
    assert (job_output.log_tail(*place, 2), job_output.read_log(*place, offset=99)) == ("!", b"")


def test_a_log_is_made_under_a_folder_that_a_cached_miss_hides(tmp_path, monkeypatch):
    (tmp_path / "logs").mkdir()
    hidden, mkdir, listdir, isdir = [str(tmp_path / "logs")], os.mkdir, os.listdir, os.path.isdir

    def stale_mkdir(path, mode):
        if os.path.dirname(path) in hidden:
            raise FileNotFoundError(path)
        mkdir(path, mode)

    monkeypatch.setattr(os, "mkdir", stale_mkdir)
    monkeypatch.setattr(os.path, "isdir", lambda path: path not in hidden and isdir(path))
    monkeypatch.setattr(os, "listdir", lambda path: hidden.clear() or listdir(path))
    os.close(open_log(str(tmp_path / "logs/0/runner/runner.log")))
    assert (tmp_path / "logs/0/runner/runner.log").exists()

import os

from walkaway.eventstore.format.layout import Layout
from walkaway.eventstore.log import job_output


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

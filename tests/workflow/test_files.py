import contextlib
import csv
import io
import json
import random
import sys

import pytest

from tests.workflow.support import job, rows_of
from walkaway.common import text
from walkaway.common.errors import InputError
from walkaway.workflow.read.csv_rows import read_rows
from walkaway.workflow.read.files import read_workflow

COMMANDS = "# first\necho é\n\n  sleep 1 # kept  \n{ a; }\n"
TOML = """name = "é"
[groups.default]
walltime = 04:00:00
[[jobs]]
name = "s-{i}"
command = '''echo é
echo {i}'''
sweep = { i = "1..2" }
[[jobs]]
command = "x"
after = ["s-*"]
"""
TABLE = {
    "name": "a",
    "lease": "5s",
    "env": {"A": "b"},
    "groups": {"g": {"walltime": "1h", "sbatch": ["--x"], "preamble": "x"}},
    "sweeps": {"s": {"i": "1..2", "c": ["é"], "rows": [{"r": 1}]}},
    "jobs": [
        job("a{i}", "echo {c}", sweep="s", group="g", cpus=2, memory="1G", retry_on=[3], env={"A": "{c}"}),
        job("b", after=["a*"], checkpoint={"signal": "TERM", "before": "1m", "max": 2}, cwd="x", rerun=True),
    ],
}
SAVED = {
    "bom": lambda t: t.encode("utf-8-sig"),
    "crlf": lambda t: t.replace("\n", "\r\n").encode(),
    "cr": lambda t: t.replace("\n", "\r").encode(),
    "utf-16": lambda t: t.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be": lambda t: t.encode("utf-16-be"),
    "windows-1252": lambda t: t.encode("cp1252"),
    "blank lines": lambda t: f"\n\n{t}\n \n".encode(),
    "no last newline": lambda t: t.rstrip().encode(),
}


def read(path, content):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return rows_of(read_workflow(str(path)))


def csv_params(folder, content, command="run {case} {max_load}"):
    (folder / "cases.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    flow = json.dumps({"jobs": [job(None, command, sweep={"rows": "cases.csv"})]})
    return [row.params for row in read(folder / "flow.json", flow).values()]


def test_a_commands_file(tmp_path):
    rows = read(tmp_path / "c", COMMANDS + "a \\\n b\n# no \\\nc\\\\\n")
    assert list(rows) == list("12345")
    assert [row.command for row in rows.values()] == ["echo é", "sleep 1 # kept", "{ a; }", "a  b", "c\\\\"]


@pytest.mark.parametrize("way", SAVED)
@pytest.mark.parametrize("content", [COMMANDS, TOML, json.dumps(TABLE, indent=1, ensure_ascii=False)])
def test_a_file_means_the_same_however_it_is_saved_and_named(tmp_path, content, way):
    ending = {COMMANDS: "txt", TOML: "toml"}.get(content, "json")
    assert read(tmp_path / "saved", SAVED[way](content)) == read(tmp_path / f"clean.{ending}", content)


def test_stdin(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"a\nb")))
    assert read_workflow("-").commands == ["a", "b"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("f", b"\xef\xbb\xbf\n", "is empty"),
        ("f", "# only\n", "no jobs"),
        ("f", b"echo one\necho \0 two", "line 2: a NUL"),
        ("f", b"echo \xc3\xa9\necho \xe9", "line 2: not valid UTF-8"),
        ("f", "a \\ \nb", "line 1: a space follows"),
        ("f.xlsx", b"PK\x03\x04", "Excel"),
        ("f.yaml", "jobs:", "TOML or JSON"),
        ("f.toml", "name = \u201ca\u201d", "line 1.*straight quotes"),
        ("f.toml", "[jobs]\ncommand = 'x'", "double brackets"),
        ("f.toml", "[[jobs]]\ncommand = 'x'\nsetup = 'y'", "belongs at the top"),
        ("f.toml", "a = " + "[" * 9999, "nested"),
        ("f.toml", "a." * 9999 + "a = 1", "nested"),
        ("f.json", "[" * 99999, "nested"),
        ("f.json", "[" * 70 + "]" * 70, "nested"),
        ("f.json", '{"jobs": ["a",]}', "line 1.*Remove the comma"),
        ("f.json", '{"jobs": [], "jobs": []}', "appears twice"),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_refusals_name_the_file(tmp_path, name, content, message):
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        read(tmp_path / name, content)


def test_missing_and_huge_files(tmp_path):
    with open(tmp_path / "huge", "wb") as huge:
        huge.truncate(text.FILE_BYTES_MAX + 1)
    for name, message in {"huge": "larger than", "none": "No such file", "": "Is a directory"}.items():
        with pytest.raises(InputError, match=message):
            read_workflow(str(tmp_path / name))


@pytest.mark.parametrize(
    "content",
    [
        *(save("case,max_load\né,007\nb,1.5\n") for save in SAVED.values()),
        "case;max_load\né;007\nb;1.5",
        "sep=;\ncase;max_load\né;007\nb;1.5",
        "case\tmax_load\né\t007\nb\t1.5",
        "Cases, 2024\n\ncase,max_load\né,007\nb,1.5",
        "Case,\ncase,max_load\né,007\n,\nb,1.5",
        " CASE ,Max Load,,\né,007,,\nb,1.5,,",
        "case, max_load\né, 007\ncase, max_load\nb, 1.5",
    ],
)
def test_rows_as_spreadsheets_save_them(tmp_path, content):
    assert csv_params(tmp_path, content) == [
        {"case": "é", "max_load": "007"},
        {"case": "b", "max_load": "1.5"},
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("case,max_load\n", "no rows"),
        ("case,max_load\na,1,5\n", "line 2: .*2 cells, but this row 3"),
        ("case,max_load\na,1\nTotal\n", "line 3: .*this row 1"),
        ('case,max_load\n"a,1\nb,2', "line 2: not valid CSV"),
        ("case,case\na,b", "two columns"),
        ("cases,x\na,b", "no header.*Did you mean 'cases'"),
    ],
)
def test_ambiguous_rows_are_refused(tmp_path, content, message):
    with pytest.raises(InputError, match=rf"cases\.csv.*{message}"):
        csv_params(tmp_path, content)


def test_doubtful_cells_are_kept_and_pointed_out(tmp_path):
    (tmp_path / "c.csv").write_text("a,b,unused\nx ,1,\ny,#N/A,\nTotal,3,")
    warnings = []
    axis = read_rows(str(tmp_path / "c.csv"), ["a", "b"], warnings)
    assert axis.columns[:2] == [["x ", "y", "Total"], ["1", "#N/A", "3"]]
    assert sorted(warning.split(", line ")[1][0] for warning in warnings) == ["2", "3", "4"]


def test_rows_are_looked_for_in_the_current_folder_too(tmp_path, monkeypatch):
    (tmp_path / "in").mkdir()
    (tmp_path / "c.csv").write_text("c\nhere")
    monkeypatch.chdir(tmp_path)
    flow = json.dumps([job("{c}", sweep={"rows": "c.csv"})])
    assert list(read(tmp_path / "in/f.json", flow)) == ["here"]
    (tmp_path / "in/c.csv").write_text("c\nbeside")
    assert list(read(tmp_path / "in/f.json", flow)) == ["beside"]


def test_any_cells_survive_any_delimiter(tmp_path):
    rng = random.Random(2)
    for _ in range(200):
        cells = [["x" + "".join(rng.choices("é0 ,;\t|\"'\n", k=4)) for _ in "ab"] for _ in range(3)]
        out = io.StringIO()
        csv.writer(out, delimiter=rng.choice(",;\t|")).writerows([["case", "max_load"], *cells])
        assert csv_params(tmp_path, out.getvalue()) == [{"case": a, "max_load": b} for a, b in cells]


def test_mangled_bytes_are_read_or_refused(tmp_path):
    rng = random.Random(3)
    refused = 0
    for _ in range(900):
        name, content = rng.choice(
            [("f.toml", TOML), ("f.json", json.dumps(TABLE)), ("", "case,b\n1,2\n3,4")]
        )
        data = bytearray(content.encode())
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(data))
            data[at : at + rng.randint(0, 2)] = rng.choices(b"\"'{}[],.\n\\\0\xff1 *$", k=rng.randint(0, 2))
        try:
            assert read(tmp_path / name, bytes(data)) if name else csv_params(tmp_path, bytes(data))
        except InputError:
            refused += 1
    assert 100 < refused < 850


def test_a_value_of_any_type_anywhere_is_read_or_refused(tmp_path):
    def slots(node):
        for key in node if isinstance(node, dict) else range(len(node)):
            yield node, key
            if isinstance(node[key], dict | list):
                yield from slots(node[key])

    table = json.loads(json.dumps(TABLE))
    odd = [
        None,
        True,
        -1,
        1.5,
        10**400,
        float("nan"),
        "",
        "{i}",
        "\ud800",
        [],
        [[]],
        [{}],
        {},
        {"\ud800": {}},
    ]
    for node, key in list(slots(table)):
        kept = node[key]
        for node[key] in odd:
            with contextlib.suppress(InputError):
                assert read(tmp_path / "f.json", json.dumps(table))
        node[key] = kept

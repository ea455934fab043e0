import pytest

from tests.workflow.support import Store, job, rows_of
from walkaway.common.errors import InputError
from walkaway.common.text import read_text
from walkaway.workflow.read.builder import WorkflowBuilder
from walkaway.workflow.read.csv_rows import read_rows


@pytest.mark.parametrize(
    ("rows", "cases", "warning"),
    [
        ("a,1\n#b,2\n# a note\nc,3", ["a", "c"], "line 3: rows that start with # are skipped (2 in all)"),
        ("#fff,1\n#000,2", ["#fff", "#000"], "all are taken as data"),
        ('a,1\n"#b",2\n"c\n#d",3', ["a", "#b", "c\n#d"], None),
        ("a,1\n\nb,2", ["a", "b"], None),
        ("a,1\nSubtotal,1\nb,2", ["a", "Subtotal", "b"], "line 3: this looks like a row of totals"),
        ("a,1\n[Settings],\nb,2", ["a", "[Settings]", "b"], "line 3: this looks like a note"),
        ("a,1\n\nsite,owner\nb,c", ["a", "site", "b"], "line 4: this looks like a note"),
        ("a\u200b,1", ["a\u200b"], "line 2: 'case' is 'a\\u200b'"),
    ],
)
def test_rows_that_are_not_data_are_skipped_or_named(tmp_path, rows, cases, warning):
    (tmp_path / "c.csv").write_text(f"case\u200b,load\n{rows}\n")
    warnings = []
    assert read_rows(str(tmp_path / "c.csv"), ["case"], warnings).columns[0] == cases
    assert [warning in said for said in warnings] == ([True] if warning else [])


@pytest.mark.parametrize("sweep", [{"seed": "1..3"}, {"rows": "cases.csv"}])
def test_a_forgotten_sweep_is_named(sweep):
    (warning,) = Store().write({"sweeps": {"s": sweep}, "jobs": [job("a", "echo {seed}")]}).warnings
    assert "job 'a' has no sweep" in warning and 'sweep = "s"' in warning
    assert not Store().write({"sweeps": {"s": sweep}, "jobs": [job("a", "awk '{print $1}'")]}).warnings


def test_another_launchers_variable_is_named_unless_the_workflow_sets_it():
    (warning,) = Store().write([job("a", "echo $SGE_TASK_ID")]).warnings
    assert "job 'a': $SGE_TASK_ID is set by Grid Engine" in warning
    assert not Store().write([job("a", "echo $SGE_TASK_ID", env={"SGE_TASK_ID": "1"})]).warnings


def test_an_invisible_space_in_a_command_is_named():
    (warning,) = Store().write([job("a", "echo\u00a0b")]).warnings
    assert "job 'a': its command holds the invisible character '\\xa0'" in warning


def test_a_dataframe_works_as_rows():
    import pandas

    frame = pandas.DataFrame({"case": ["a", "b"], "n": [1, 2], "x": [0.1, 2.5]}).astype({"x": "float32"})
    flow = WorkflowBuilder()
    flow.add("run {case} {n} {x}", sweep={"rows": frame.set_index("case")})
    assert [row.command for row in rows_of(flow.spec()).values()] == ["run a 1 0.1", "run b 2 2.5"]
    with pytest.raises(InputError, match="row 2 of the DataFrame has no value for 'x'"):
        flow.sweep("s", rows=frame.assign(x=[1, None]))


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize(
    "content", ["é", "a€b", "echo ü", "ls é", "a,€\n", "echo µ°±§\n", "# coding: cp1252\nls ü"]
)
def test_short_files_keep_their_text(tmp_path, content, encoding):
    (tmp_path / "f").write_bytes(content.encode(encoding))
    warnings = []
    assert read_text(str(tmp_path / "f"), warnings) == content
    assert len(warnings) == (encoding == "cp1252")

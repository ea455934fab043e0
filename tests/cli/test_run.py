"""`walkaway run`, against GNU parallel itself where the two should agree."""

import json
import os
import shlex
import shutil
import subprocess

import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

from chaos.testbed.harness import HANG_S
from tests.conftest import TESTBED_REQUIRED
from walkaway.cli.main import walkaway
from walkaway.workflow.catalog.catalog import Catalog
from walkaway.workflow.compile.batch import compile_batch
from walkaway.workflow.model.settings import Group
from walkaway.workflow.read.argument_sources import split_words
from walkaway.workflow.read.one_liner import one_liner_spec
from walkaway.workflow.spec.options import Options

needs_parallel = pytest.mark.skipif(
    not shutil.which("parallel") and not TESTBED_REQUIRED, reason="GNU parallel is not installed"
)
AWKWARD = [
    "plain.txt", "two  words.tar.gz", "dir.d/it's", 'a "b"/c.d', "$(touch hacked).x", "`touch hacked`", "*",
    "-n", ".hidden", "dot.", "a/", "/", "/top", "a//b//", "../up.txt", "back\\slash", "café/雪.txt", "{}",
    "{#}", "a;b|c&d>e", "007", "1..3", "tab\there", " padded ", "#x", "x=1", "%s", "plain.txt", "~", "{1}",
]  # fmt: skip
SHOW = "printf '<%s>' "


def compiled(words, **keys):
    command, groups = split_words(words)
    spec = one_liner_spec(" ".join(command), groups, **keys)
    return compile_batch(spec, Options(), batch="b", groups={"default": Group()}, earlier=None)


def jobs(words, **keys):
    draft = compiled(words, **keys)
    catalog = Catalog(dict(draft.files()).__getitem__)
    catalog.add(draft.batch, 0, draft.counts)
    return catalog.chunk(catalog.locate(0))


def outputs(words, **keys):
    script = "".join(f"({command}\n); echo\n" for command in jobs(words, **keys).commands)
    return subprocess.run(["bash"], input=script, capture_output=True, text=True, check=True).stdout


def parallel(words, *options, **keys):
    command = ["parallel", "--will-cite", "-k", *options, *words]
    env = os.environ | {"HOME": os.getcwd(), "PARALLEL_SHELL": "bash"}
    return subprocess.run(command, env=env, capture_output=True, text=True, check=True, **keys).stdout


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "names.txt").write_text("\n".join(AWKWARD) + "\n")
    (tmp_path / "two.txt").write_text("one.a\nd/two b")
    yield
    assert not (tmp_path / "hacked").exists()


@needs_parallel
@pytest.mark.parametrize(
    "words",
    [
        [SHOW + "{} {.} {/} {//} {/.} {#} x{1/.}y $(printf %s {} | wc -c)", ":::", *AWKWARD, ""],
        [SHOW + "{} {/.}", "::::", "names.txt"],
        ["printf", "'<%s>'", "-x", ":::", "a b", "c", ":::", "1", "it's"],
        [SHOW + "x{}y {.} {2} {1//} {-1/} {0} {#} '{#}' \"{#}\" $'{#}\\t'",
         ":::", "a b.c", "d/e", "::::", "two.txt", ":::", "1", "2"],
        [SHOW + "{#} {}", ":::", "a", "b", "c", ":::+", "1", "2", ":::", "x", "y"],
        [SHOW + "{3} {2} {1}", ":::", "x", "y", "::::+", "two.txt", "two.txt"],
        [SHOW, "::::", "two.txt", "two.txt"],
        [SHOW + "{#}", ":::", "a", "a"],
        [SHOW + "{a,b} {..} '{ }' ${HOME:+set} | awk '{ printf $0 }'; " + SHOW, ":::", "a"],
    ],
)  # fmt: skip
def test_programs_get_the_words_that_gnu_parallel_gives_them(words):
    theirs = parallel(words)
    assert theirs.startswith("<") and outputs(words).replace(">\n", ">") == theirs


@needs_parallel
def test_a_real_run_on_awkward_files_leaves_what_gnu_parallel_leaves(shell):
    names = ["a b.txt", "it's.txt", "$(touch hacked).txt", "new\nline.txt", "-n.txt", "*.txt", "雪.tar.txt"]
    for name in ("in", "ours", "theirs"):
        os.mkdir(name)
    for name in names:
        shell.write(f"in/{name}", name)
    listing = "".join(f"in/{name}\0" for name in [*names, "in/lost file.txt"])
    command = "cat {} && cp {} TO/{/.}.{#}"
    printed = parallel([command.replace("TO", "theirs") + "; true"], "-0", input=listing)
    shell("run", "--local", "-0", command.replace("TO", "ours"), input=listing, code=1)

    def files(folder):
        return {path.name: path.read_text() for path in (shell.folder / folder).iterdir()}

    assert files("ours") == files("theirs") and len(files("ours")) == len(names)
    assert shell("logs", "*").stdout == printed
    assert shell("logs", "in/*.txt").stdout == "*.txt"
    assert [(row["name"], row["params"]["arg1"]) for row in shell.json("results", "--failed")] == [
        ("in/in/lost file.txt",) * 2
    ]
    for report in ("errors", "status"):
        assert "in/in/lost file.txt" in shell(report).stdout


def test_quotes_around_a_replacement_string_change_nothing():
    assert (
        outputs([SHOW + """"{}" '{}' "x {/}" """, ":::", "d/it's $x"])
        == "<d/it's $x><d/it's $x><x it's $x>\n"
    )


def test_a_product_is_not_spelled_out():
    numbers = [f"file {number}" for number in range(400)]
    draft = compiled(["fit {#} {1/.} {2} {3}", *[":::", *numbers] * 3])
    assert draft.counts == (64_000_000,)
    assert sum(len(data) for _, data in draft.files()) < 100_000


def test_reports_call_a_run_by_its_command():
    assert [needs.kind for needs in compiled(["gzip -9 {}", ":::", "a", "b"]).needs] == ["gzip -9 {}"]


def test_jobs_are_named_by_their_arguments():
    assert jobs(["x", ":::", "a b", "a", "a", "a#2", ""]).names == ["a b", "a", "a#3", "a#2", '""']
    assert jobs(["x", ":::", "a", "it's", ":::", "1"]).names == ["a 1", "it's 1"]
    assert jobs(["x", ":::", "a b", "a,b", ":::", "c"]).names == ["a b, c", '"a,b", c']


@settings(max_examples=200)
@given(st.lists(st.lists(st.text('a ,"#2\\\n', max_size=3), min_size=1, max_size=5), min_size=1, max_size=3))
def test_any_arguments_give_distinct_names(sources):
    chunk = jobs(["x", *(word for source in sources for word in (":::", *source))])
    assert len(set(chunk.names)) == len(chunk.commands)


def test_rows_fill_columns_and_combine_with_sources(shell):
    shell.write("cases.csv", "Site Name;Path;No.;Note\nnorth pole;d/a.nc;7;x\nsouth;b.nc;8;y\n")
    words = [SHOW + "{site_name} {Site Name} {path/.} {No.:03d}", ":::", "1", "2"]
    assert outputs(words, rows="cases.csv").splitlines()[1:3] == [
        "<north pole><north pole><a><007><2>",
        "<south><south><b><008><1>",
    ]
    chunk = jobs(["go {path}"], rows="cases.csv")
    assert chunk.names == ["d/a.nc", "b.nc"] and chunk.params[1]["note"] == "y"
    assert compiled(["go {path} {not}"], rows="cases.csv").warnings == [
        "The command has {not}, but the rows have no column 'not'. Did you mean 'note'? "
        "It stays as it is written."
    ]
    assert compiled(["awk '{print}'", ":::", "a"]).warnings == []


def test_a_blank_line_is_skipped_and_shifts_no_pair(shell):
    (shell.folder / "gaps.txt").write_bytes(b"\xef\xbb\xbfa\r\n\r\nc\r\n\r\n")
    words = ["x", "::::", "gaps.txt", ":::+", "1", "2", "3", "4"]
    assert jobs(words).commands == ["x a 1", "x c 3"]
    assert [each.split(",")[0] for each in compiled(words).warnings] == [
        "gaps.txt has only 3 arguments",
        "gaps.txt",
    ]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("-k echo ::: a", "GNU parallel's -k is not supported"),
        ("--colsep , echo ::: a", "Use --rows"),
        ("-N2 echo ::: a", "GNU parallel's -N is not supported"),
        ("--semaphore echo ::: a", "--semaphore"),
        ("-j 50% echo ::: a", "'50%' is not a whole number"),
        ("echo {%} ::: a", "{%}, the slot's number"),
        ("'echo {= s/a/b/ =}' ::: a", "a Perl expression"),
        ("'echo $PARALLEL_SEQ' ::: a", "$PARALLEL_SEQ"),
        ("echo {2} ::: a", "only 1 source"),
        ("::: 'echo a'", "Give a command"),
        ("echo :::", "Nothing follows :::"),
        ("echo :::+ a", "there is none"),
        ("echo", "standard input has no arguments"),
        ("echo :::: nowhere", "Cannot read nowhere"),
        ("-0 echo :::: nowhere", "nowhere: No such file"),
        ("echo ::: caf\udce9", "not UTF-8"),
        ("echo ::: a -A proj", "-A stands after the command"),
        ("'echo {}' --cpus=2 ::: a", "--cpus=2 stands after the command"),
        ("--rows two.txt echo {}", "no header names a column"),
        ("--rows two.txt echo {one.a} {path/.}", "no column 'path'"),
        ("--rows two.txt echo {one.a} {}", "write a column's name"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(line, message):
    done = CliRunner().invoke(walkaway, ["run", "--local", *shlex.split(line)])
    assert done.exit_code == 2 and message in done.stderr
    assert not os.path.exists("output")


def test_the_command_keeps_its_own_options():
    def commands(line):
        done = CliRunner().invoke(walkaway, ["run", "--local", "--dry-run", *line.split()], input="a b\n")
        return done.stdout.splitlines()[2:]

    assert commands("gzip -t --help") == ["  gzip -t --help 'a b'"]
    assert commands("-- ls ::: -A") == ["  ls -A"]


@pytest.mark.testbed
def test_a_run_finishes_on_slurm_with_no_option_but_the_users_defaults(make_cluster):
    cluster = make_cluster(nodes=2, accounting=False)
    folder = cluster.folder()
    (folder / "walkaway").mkdir()
    (folder / "walkaway/config.toml").write_text(
        "idle = '3s'\npoll = '0.5s'\nnotify = 'echo $WALKAWAY_STATE > told'"
    )
    env = {"SBATCH_ACCOUNT": "test", "XDG_CONFIG_HOME": str(folder), "XDG_STATE_HOME": str(folder / "state")}
    words = ["echo $SLURM_JOB_ACCOUNT {#} > {1/.}.{2}", ":::", "d/a b.txt", "it's.txt", ":::", "x", "y"]

    plan = cluster.walkaway("run", "--dry-run", *words, cwd=folder, env=env).stdout
    assert "account = test  (from $SBATCH_ACCOUNT)" in plan
    assert "safe to leave" in cluster.walkaway("run", *words, cwd=folder, env=env).stderr
    cluster.walkaway("wait", "--timeout", f"{HANG_S}s", cwd=folder)

    written = [(folder / name).read_text() for name in ("a b.x", "a b.y", "it's.x", "it's.y")]
    assert written == [f"test {number}\n" for number in (1, 2, 3, 4)]
    assert (folder / "told").read_text() == "succeeded\n"
    [listed] = json.loads(cluster.walkaway("list", "--format", "json", env=env).stdout)
    assert (listed["name"], listed["state"], listed["succeeded"]) == ("echo", "succeeded", 4)


def test_results_gives_columns_only_to_the_users_own_parameters(shell):
    (shell.folder / "rows.csv").write_text("site,no.\nd/x.nc,1\n")
    command = "echo {#} {site/} {1.} {1/} {1//} {1/.}"
    shell("run", "--local", "--rows", "rows.csv", command, ":::", "d/a.txt", "d/a.txt")
    columns = list(shell.json("results", "--params")[0])
    assert columns[: columns.index("state")] == ["name", "site", "no.", "arg1"]

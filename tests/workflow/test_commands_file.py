import random
import subprocess

import pytest

from walkaway.common.errors import InputError
from walkaway.workflow.read import commands_file, shell_lines
from walkaway.workflow.read.files import read_workflow
from walkaway.workflow.read.shell_lines import numbered_commands, scan


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def read(content, name="jobs.txt"):
        (tmp_path / name).write_text(content)
        return read_workflow(name)

    return read


def lines(text):
    return text.strip().split("\n")


FOR_LATER_LINES = r"""
cd work
cd "my work" # the data is here
cd work || exit 1
mkdir -p work && cd work
tar xf work.tar && cd work
pushd work > /dev/null
export X=$(pwd)
X=5; Y="a b"
X=$(nproc)
X=(a b)
set -euo pipefail
ulimit -s unlimited
module purge; module load gcc/12
ml gcc
conda activate study
source venv/bin/activate
. ~/.bashrc
exec > log 2>&1
f() { echo a; }
f() {
function f {
for i in 1 2; do
for i in 1 2; do echo done
while read x
[ -e a ] && if true; then
case $X in
cat > in <<END
python -c "
echo it's
(
echo $(date
wait
"""
INDEPENDENT = r"""
cd work && ./run
cd work; ./run; cd ..
cd work && mkdir out
cd work || mkdir work
(cd work; ./run)
X=5 ./run
X="a b" ./run
result=$(./run > out)
export X=1; ./run
export > variables
set | sort
set -x
ulimit -a
module list
module load gcc && ./run
source venv/bin/activate && python a.py
source case.sh 1
conda run -n study python a.py
exec ./run > log 2>&1
f() { echo a; }; f
for i in 1 2; do echo $i; done
for ((i = 0; i < 1 << 2; i++)); do echo $i; done
if [[ -e a ]] then (echo a) fi
case $X in a) echo a;; (b) echo b;; if) echo c;; esac
echo for if case { while
echo $((1 << 2)) $[1 << 2] $((16#f)) ${#X} ${X#a} $# a#b
cat <<< "it's" # it's
echo "$(echo "it's")" $'it\'s' "a$" `echo "b"` \'
diff <(ls a) <(ls b) &> out
a & b & wait
find . -exec echo {} \;
sbatch --array 1-2 --wrap 'echo $SLURM_ARRAY_TASK_ID'
SGE_TASK_ID=3; echo $SGE_TASK_ID
echo $SLURM_JOB_ID
"""


@pytest.mark.parametrize("line", lines(FOR_LATER_LINES))
def test_a_line_that_is_meant_for_later_lines_is_refused(read, line):
    with pytest.raises(InputError, match=r"jobs.txt, line 3: .*(echo 'bash jobs.txt' \| walkaway|`after`)"):
        read(f"# a list\necho a\n{line}\necho $X\n")


@pytest.mark.parametrize("line", lines(INDEPENDENT))
def test_a_line_that_stands_alone_is_a_job(read, line):
    spec = read(f"{line}\necho $X\n")
    assert (spec.commands, spec.warnings) == ([line, "echo $X"], [])


@pytest.mark.parametrize(
    ("content", "warning"),
    [
        ("#!/bin/bash\na\nb", "starts like a script"),
        ("a\n#SBATCH -t 5\n#SBATCH -n 1\nb", "line 2: #SBATCH"),
        ("#PBS -l x\na\nb", "line 1: #PBS"),
        ("#$ -cwd\na\nb", "line 1: #$"),
        ("#BSUB -q x\na\nb", "line 1: #BSUB"),
        ("a\n#DISBATCH BARRIER\nb", "line 2: #DISBATCH"),
        ("a\nb ${SLURM_ARRAY_TASK_ID}", "line 2: $SLURM_ARRAY_TASK_ID"),
        ('a "$LAUNCHER_JID"\nb $LAUNCHER_JID', "line 1: $LAUNCHER_JID"),
        ("cd $PBS_O_WORKDIR && a\nb", "line 1: $PBS_O_WORKDIR"),
        ("a {/.}\nb", "GNU parallel"),
        ("a & # slow\nwait", "line 1: the &"),
        ("module load a; . env.sh\nb", "nothing that it sets"),
        ("source env.sh\nb", "line 1: 'source env.sh'"),
        ("a\nb\u00a0-x", "line 2: 'b\\xa0-x'"),
    ],
)
def test_doubtful_lines_get_one_warning(read, content, warning):
    spec = read(content)
    assert len(spec.commands) == 2
    assert len(spec.warnings) == 1 and warning in spec.warnings[0]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("rows.csv", "Cases\n\ncase name,load\nb c,1\n", 'rows = "rows.csv"'),
        ("rows.csv", "sample\nA1\nA2\n", "a table"),
        ("rows.txt", "id,load\nrun/1,1\n", "a table"),
        ("rows.txt", "id\tload\nA1\t1\nA2\t2\n", "a table"),
        ("rows", "case;load\nA1;1\nA2;2\n", "a table"),
        ("flow.txt", '[[job]]\ncommand = "a"\n', "Did you mean 'jobs'"),
        ("flow.txt", "jobs:\n  - command: a\n", "YAML"),
        ("flow.txt", '{"command": "a"}\n{"command": "b"}\n', "one object"),
        ("Makefile", "all: a\n\trm -f b\n", "Makefile"),
        ("Snakefile", "rule all:\n  input: 'a'\n", "another tool"),
        ("job.sub", "executable = a\nqueue 5\n", "settings"),
        ("a.py", "#!/usr/bin/env python3\nimport os\n", "echo 'python a.py'"),
        ("jobs.txt", "a\nb &&\n", "line 2: .*no command follows"),
    ],
)
def test_other_kinds_of_file_are_refused(read, name, content, message):
    with pytest.raises(InputError, match=message):
        read(content, name)


@pytest.mark.parametrize(
    "content", ["echo 1,2\nls 3,4", "absent\t1\nabsent\t2", "date;ls\nls;date", "source a.sh\nsource b.sh"]
)
def test_commands_that_resemble_a_table_or_a_script_are_read(read, content):
    spec = read(content, "commands.csv")
    assert (spec.commands, spec.warnings) == (lines(content), [])


def bash(script):
    return subprocess.run(["bash"], input=script, text=True, capture_output=True).stdout


def test_lines_are_joined_and_commented_as_in_bash(read, count=300):
    words = ["a", "a#b", "'# c'", '"# d"', "\\#", "\\\\", "\\\n", "e\\\nf", "g\\\n#h", "'i\\\nj'", '"k\\\nl"']
    words += ['"it\'s"', "${#U}", "$'m\\'#'", "$((2#1))", "&&\np", "&& # n \\\n\n p", "||\n# o\np", "''#p"]
    ends = ["", "", " # q \\", " # it's", ";# r \\", "\n# s \\", " \\\n", " \\\n# t \\", " |\ncat", " # u &&"]
    rng = random.Random(1)
    made = [f"p {' '.join(rng.choices(words, k=rng.randint(0, 4)))}{rng.choice(ends)}" for _ in range(count)]
    script = "\n".join(made) + "\n"
    commands = read(script).commands
    assert len(commands) == count
    start = "p() { printf '<%s>' \"$@\"; echo; }\n"
    # eval gives each command a parse of its own, as its job would have.
    quoted = ["eval '" + command.replace("'", "'\\''") + "'\n" for command in commands]
    assert bash(start + "".join(quoted)) == bash(start + script) != ""


def test_no_line_that_bash_accepts_counts_as_unclosed(count=1500):
    pieces = [*"\"'`(){};#|\\", "$(", "${a", "$'", " ", " ", "a", "if a; then ", "; fi", "{ ", "; }", "&&"]
    rng = random.Random(2)
    made = [
        "a " * rng.randint(0, 1) + "".join(rng.choices(pieces, k=rng.randint(1, 7))) for _ in range(count)
    ]
    unclosed = [line for line in made if scan(line).unclosed not in ("", "\\")]
    quoted = [line.replace("'", "'\\''") for line in unclosed]
    # The lines are only parsed, as the body of a function that is never called.
    accepted = bash(
        "".join(f"(eval 'f() {{ :\n{line}\n}}') && echo {at}\n" for at, line in enumerate(quoted))
    )
    assert len(unclosed) > count // 3
    assert [unclosed[int(at)] for at in accepted.split() if "}" not in unclosed[int(at)]] == []


def test_the_shortcuts_agree_with_the_scan(count=20_000):
    pieces = [
        "a",
        " ",
        " ",
        "cd a",
        "X=1",
        "if ",
        "&&",
        "&",
        "|",
        ";",
        "'",
        '"',
        "$X",
        "${X}",
        "$(a)",
        "$NSLOTS",
    ]
    pieces += ["#", "<", ">", "\\", "{/}", "\n", "wait", "source a"]
    rng = random.Random(3)
    ordinary = 0
    for _ in range(count):
        text = rng.choice(["a ", ""]) + "".join(rng.choices(pieces, k=rng.randint(1, 6)))
        scanned = scan(text)
        if (simple := shell_lines._SIMPLE.match(text)) and not scanned.unclosed:
            assert simple[0].replace("\\\n", "") == scanned.text, text
        if "\n" not in text and commands_file._ORDINARY.fullmatch(text):
            ordinary += 1
            assert (text, list(commands_file._kinds(text))) == (text, [])
    assert ordinary > count // 20


def test_line_numbers_count_joined_lines():
    assert list(numbered_commands("a \\\nb\n\nc # \\\nd \\", "f")) == [(1, "a b"), (4, "c # \\"), (5, "d")]


def test_an_escaped_space_may_stand_before_the_backslash_that_joins():
    assert list(numbered_commands("a\\ \\\nb", "f")) == [(1, "a\\ b")]

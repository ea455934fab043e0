import random
import shlex
import subprocess

import pytest

from tests.workflow.support import job, rows_of
from walkaway.common.errors import InputError

VALUES = [
    *("it's", "$(touch x)", "`touch x`", "007", "a\nb", "", " two  words ", "*", "~", "a,b", "#", "2", "\\"),
    *(
        '"; touch x; "',
        "'; touch x; '",
        "$HOME",
        "EOF",
        "x\nEOF\ntouch x",
        "\ttab",
        "!!",
        "é日本",
        "{v}",
        "%s",
    ),
    *("a=b", "}", ")", "&", "WALKAWAY_END", "\\n"),
]
# Each prints the value between < and >.
COMMANDS = [
    "printf '<%s>' {v}",
    "printf '<%s>' '{v}'",
    'printf "<%s>" "{v}"',
    "printf %s $'\\x3c{v}\\x3e'",
    "printf %s \\<{v}\\>",
    "printf '<%s>' \\{v}",
    'printf %s "$(printf "<%s>" {v})"',
    "printf %s \"$(printf '<%s>' '{v}')\"",
    'printf %s "$(printf %s "$(printf %s "<{v}>")")"',
    "printf %s \"`printf '<%s>' {v}`\"",
    "out=`printf '<%s>' '{v}'`; printf %s \"$out\"",
    'printf "<%s>" "${unset_name:-{v}}"',
    'printf "<%s>" ${unset_name:-{v}}',
    'empty=; printf "<%s>" "$empty{v}"',
    'empty=; printf "<%s>" $empty{v}',
    "printf '<%s>' {v}>/dev/stdout",
    "printf %s \"$(case a in a) printf '<%s>' {v};; esac)\"",
    "head -c -1 <<EOF\n<{v}>\nEOF",
    "head -c -1 <<'EOF'\n<{v}>\nEOF",
    "printf '<'; head -c -1 <<\\EOF; printf '>'\n{v}\nEOF\n",
    "printf '<'; head -c -1 <<-EOF\n\t{v}\n\tEOF\nprintf '>'",
    "cat >/dev/null <<EOF\nit's\nEOF\nprintf '<%s>' {v}",
    "head -c -1 <<< '<'{v}'>'",
    "# it's {v}\nprintf '<%s>' {v} # \"{v}",
    ": $((1 << 2)) a#b $# ${#HOME} $(:)#'\n'; printf '<%s>' {v}",
    "cat <(printf '<%s>' {v})",
    "x={v}; printf '<%s>' \"$x\"",
]


def run(commands, folder):
    script = "".join(f"(eval {shlex.quote(command)}); printf '\\0'\n" for command in commands)
    done = subprocess.run(["bash"], input=script.encode(), cwd=folder, capture_output=True, check=True)
    assert done.stderr == b""
    assert list(folder.iterdir()) == []
    return done.stdout.decode().split("\0")[:-1]


def commands_for(command, values, **keys):
    return [row.command for row in rows_of([job(None, command, sweep={"v": values}, **keys)]).values()]


@pytest.mark.parametrize("command", COMMANDS)
def test_values_reach_the_program_unchanged(command, tmp_path):
    rng = random.Random(command)
    values = VALUES + ["".join(rng.choices("a1 '\"\\$`(){}\n;*#<", k=rng.randint(1, 6))) for _ in range(15)]
    assert run(commands_for(command, values), tmp_path) == [f"<{value}>" for value in values]


def test_a_quoted_heredoc_keeps_its_own_text_literal(tmp_path):
    commands = commands_for("cat <<'END'\n$HOME `x` \\ \\{v}\nEND", ["a b", "c"])
    assert run(commands, tmp_path) == ["$HOME `x` \\ \\a b\n", "$HOME `x` \\ \\c\n"]


def test_plain_values_add_no_shell_syntax():
    assert commands_for("run --in {v} out/{v}.txt", ["007", "é/a-1.5"]) == [
        "run --in 007 out/007.txt",
        "run --in é/a-1.5 out/é/a-1.5.txt",
    ]


@pytest.mark.parametrize("command", ["printf '<%s>' {v} {w}", "head -c -1 <<'EOF'\n<{v}><{w}>\nEOF"])
def test_plain_and_other_values_mix(command, tmp_path):
    rows = rows_of([job(None, command, sweep={"v": ["a"], "w": VALUES})])
    assert run([row.command for row in rows.values()], tmp_path) == [f"<a><{value}>" for value in VALUES]


def test_without_a_shell_a_value_stays_in_its_word():
    commands = commands_for("run {v} '-x={v}' \"{v}\"", VALUES, shell=False)
    assert [shlex.split(command) for command in commands] == [["run", v, f"-x={v}", v] for v in VALUES]


@pytest.mark.parametrize("command", ["echo $(({v} + 1))", "(( {v} ))", "echo ${a[{v}]}", "echo ${a:{v}}"])
def test_arithmetic_takes_only_plain_values(command):
    assert commands_for(command, [4]) == [command.replace("{v}", "4")]
    with pytest.raises(InputError, match="arithmetic"):
        commands_for(command, ["a[$(touch x)]"])

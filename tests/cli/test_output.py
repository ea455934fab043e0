import csv
import io
import json

import pytest

from walkaway.cli.output import print_rows
from walkaway.common.control_chars import escape_control_chars

NASTY = "a\x1b[2J\x9b\u202e\u2066\r\n"


def test_nothing_unprintable_reaches_a_terminal():
    assert escape_control_chars(NASTY + "\udcff", one_line=True).isprintable()
    assert escape_control_chars("two\n\tlines é") == "two\n\tlines é"


def test_json_is_printable_and_loses_nothing(capsys):
    print_rows([{"name": NASTY}], "json")
    text = capsys.readouterr().out
    assert text.replace("\n", "").isprintable()
    assert json.loads(text) == [{"name": NASTY}]


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1", "@a", " =1", "\t=1", "\n=1"])
def test_text_is_no_formula_and_a_number_stays_one(capsys, text):
    print_rows([{"name": text, "exit_code": -9}], "csv")
    assert list(csv.reader(io.StringIO(capsys.readouterr().out)))[1] == ["'" + text, "-9"]


def test_a_carriage_return_starts_no_row(capsys):
    print_rows([{"name": "a\r=1", "n": 1}], "csv")
    assert list(csv.reader(io.StringIO(capsys.readouterr().out, newline="")))[1:] == [["a\r=1", "1"]]

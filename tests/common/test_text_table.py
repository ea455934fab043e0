from walkaway.common.text_table import table_lines


def test_columns_line_up_on_screen_and_a_long_cell_moves_only_its_own_row():
    rows = [["日本", "7"], ["too long", "10"]]
    lines = table_lines(["name", "n"], rows, [False, True], later_rows=[["a", "1234"]], width_max=5)
    assert list(lines) == ["name    n", "-----  --", "日本    7", "too long  10", "a      1234"]

import pytest

from walkaway.common.errors import InputError
from walkaway.workflow.compile.settings import compile_settings
from walkaway.workflow.read.from_dict import workflow_from_table
from walkaway.workflow.spec.options import Options


def stored(**table):
    spec = workflow_from_table(table, "flow.toml")
    return compile_settings(spec, Options(), cwd="/", backend="local").hook_timeout_s


def test_hooks_get_an_hour_unless_the_file_says_otherwise():
    assert [stored(), stored(hook_timeout="90s"), stored(hook_timeout="None")] == [3600, 90, None]


@pytest.mark.parametrize("value", [0, "soon", False, [1]])
def test_a_bad_hook_timeout_is_named(value):
    with pytest.raises(InputError, match=r'flow\.toml: hook_timeout: .*"none"'):
        stored(hook_timeout=value)

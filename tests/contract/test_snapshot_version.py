"""A snapshot of another shape would load with fields silently reset, so its version must follow its shape."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import walkaway
from tests.contract.internals import snapshot_version

CHANGES = {
    "a renamed field": ("spent_node_s", "used_node_s"),
    "a renamed field of a nested type": ("at_least_s", "minimum_s"),
    "a new field": ("    spent_node_s: float", "    added: int = 0\n    spent_node_s: float"),
    "another type": ("spent_node_s: float", "spent_node_s: int"),
    "a renamed value": ('"intended"', '"planned"'),
}


def version_after(change, folder):
    """Replaces some text throughout a copy of the package, and asks the copy."""
    before, after = change
    package = shutil.copytree(Path(walkaway.__file__).parent, folder / "walkaway")
    paths = [path for path in package.rglob("*.py") if before in path.read_text()]
    assert paths, f"the source no longer has {before!r}; choose another example"
    for path in paths:
        path.write_text(path.read_text().replace(before, after))
    program = "from tests.contract.internals import snapshot_version; print(snapshot_version())"
    search_path = os.pathsep.join(map(str, (folder, Path(__file__).parents[2])))
    return subprocess.check_output(
        [sys.executable, "-P", "-c", program], env={**os.environ, "PYTHONPATH": search_path}, text=True
    ).strip()


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_to_the_state_changes_the_version(change, tmp_path):
    assert version_after(CHANGES[change], tmp_path) != snapshot_version()


def test_the_same_state_has_the_same_version_in_another_process_and_folder(tmp_path):
    assert version_after(("spent_node_s", "spent_node_s"), tmp_path) == snapshot_version()


def test_the_version_is_not_that_of_1_0_whose_state_had_fewer_fields():
    assert snapshot_version() != "1"

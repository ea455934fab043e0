import os
from pathlib import Path

import pytest

from walkaway.common.atomic_file import replace_file, replacing


def test_a_failure_keeps_the_old_file_and_leaves_no_other(tmp_path):
    path = tmp_path / "file"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt), replacing(str(path)) as temporary:
        Path(temporary).write_text("half")
        raise KeyboardInterrupt
    assert (path.read_text(), os.listdir(tmp_path)) == ("old", ["file"])


@pytest.mark.parametrize(("keep_mode", "mode"), [(True, 0o660), (False, 0o600)])
def test_permissions_are_kept_only_on_request(tmp_path, keep_mode, mode):
    path = tmp_path / "file"
    path.write_text("old")
    path.chmod(0o660)
    replace_file(str(path), b"new", 0o600, keep_mode=keep_mode)
    assert (path.read_text(), path.stat().st_mode & 0o777) == ("new", mode)


def test_an_error_names_the_file_and_not_its_temporary(tmp_path):
    path = str(tmp_path / "absent/file")
    with pytest.raises(FileNotFoundError) as caught:
        replace_file(path, b"")
    assert caught.value.filename == path

import json
import tomllib
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from walkaway.common.errors import InputError
from walkaway.workflow.jade.files import dump_data, format_toml
from walkaway.workflow.jade.params import SubmitterParams, load_hpc_config, local_hpc_config
from walkaway.workflow.jade.pipeline import dump_pipeline, load_pipeline, pipeline_of_commands

SAMPLES = Path(__file__).parent / "samples"
VALUES = st.recursive(
    st.text() | st.integers() | st.booleans() | st.floats(allow_nan=False),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=8,
)


def test_an_hpc_config_is_read_as_jade_reads_it():
    parsed = json.loads((SAMPLES / "hpc_config.parsed.json").read_text())
    assert load_hpc_config(SAMPLES / "hpc_config.toml").to_data() == parsed


@given(st.dictionaries(st.text(), VALUES, max_size=3))
def test_toml_reads_back_as_written(data):
    assert tomllib.loads(format_toml(data)) == data


def test_a_failed_write_leaves_the_old_file(tmp_path):
    path = tmp_path / "c.toml"
    path.write_text("old")
    with pytest.raises(InputError):
        dump_data({"a": "\ud800"}, path)
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("c.toml", "old")]


def test_writing_keeps_a_link_and_the_permissions(tmp_path):
    (tmp_path / "real").touch(0o600)
    (tmp_path / "c.JSON").symlink_to("real")
    dump_data([1], tmp_path / "c.JSON", indent=None)
    assert ((tmp_path / "real").read_text(), (tmp_path / "real").stat().st_mode & 0o777) == ("[1]\n", 0o600)


def test_a_pipeline_is_json_whatever_its_name_and_its_stages_are_in_order(tmp_path):
    path = tmp_path / "pipeline.toml"
    pipeline = pipeline_of_commands(["a", "b"], SubmitterParams(hpc_config=local_hpc_config()))
    dump_pipeline(pipeline, path)
    assert load_pipeline(path) == pipeline
    assert json.loads(path.read_text())["stages"][1]["config_file"] == "config-stage2.json"
    pipeline.stages.reverse()
    dump_pipeline(pipeline, path)
    with pytest.raises(InputError, match=r"stages\[0\].stage_num is 2"):
        load_pipeline(path)

"""samples/ holds files that JADE 0.12.0 wrote, and the outcomes that it gave them."""

import copy
import json
import os
import shlex
import subprocess
from pathlib import Path

import pytest

from walkaway.common.errors import InputError
from walkaway.workflow.compile.batch import compile_batch
from walkaway.workflow.compile.settings import compile_settings
from walkaway.workflow.jade.config import config_to_spec, is_jade_config, to_spec
from walkaway.workflow.jade.document import CONFIGURATION_CLASS, load_config, read_config
from walkaway.workflow.model.settings import Monitoring
from walkaway.workflow.spec.options import Options
from walkaway.workflow.spec.spec import GroupSpec, Position

SAMPLES = Path(__file__).parent / "samples"


def config(*jobs, **top):
    return {
        "configuration_class": CONFIGURATION_CLASS,
        "jobs": [{"command": "true", **job} for job in jobs],
        **top,
    }


def group(name="default", hpc=None, **params):
    hpc_config = {"hpc_type": "slurm", "hpc": {"account": "proj", **(hpc or {})}}
    return {"name": name, "submitter_params": {"hpc_config": hpc_config, **params}}


def spec_of(*jobs, groups=(), **top):
    return to_spec(config(*jobs, submission_groups=list(groups), **top), "c.json")


def output_of(words, **env):
    return subprocess.run(words, env=os.environ | env, capture_output=True, text=True, check=True).stdout


def outcomes(spec, output):
    """Runs a spec whose jobs are listed in dependency order, by the rules of `after` and `after_any`."""
    env = os.environ | {"JADE_RUNTIME_OUTPUT": str(output)}
    for hook in filter(None, (spec.hooks.setup, spec.hooks.node_setup)):
        subprocess.run(["bash", "-c", hook], env=env, check=True)
    ended = []
    for job in spec.jobs:
        assert not job.shell
        if any(ended[blocker.index]["return_code"] for blocker in job.after):
            ended.append({"name": job.name, "return_code": 1, "status": "canceled"})
        else:
            code = subprocess.run(shlex.split(job.command), env=env | {"JADE_JOB_NAME": job.name}).returncode
            ended.append({"name": job.name, "return_code": code, "status": "finished"})
    for hook in filter(None, (spec.hooks.node_teardown, spec.hooks.teardown)):
        subprocess.run(["bash", "-c", hook], env=env, check=True)
    return sorted(ended, key=lambda job: job["name"])


@pytest.mark.parametrize("name", ["plain", "named-deps", "hooks"])
def test_each_sample_means_what_it_meant_to_jade(name, tmp_path):
    text = (SAMPLES / f"{name}.json").read_text()
    data = json.loads(text)
    assert is_jade_config(data)
    expected = json.loads((SAMPLES / f"{name}.expected.json").read_text())["jobs"]
    assert outcomes(to_spec(data, name), tmp_path) == expected
    assert data == json.loads(text)
    assert (
        (tmp_path / "node-default.down").exists()
        == (tmp_path / "teardown.done").exists()
        == (name == "hooks")
    )


@pytest.mark.parametrize("name", ["plain", "hooks"])
def test_a_config_is_written_back_as_jade_wrote_it(name):
    path = SAMPLES / f"{name}.json"
    assert json.dumps(load_config(path).to_data(), indent=2) == path.read_text()


def test_a_workflow_file_is_not_taken_for_a_jade_config():
    assert not is_jade_config({"name": "x", "jobs": [{"command": "true", "blocked_by": ["typo"]}]})


def test_blockers_are_exact_names_and_the_flag_belongs_to_the_waiting_job():
    spec = spec_of(
        {"name": "late", "blocked_by": ["a*", 2], "cancel_on_blocking_job_failure": True},
        {"blocked_by": ["{x}"]},
        {"name": "a*"},
        {"name": "ab"},
        {"name": "{x}"},
    )
    assert (spec.jobs[0].after, spec.jobs[0].after_any) == ((Position(1), Position(2)), ())
    assert (spec.jobs[1].after, spec.jobs[1].after_any) == ((), (Position(4),))


def test_only_jobs_without_an_id_move_the_counter():
    assert [job.name for job in spec_of({"job_id": 7}, {}, {"name": " n "}, {"job_id": None}).jobs] == list(
        "71n3"
    )


def test_older_spellings():
    data = {
        "class": CONFIGURATION_CLASS,
        "extension": "generic_command",
        "jobs": [{"command": "x", "job_id": "4", "blocked_by": None, "ext": None, "append_output_dir": True}],
        "submission_groups": [group(hpc={"allocation": "old"}, num_processes=3, node_setup_script=None)],
    }
    before = copy.deepcopy(data)
    spec = to_spec(data, "old.json")
    assert (spec.jobs[0].name, spec.jobs[0].command) == ("4", "x")
    assert (spec.groups["default"].account, spec.groups["default"].slots) == ("old", 3)
    assert "append_output_dir" in spec.warnings[0]
    assert data == before


def test_jobs_in_a_folder_of_their_own(tmp_path):
    (tmp_path / "a.json").write_text('{"name": "a", "command": "echo a"}')
    data = {"configuration_class": CONFIGURATION_CLASS, "job_names": ["a"], "jobs_directory": str(tmp_path)}
    assert to_spec(data, "c.json").jobs[0].command == "echo a"


def test_a_mistyped_top_level_key_is_ignored_with_a_warning():
    (warning,) = spec_of({}, setup_comand="x", comment="free text").warnings
    assert "'setup_command'" in warning


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (config(), "no jobs"),
        (config({"command": " "}), r"jobs\[0\].command is empty"),
        (config({"name": 5}), r"jobs\[0\].name.*quotes"),
        (config({"job_id": 1.5}), "whole number"),
        (config({"blocked_by": "a"}), "expected a list"),
        (config({"blockedby": []}), "Did you mean 'blocked_by'"),
        (config({"job_id": 1}, {}), "both called '1'"),
        (config({"name": "a"}, {"blocked_by": [1]}), "only if that job has no name"),
        (config({"spark_config": {"enabled": True}}), "Spark"),
        (config({"extension": "disco"}), "'disco' is a custom"),
        (config({}, configuration_module="disco.config"), "'disco.config' is a custom"),
        (config({}, setup_command="echo 'a"), "setup_command.*unclosed"),
        (config({}, submission_groups=[group("gpu")]), "'default', which is not defined"),
        (config({}, submission_groups=[group(), group()]), "two submission groups"),
        (config({}, submission_groups=[group(), group("b", max_nodes=3)]), "max_nodes"),
        (config({}, submission_groups=[group(hpc={"walltime": "soon"})]), "walltime"),
        (config({}, submission_groups=[group(per_node_batch_size=0)]), "at least 1"),
        (config({}, submission_groups=[group(time_based_batching=True, num_processes=2)]), "has none"),
        (config({"estimated_run_minutes": 241}, submission_groups=[group()]), "more than the walltime"),
        ({"stages": [], "stage_num": 1}, "pipeline submit"),
    ],
)
def test_bad_configs_are_refused_with_the_place(data, message):
    assert is_jade_config(data)
    with pytest.raises(InputError, match=f"^c.json.*{message}"):
        to_spec(data, "c.json")


def test_spark_settings_that_are_off_do_no_harm():
    assert spec_of({"spark_config": {"enabled": False, "container": {"path": "x"}}}).jobs[0].command == "true"


@pytest.mark.parametrize("output", ["my out", None])
def test_append_flags_add_one_argument_each_and_start_no_shell(output):
    job = {"command": "printf '%s|' $HOME", "name": "a b", "append_job_name": True, "append_output_dir": True}
    command = config_to_spec(read_config(config(job), "c"), output=output).jobs[0].command
    printed = output_of(shlex.split(command), JADE_RUNTIME_OUTPUT="my out")
    assert printed == "$HOME|--jade-job-name=a b|--jade-runtime-output=my out|"


def test_a_managed_job_gets_the_nodes_and_keeps_its_exit_code():
    job = {
        "command": "sh -c 'echo $JADE_OUTPUT_DIR $JADE_COMPUTE_NODE_NAMES; exit 3'",
        "use_multi_node_manager": True,
    }
    wide = spec_of(job, {}, groups=[group(hpc={"nodes": 4}, max_nodes=2)])
    assert [(job.nodes, job.command) for job in wide.jobs] == [(4, job["command"]), (None, "true")]
    assert (wide.groups["default"].nodes_per_allocation, wide.groups["default"].max_nodes) == (4, 8)
    env = os.environ | {"JADE_RUNTIME_OUTPUT": "out"}
    alone = subprocess.run(shlex.split(spec_of(job).jobs[0].command), env=env, capture_output=True, text=True)
    assert (alone.returncode, alone.stdout.split()) == (3, ["out", os.uname().nodename])


def test_hooks_have_no_shell():
    hook = spec_of({}, setup_command="echo $HOME > * && A=1 #").hooks.setup
    assert output_of(["bash", "-c", hook]) == "$HOME > * && A=1 #\n"


def test_a_groups_old_node_script_replaces_the_command_on_its_own_nodes():
    groups = [group(), group("b c", node_setup_script="echo script")]
    hook = spec_of(
        {}, {"submission_group": "b c"}, groups=groups, node_setup_command="echo command"
    ).hooks.node_setup
    said = [
        output_of(["bash", "-c", hook], JADE_SUBMISSION_GROUP=name, JADE_RUNTIME_OUTPUT="out")
        for name in ("default", "b c")
    ]
    assert said == ["command\n", f"script {os.path.abspath('c.json')} out\n"]


def test_every_slurm_field_reaches_the_group():
    hpc = {"partition": "p", "qos": "q", "walltime": "1-12:00:00", "gres": "gpu:a100:2", "mem": "80GB"}
    hpc |= {"reservation": "r", "tmp": "1T", "ntasks_per_node": 2}
    spec = spec_of(
        {"estimated_run_minutes": 13 * 60}, groups=[group(hpc=hpc, per_node_batch_size=9, max_nodes=1)]
    )
    assert spec.groups["default"] == GroupSpec(
        account="proj",
        partition="p",
        qos="q",
        walltime="1-12:00:00",
        gres="gpu:a100:2",
        node_memory="80GB",
        nodes_per_allocation=1,
        sbatch=("--reservation=r", "--tmp=1T", "--ntasks-per-node=2"),
        max_nodes=1,
        jobs_per_node=9,
    )


def test_without_a_cap_there_is_room_for_a_node_for_each_of_jades_batches():
    assert spec_of(*[{}] * 61, groups=[group(per_node_batch_size=2)]).groups["default"].max_nodes == 31
    by_time = group(hpc={"walltime": "30:00"}, time_based_batching=True, num_processes=2)
    spec = spec_of(*[{"estimated_run_minutes": 20}] * 70, groups=[by_time])
    assert (spec.groups["default"].max_nodes, spec.groups["default"].jobs_per_node) == (24, None)
    assert spec.jobs[0].estimate == 20


def test_a_local_run_is_one_queue_set_up_by_the_first_jobs_group():
    groups = [group("a", num_processes=2), group("b", num_processes=5, resource_monitor_type="none")]
    data = config({"submission_group": "b"}, {"submission_group": "a"}, submission_groups=groups)
    spec = to_spec(data, "c.json", local=True)
    assert spec.groups == {"default": GroupSpec(slots=5)}
    assert ([job.group for job in spec.jobs], spec.monitoring.mode) == ([None, None], "none")
    assert to_spec(data, "c.json").monitoring == Monitoring("aggregation", 10, ("cpu", "memory", "detail"))


def test_singularity_wraps_each_job_after_its_setup_lines(tmp_path):
    image = tmp_path / "my image.sif"
    settings = {"enabled": True, "container": str(image), "load_command": "module load x"}
    settings |= {"run_command": 'sh -c \'echo "$0"; exec "$@"\'', "setup_commands": "A=in # note\nexport A"}
    with pytest.raises(InputError, match="does not exist"):
        spec_of({}, groups=[group(singularity_params=settings)])
    image.touch()
    allocation = spec_of({}, groups=[group(singularity_params=settings)]).groups["default"]
    assert allocation.preamble == "module load x"
    assert output_of(["bash", "-c", f"{allocation.wrap} printenv A"]) == f"{image}\nin\n"


def compiled(spec):
    settings = compile_settings(spec, Options(), cwd="/", backend="slurm")
    return settings, compile_batch(spec, Options(), batch="b", groups=settings.groups, earlier=None)


def test_max_nodes_holds_over_all_groups_when_none_is_called_default():
    groups = [group("a", max_nodes=2), group("b", hpc={"account": "other"}, max_nodes=2)]
    settings, _ = compiled(spec_of({"submission_group": "a"}, {"submission_group": "b"}, groups=groups))
    assert settings.node_limit == 2
    assert {name: g.account for name, g in settings.groups.items()} == {
        "default": "proj",
        "a": "proj",
        "b": "other",
    }


def test_awkward_names_compile_and_a_cycle_is_refused():
    names = ["a b", "é,x", "d/e", "{n}", "*", "3", "1"]
    _, draft = compiled(spec_of(*({"name": name, "blocked_by": names[:i]} for i, name in enumerate(names))))
    assert json.loads(next(draft.files())[1])["names"] == names
    with pytest.raises(InputError, match=r"first.*second|second.*first"):
        compiled(
            spec_of({"name": "first", "blocked_by": ["second"]}, {"name": "second", "blocked_by": ["first"]})
        )

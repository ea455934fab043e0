import json
import shlex
import tomllib
from pathlib import Path

import click
import pytest
from click.testing import CliRunner

from walkaway.jade.cli.main import jade
from walkaway.jade.cli.submitter_flags import choose_groups, submitter_options
from walkaway.workflow.jade.document import load_config


def run(line, code=0, command=jade):
    result = CliRunner().invoke(command, shlex.split(line), catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result


def load(path):
    return json.loads(Path(path).read_text())


def ids(path):
    return [job["job_id"] for job in load(path)["jobs"]]


def test_every_command_has_help_with_examples():
    def paths(command, path):
        yield path
        if not isinstance(command, click.Group):
            return
        for name in command.list_commands(None):
            yield from paths(command.get_command(None, name), f"{path} {name}")

    for path in paths(jade, ""):
        assert "Examples:\n" in run(f"{path} --help").stdout, path


@pytest.mark.parametrize("command", ["config create", "auto-config generic_command"])
def test_create_writes_what_jade_wrote(command):
    run(f"{command} plain.commands.txt")
    assert load("config.json") == load("plain.json")


def test_create_shuffles_with_ids_kept_and_warns_of_comment_lines():
    Path("c.txt").write_text("# 1\n" + "".join(f"echo {n}\n" for n in range(2, 101)))
    assert "no comments" in run("config create c.txt --shuffle -A -a -C -m 5").stderr
    assert ids("config.json") != sorted(ids("config.json"))
    for job in load("config.json")["jobs"]:
        assert job["command"].split()[1] == str(job["job_id"])
        assert job["append_job_name"] and job["append_output_dir"] and job["cancel_on_blocking_job_failure"]
        assert job["estimated_run_minutes"] == 5


def test_hpc_writes_what_jade_wrote():
    run("config hpc -c new.toml -a demo-project -p short -q normal -w 01:30:00 -m 80GB --tmp 500GB")
    assert tomllib.loads(Path("new.toml").read_text()) == tomllib.loads(Path("hpc_config.toml").read_text())


def test_show_lists_blockers_and_disarms_escape_codes():
    rows = [line.split("|") for line in run("config show named-deps.json -f job_id").stdout.splitlines()]
    assert [cell.strip() for cell in rows[-2][1:-1]] == ["6", "cleanup", "true", "publish, sim_bad", "7"]
    Path("c.txt").write_text("echo \x1b]0;title\x07")
    run("config create c.txt")
    assert r"\x1b]0;title\x07" in run("config show config.json").stdout


def test_filter_by_index_range_and_field():
    run("config filter plain.json 6 {0:2} 1 4..5 -o f.json")
    assert ids("f.json") == [7, 1, 2, 3, 5, 6]
    result = run("config filter named-deps.json {3:6} -f cancel_on_blocking_job_failure true -o f.json")
    assert ids("f.json") == [4, 5, 6]
    assert "left out" in result.stderr
    assert load("f.json")["jobs"][0]["blocked_by"] == ["sim_good"]


def test_assign_blocked_by_takes_positions_and_writes_names():
    before = Path("named-deps.json").read_text()
    run("config assign-blocked-by named-deps.json 6 0 1")
    assert load("updated_config.json")["jobs"][6]["blocked_by"] == ["prepare", "sim_good"]
    run("config assign-blocked-by plain.json 1 -o all.json")
    assert load("all.json")["jobs"][1]["blocked_by"] == list("134567")
    assert Path("named-deps.json").read_text() == before


def test_submitter_params_takes_the_tutorials_spellings():
    run("config submitter-params -m mem -m disk -r 3 --num-processes 4")
    params = load("submitter_params.json")
    assert [name for name, on in params["resource_monitor_stats"].items() if on] == ["disk", "memory"]
    assert (params["resource_monitor_type"], params["poll_interval"]) == ("periodic", 3)
    assert (params["num_parallel_processes_per_node"], params["hpc_config"]) == (
        4,
        load("hpc_config.parsed.json"),
    )


def test_groups_are_added_in_place_and_saved_from_an_output_folder():
    Path("plain.json").write_text(json.dumps(load("plain.json") | {"note": "mine"}))
    run("config submitter-params -c p.toml")
    run("config add-submission-group p.toml a plain.json")
    run("config add-submission p.toml b plain.json")
    run("config add-submission p.toml b plain.json", 1)
    groups = load("plain.json")["submission_groups"]
    assert ([group["name"] for group in groups], load("plain.json")["note"]) == (["a", "b"], "mine")
    Path("submitter_groups.json").write_text(json.dumps(groups))
    run("config save-submission-groups .")
    run("config save-submission-groups .", 1)
    run("config save-submission-groups . -f")
    assert load("submission_groups.json") == groups


def test_pipeline_create_and_status():
    run("pipeline create -f plain.json -f hooks.json -l -q 3 --no-reports")
    stages = load("pipeline.json")["stages"]
    assert [(stage["stage_num"], stage["config_file"]) for stage in stages] == [
        (1, "plain.json"),
        (2, "hooks.json"),
    ]
    assert stages[1]["submitter_params"]["generate_reports"] is False
    assert run("pipeline status -o .").stdout.startswith("Is complete: False\nCurrent stage number: 1\n")


@pytest.mark.parametrize(
    ("line", "code"),
    [
        ("config create absent.txt", 2),
        ("config create plain.commands.txt -c config.yaml", 1),
        ("config create plain.commands.txt -c absent/config.json", 1),
        ("config create plain.json -c plain.json", 1),
        ("config show hpc_config.toml", 1),
        ("config filter plain.json {0:999999999999}", 1),
        ("config filter plain.json first", 2),
        ("config filter plain.json 0 -o f.toml", 1),
        ("config filter plain.json -f colour red", 1),
        ("config assign-blocked-by plain.json 7", 1),
        ("config assign-blocked-by plain.json 0 7", 1),
        ("config assign-blocked-by plain.json 1 1", 1),
        ("config submitter-params -h absent.toml", 1),
        ("config submitter-params -t", 1),
        ("config submitter-params -t -q 2 -b 3", 1),
        ("config submitter-params -n 1", 2),
        ("config submitter-params -l --dry-run", 1),
        ("config submitter-params -S", 1),
        ("config save-submission-groups .", 1),
        ("pipeline create", 1),
        ("pipeline create -f plain.json -a true", 1),
        ("pipeline create -f plain.json -c plain.json", 1),
        ("pipeline status", 1),
        ("spark config -c image", 1),
        ("extensions register x.json", 1),
        ("auto-config demo input", 1),
    ],
)
def test_refusals_have_jades_exit_codes_and_write_nothing(line, code):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert "Error: " in run(line, code).stderr
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@click.command()
@click.argument("path")
@click.option("-s", "params_file")
@submitter_options()
def settle(path, params_file, **flags):
    config = load_config(path)
    choose_groups(config, flags, params_file)
    params = config.submission_groups[0].submitter_params
    print(params.per_node_batch_size, params.hpc_config.hpc_type, params.dry_run)


def test_groups_beat_the_file_and_the_file_beats_flags_but_local_and_dry_run_always_hold(monkeypatch):
    run("config submitter-params -b 1 -c group.json")
    run("config submitter-params -b 2 -c file.json")
    run("config add-submission-group group.json default hooks.json")
    assert run("plain.json -b 3", command=settle).output == "3 slurm False\n"
    assert run("plain.json -b 3 -s file.json --dry-run", command=settle).stdout == "2 slurm True\n"
    result = run("hooks.json -b 3 -s file.json --local", command=settle)
    assert (result.stdout, result.stderr.endswith("no effect: -s -b\n")) == ("1 local False\n", True)
    assert run("hooks.json --dry-run", command=settle).output == "1 slurm True\n"
    monkeypatch.setenv("LOCAL_SUBMITTER", "1")
    assert run("hooks.json", command=settle).output == "1 local False\n"

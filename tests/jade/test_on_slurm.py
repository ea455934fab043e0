"""JADE's commands on the real Slurm testbed."""

import json
import shlex
import sys

import pytest

from walkaway.jade import ResultsSummary, dump_data, load_data

pytestmark = pytest.mark.testbed


@pytest.fixture(scope="module")
def cluster(make_module_cluster):
    return make_module_cluster(nodes=4, cpus=2)


@pytest.fixture
def work(cluster):
    yield cluster.folder()
    cluster.clear_queue()


@pytest.fixture
def jade(cluster, work):
    def run(line, code=0):
        done = cluster.walkaway("jade", *shlex.split(line), cwd=work, check=False)
        assert done.returncode == code, done.stdout + done.stderr
        return done.stdout

    return run


def test_the_tutorial_from_config_hpc_to_resubmit_jobs(cluster, work, jade):
    commands = [f"echo case {number}" for number in range(1, 5)] + ["test -e input.dat", "echo post-process"]
    (work / "commands.txt").write_text("\n".join(commands))
    jade("config hpc -c hpc_config.toml -a test -p debug -w 0:10:00")
    jade("config create commands.txt -c all.json --cancel-on-blocking-job-failure")
    jade("config assign-blocked-by all.json 5 -o config.json")
    assert "post-process" in jade("config show config.json")
    jade("config filter config.json {1:3} -o some.json")
    assert "--partition=debug" in jade("submit-jobs some.json --dry-run") and not (work / "output").exists()
    jade("submit-jobs config.json -o output -b 3 -n 2 -q 2 -r 1 -m cpu -m mem")
    assert "num_jobs: 6" in jade("show-status -o output")
    jade("wait -o output")
    assert "Num successful: 4\nNum failed: 1\nNum canceled: 1\n" in jade("show-results -o output")
    assert (work / "output/job-stdio/3.o").read_text() == "case 3\n"
    ordered = {event["data"]["job_id"] for event in json.loads(jade("show-events -j hpc_submit"))}
    assert ResultsSummary(work / "output").get_result("1").hpc_job_id in ordered

    (work / "input.dat").touch()
    jade("config save-submission-groups output -c groups.json")
    groups = load_data(work / "groups.json")
    groups[0]["submitter_params"]["hpc_config"]["hpc"]["partition"] = "standard"
    dump_data(groups, work / "groups.json")
    jade("resubmit-jobs output --failed --missing -s groups.json")
    jade("wait")
    results = ResultsSummary(work / "output")
    assert len(results.get_successful_results()) == 6
    second = results.get_result("5").hpc_job_id
    assert (
        second not in ordered
        and "Partition=standard" in cluster.run("scontrol", "show", "job", second).stdout
    )
    assert "Total hours" in jade("hpc-jobs show-times output")


def test_a_stage_follows_with_nobody_logged_in_though_the_node_dies_in_between(
    cluster, work, jade, write_config
):
    write_config("sh -c 'echo $JADE_PIPELINE_STAGE_ID >> ran'", path=work / "template.json")
    (work / "make.sh").write_text(
        "if test $JADE_PIPELINE_STAGE_ID = 2 && mkdir first-try; then sleep 600; fi\n"
        "cp template.json config-stage$JADE_PIPELINE_STAGE_ID.json\n"
    )
    jade("config hpc -a test -w 0:10:00")
    jade("pipeline create -a 'sh make.sh' -a 'sh make.sh' --no-reports")
    jade("pipeline submit pipeline.json")
    cluster.wait_for((work / "first-try").exists, "the second stage's generator")
    assert cluster.kill_allocations()
    cluster.wait_for(lambda: load_data(work / "output/pipeline.json")["is_complete"], "the pipeline's end")
    assert (work / "ran").read_text().split() == ["1", "2"]
    cluster.wait_for(lambda: not cluster.queue(), "an empty queue")


def test_a_managed_job_finds_its_nodes_and_a_cancel_submits_nothing_more(cluster, work, jade, write_config):
    ask = f"{shlex.quote(sys.executable)} -m walkaway jade cluster am-i-manager output"
    (work / "manage.sh").write_text(
        f"{ask} > manager; echo $JADE_COMPUTE_NODE_NAMES > hosts; touch up; sleep 600"
    )
    write_config(
        {"command": "sh manage.sh", "use_multi_node_manager": True},
        {"command": "touch never", "blocked_by": [1]},
        path=work / "config.json",
    )
    dump_data(
        {"hpc_type": "slurm", "hpc": {"account": "test", "nodes": 2, "walltime": "20:00"}},
        work / "hpc_config.toml",
    )
    jade("submit-jobs config.json --no-reports")
    cluster.wait_for((work / "up").exists, "the job")
    hosts = (work / "hosts").read_text().split()
    assert len(hosts) == 2 and (work / "manager").read_text() == "true\n"
    assert jade("cluster hostnames output").split() == hosts
    assert sorted(jade("hpc-jobs list-active-ids output").split()) == sorted(
        job.id for job in cluster.queue()
    )
    running = next(job for job in cluster.queue() if job.state == "RUNNING")
    assert jade(f"cluster manager-node output {running.id}").split() == hosts[:1]
    jade("cancel-jobs output", 1)
    cluster.wait_for(lambda: not cluster.queue(), "an empty queue")
    assert ResultsSummary(work / "output").missing_jobs == ["1", "2"] and not (work / "never").exists()


def test_force_stops_the_old_run_and_groups_keep_their_own_settings(cluster, work, jade, write_config):
    write_config("sh -c 'touch up; sleep 600'", path=work / "old.json")
    jade("config hpc -a test -w 0:10:00")
    jade("submit-jobs old.json")
    cluster.wait_for((work / "up").exists, "the old run's job")
    old = {job.id for job in cluster.queue()}

    show = "printenv SLURM_JOB_PARTITION INSIDE"
    write_config(
        {"command": show, "submission_group": "boxed"},
        {"command": show, "blocked_by": [1]},
        path=work / "config.json",
    )
    (work / "image.sif").touch()
    (work / "engine").write_text('shift; exec "$@"')  # In place of Singularity.
    jade("config hpc -a test -p debug -w 0:05:00 -c debug.toml")
    jade("config submitter-params -c plain.json")
    jade("config submitter-params -h debug.toml -S -C image.sif -c boxed.json")
    params = load_data(work / "boxed.json")
    params["singularity_params"] |= {
        "load_command": "",
        "run_command": "sh engine",
        "setup_commands": "export INSIDE=yes",
    }
    dump_data(params, work / "boxed.json")
    jade("config add-submission-group plain.json default config.json")
    jade("config add-submission-group boxed.json boxed config.json")
    jade("submit-jobs config.json --force")
    assert old.isdisjoint(job.id for job in cluster.queue())
    jade("wait")
    assert [(work / f"output/job-stdio/{n}.o").read_text() for n in (1, 2)] == ["debug\nyes\n", "standard\n"]
    cluster.walkaway("replay", "--verify", cwd=work)

import os
import signal
import subprocess
import sys

import pytest

from tests.runner.real_node import alive, make_rig_fixture, rig_fixture  # noqa: F401
from walkaway.common.job_variables import GPU_VARIABLES
from walkaway.eventstore.format.events import Described, NodeHookRan
from walkaway.workflow.model.jobs import Context
from walkaway.workflow.model.settings import Group, Hooks


def test_a_job_sees_its_variables(make_rig, monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    rig = make_rig(env=(("A", "workflow"), ("B", "workflow")))
    (rig.folder / "sub").mkdir()
    listing = rig.output("env -0", name="it's", cpus=3, context=Context(cwd="sub", env=(("B", "job"),)))
    env = dict(entry.split("=", 1) for entry in listing.split("\0") if entry)
    expected = {
        "WALKAWAY_OUTPUT": rig.layout.root,
        "JADE_RUNTIME_OUTPUT": rig.layout.root,
        "WALKAWAY_JOB_NAME": "it's",
        "JADE_JOB_NAME": "it's",
        "WALKAWAY_ATTEMPT": "1",
        "WALKAWAY_CPUS": "3",
        "OMP_NUM_THREADS": "3",
        "WALKAWAY_JOB_DIR": f"{rig.layout.job_outputs}/it's",
        "PWD": str(rig.folder / "sub"),
        "A": "workflow",
        "B": "job",
    }
    assert {name: env.get(name) for name in expected} == expected
    assert not os.path.exists(rig.layout.job_outputs)


def test_the_users_thread_count_is_not_overruled(make_rig, monkeypatch):
    monkeypatch.delenv("MKL_NUM_THREADS", raising=False)
    rig = make_rig(env=(("OMP_NUM_THREADS", "2"),))
    assert rig.output("printenv OMP_NUM_THREADS MKL_NUM_THREADS", cpus=8) == "2\n2"


def test_a_job_sees_its_own_gpus_in_the_variables_that_the_preamble_left(make_rig, monkeypatch):
    for name in ("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"):
        monkeypatch.setenv(name, "GPU-a,GPU-b,GPU-c")
    rig = make_rig(groups={"default": Group(), "cuda": Group(preamble="unset ROCR_VISIBLE_DEVICES")})
    show = "echo " + "/".join(f"${{{name}-unset}}" for name in GPU_VARIABLES[:3])
    assert rig.output(show, gpus=2) == "GPU-a,GPU-b/GPU-a,GPU-b/unset"
    assert rig.output(show, gpus=1, on_gpus=(2,), group="cuda") == "GPU-c/unset/unset"
    assert rig.output(show) == "//unset"
    assert rig.run("true", gpus=2, on_gpus=(0,)).exit_code == 126


def test_a_job_on_several_nodes_gets_its_hosts(rig):
    assert rig.output('echo $WALKAWAY_HOSTS; cat "$WALKAWAY_HOST_FILE"', hosts=("a", "b")) == "a,b\na\nb"


def test_a_job_starts_with_default_signals_no_input_and_a_higher_oom_rank(rig):
    with open("/proc/self/oom_score_adj") as file:
        own_rank = int(file.read())
    assert rig.output("cat") == ""
    assert rig.output("yes | head -1; echo ${PIPESTATUS[0]}") == f"y\n{128 + signal.SIGPIPE}"
    assert int(rig.output("cat /proc/self/oom_score_adj")) > min(own_rank, 999)
    with open("/proc/self/oom_score_adj") as file:
        assert int(file.read()) == own_rank


def test_peak_memory_is_the_jobs_and_never_the_runners(rig):
    assert rig.run("true").max_rss_bytes is None
    with open("/proc/self/status") as file:
        size = 1024 * int(file.read().partition("VmHWM:")[2].split()[0]) + (20 << 20)
    assert rig.run(f"{sys.executable} -c 'b\"x\" * {size}'").max_rss_bytes >= size


def test_signals_set_their_flags_and_end_the_wait(rig):
    for number in (signal.SIGUSR1, signal.SIGUSR2, signal.SIGCONT):
        os.kill(os.getpid(), number)
        assert rig.node.wait(1000) == []
    rig.until(lambda: rig.node.continued_at)
    assert not rig.node.terminated
    os.kill(os.getpid(), signal.SIGTERM)
    rig.until(lambda: rig.node.terminated)


def test_a_preamble_runs_once_and_shapes_only_its_group(make_rig):
    preamble = """
        echo >> ran
        export PATH=/nowhere PYTHONPATH=/broken LINES_OF='a
b'
        greet() { echo "hello $1"; }
        ulimit -n 333; umask 027; cd /  # and a comment
    """
    rig = make_rig(groups={"default": Group(), "odd": Group(preamble=preamble)})
    assert rig.node.prepare(rig.settings.groups) is None
    seen = rig.output('greet "$LINES_OF"; echo $PATH; ulimit -n; umask; pwd', group="odd")
    assert seen.split("\n") == ["hello a", "b", "/nowhere", "333", "0027", str(rig.folder)]
    assert rig.output("printenv PATH") == os.environ["PATH"]
    assert (rig.folder / "ran").read_text() == "\n"


@pytest.mark.parametrize(
    ("preamble", "said"),
    [
        ("true\nno-such-module", "line 2: no-such-module"),
        ("exec true", "replaced its shell"),
        ("if", "syntax"),
    ],
)
def test_a_failed_preamble_is_explained(make_rig, preamble, said):
    rig = make_rig(groups={"default": Group(preamble=preamble)})
    assert said in rig.failure
    rig.turn(0)
    assert [(ran.hook, ran.exit_code != 0) for ran in rig.of_type(NodeHookRan)] == [("preamble", True)]


def test_a_function_that_bash_could_not_import_is_left_out(make_rig):
    preamble = "set -euo pipefail; shopt -s extglob\nodd() { case $1 in @(a|b)) ;; esac; }"
    rig = make_rig(groups={"default": Group(preamble=preamble)})
    ended = rig.run("type -t odd || echo none")
    assert (rig.log(ended.job), ended.stderr_bytes) == ("none\n", 0)


def test_wrap_gets_the_whole_command(make_rig):
    rig = make_rig(groups={"default": Group(wrap="env INSIDE=$WALKAWAY_JOB_NAME")})
    assert rig.output('true; echo "it\'s $INSIDE"', name="x") == "it's x"
    assert rig.output("printenv INSIDE", name="y") == "y"
    assert rig.output("echo '$INSIDE' ;", context=Context(shell=False)) == "$INSIDE ;"


def test_node_hooks_surround_the_jobs_and_their_daemon_lasts_until_close(make_rig):
    hooks = Hooks(
        node_setup="setsid sleep 100 & echo $! > daemon",
        node_teardown='kill -0 $(cat daemon) && echo "$JADE_SUBMISSION_GROUP" > torn',
        machine_attrs="""echo '{"rack": 7}'""",
    )
    rig = make_rig(hooks=hooks)
    assert rig.run("kill -0 $(cat daemon)").exit_code == 0
    rig.close()
    assert (rig.folder / "torn").read_text() == "default\n"
    assert not alive((rig.folder / "daemon").read_text())
    assert [ran.hook for ran in rig.of_type(NodeHookRan)] == ["node_setup", "machine_attrs", "node_teardown"]
    [described] = rig.of_type(Described)
    assert (described.machine["rack"], described.machine["kernel"]) == (7, os.uname().release)


def test_teardown_follows_a_failed_setup_and_bad_attributes_stop_nothing(make_rig):
    rig = make_rig(
        hooks=Hooks(node_setup="echo no disk >&2; exit 3", node_teardown=":", machine_attrs="echo []")
    )
    assert rig.failure == "node_setup exited with code 3: no disk"
    rig.close()
    assert [ran.exit_code for ran in rig.of_type(NodeHookRan)] == [3, 1, 0]
    assert len(rig.of_type(Described)) == 1


def test_a_runner_imports_nothing_heavy():
    script = "import sys, walkaway.runner.execute.node; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"psutil", "filelock", "duckdb", "subprocess"} & set(loaded)

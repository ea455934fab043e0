"""JADE's commands on the real engine, on this machine."""

import contextlib
import csv
import json
import os
import shlex
import shutil
import signal
import sqlite3
import subprocess
import sys
from pathlib import Path

import duckdb
import pytest

from chaos.testbed.harness import wait_for
from walkaway.jade import CpuStatsViewer, EventsSummary, ResultsSummary, load_data
from walkaway.jade.outputs.statistics import KINDS

GATED = "sh -c 'echo began; touch began; until test -e go; do sleep 0.1; done'"


def outcomes(output="output"):
    return {each.name: (each.return_code, each.status) for each in ResultsSummary(output).list_results()}


@contextlib.contextmanager
def in_background(line):
    # A test suite that a shell started in the background would pass on an ignored SIGINT.
    command = ["env", "--default-signal=INT", sys.executable, "-P", "-m", "walkaway", "jade"]
    with subprocess.Popen([*command, *shlex.split(line)]) as process:
        try:
            yield process
        finally:
            Path("go").touch()


@pytest.mark.parametrize("sample", ["plain", "named-deps", "hooks"])
def test_each_sample_gives_jades_outcomes(jade, sample):
    before = Path(f"{sample}.json").read_bytes()
    jade(f"submit-jobs {sample}.json --local -p 0.1")
    expected = {
        j["name"]: (j["return_code"], j["status"]) for j in load_data(f"{sample}.expected.json")["jobs"]
    }
    assert outcomes() == expected
    with open("output/processed_results.csv") as file:
        assert {r["name"]: (int(r["return_code"]), r["status"]) for r in csv.DictReader(file)} == expected
    with contextlib.closing(sqlite3.connect("output/results.db")) as database:
        assert {
            name: (code, status) for name, code, status, *_ in database.execute("select * from result")
        } == expected
    assert Path(f"{sample}.json").read_bytes() == before
    assert "1 failed with" in Path("output/errors.txt").read_text()
    if sample == "hooks":
        assert Path("output/teardown.done").exists() and Path("output/node-default.down").exists()
    if sample == "plain":
        assert Path("output/job-stdio/5.o").read_text() == "two  words and $HOME > not-a-redirect\n"
        assert "| finished |" in jade("show-results --failed") and "is_complete: True" in jade("show-status")


def test_odd_names_and_bad_commands_fail_alone_and_every_file_can_be_rebuilt(jade, write_config):
    names = ["a/b", "a,b", "../up", "=1+1", "x" * 300]
    write_config(*({"name": name, "command": "printenv JADE_JOB_NAME"} for name in names), "no-such-program")
    jade("submit-jobs config.json -l")
    assert outcomes() == dict.fromkeys(names, (0, "finished")) | {"6": (127, "finished")}
    assert {path.read_text() for path in Path("output/job-stdio").glob("*.o")} == {
        f"{n}\n" for n in names
    } | {""}
    assert "\n'=1+1," in Path("output/processed_results.csv").read_text()

    def derived():
        texts = ["config.json", "results.json", "results.txt", "errors.txt", "processed_results.csv"]
        return {
            p: p.read_text()
            for p in [*Path("output/job-stdio").iterdir(), *(Path("output", n) for n in texts)]
        }

    before = derived()
    for path in before:
        path.unlink()
    jade("export output")
    assert derived() == before


def test_resubmit_reruns_what_failed_and_all_downstream_and_keeps_old_logs(jade, write_config):
    write_config(
        {"name": "flaky", "command": "sh -c 'test -e fixed || { echo broken; exit 4; }'"},
        {"name": "needs", "command": "true", "blocked_by": ["flaky"], "cancel_on_blocking_job_failure": True},
        {"name": "follows", "command": "sh -c 'echo follows >> ran'", "blocked_by": ["flaky"]},
        {"name": "apart", "command": "sh -c 'echo apart >> ran'"},
        setup_command="sh -c 'echo setup >> ran'",
        teardown_command="sh -c 'test -e output/results.json && echo teardown >> ran'",
    )
    jade("submit-jobs config.json -l --no-reports")
    assert outcomes()["needs"] == (1, "canceled") and not Path("output/results.txt").exists()
    Path("fixed").touch()
    jade("config save-submission-groups output")
    Path("other.json").write_text(Path("submission_groups.json").read_text().replace('"default"', '"x"'))
    assert "Keep the same names" in jade("resubmit-jobs output -s other.json", 1)
    jade("resubmit-jobs output -s submission_groups.json")
    assert set(outcomes().values()) == {(0, "finished")}
    assert sorted(Path("ran").read_text().split()) == [
        "apart",
        "follows",
        "follows",
        "setup",
        "teardown",
        "teardown",
    ]
    assert Path("output/job-stdio/flaky.o").read_text() == ""
    assert [path.read_text() for path in Path("output/logs").rglob("0.1.out")] == ["broken\n"]


def test_live_files_then_a_cancel_leaves_jobs_missing_for_resubmit(jade, write_config):
    write_config("true", {"command": GATED, "blocked_by": [1]}, {"command": "true", "blocked_by": [2]})
    with in_background("submit-jobs config.json -l --no-reports") as process:
        live = Path("output/job-stdio/2.o")
        wait_for(Path("began").exists, "the second job")
        wait_for(lambda: "\n1,0," in Path("output/processed_results.csv").read_text(), "a result")
        jade("export output")
        assert live.read_text() == "began\n"
        assert "|1||False|done|\n|2||False|submitted|\n|3|2|False|" in jade("show-status -j").replace(" ", "")
        assert "There is no output/results.json" in jade("show-results", 1)
        assert "is running" in jade("wait -t 0", 1)
        assert "not complete" in jade("resubmit-jobs output", 1)
        jade("cancel-jobs output", 1)
        assert process.wait() == 1
    assert ResultsSummary("output").missing_jobs == ["2", "3"]
    jade("resubmit-jobs output --no-failed")
    assert len(outcomes()) == 3


def test_ctrl_c_stops_a_local_run_and_try_submit_jobs_carries_on(jade, write_config):
    write_config(GATED)
    with in_background("submit-jobs config.json -l --no-reports") as process:
        wait_for(Path("began").exists, "the job")
        process.send_signal(signal.SIGINT)
        assert process.wait() == 1
    jade("try-submit-jobs output")
    jade("wait")
    assert outcomes() == {"1": (0, "finished")}


def test_force_deletes_only_what_it_should_and_only_for_a_good_config(jade, write_config):
    write_config("true")
    write_config({"command": "true", "blocked_by": ["nobody"]}, path="bad.json")
    os.mkdir("output")
    shutil.copy("config.json", "output")
    assert "--force" in jade("submit-jobs config.json -l", 1)
    assert "nobody" in jade("submit-jobs bad.json -l -f", 1)
    assert "would delete" in jade("submit-jobs output/config.json -l -f", 1)
    assert "would delete" in jade("submit-jobs config.json -l -f -o .", 1)
    assert "exists" in jade("submit-jobs config.json -l -o absent/..", 1)
    assert "empty" in jade("submit-jobs config.json -l -o ''", 1)
    assert os.listdir("output") == ["config.json"]
    Path("output/old").touch()
    jade("submit-jobs config.json -l -f --no-reports")
    assert outcomes() and not Path("output/old").exists()


def test_a_failed_setup_leaves_nothing(jade, write_config):
    write_config("touch ran", setup_command="false")
    assert "setup exited with 1" in jade("submit-jobs config.json -l", 1)
    assert not Path("ran").exists() and not Path("output/config.json").exists()


def test_jobs_keep_the_nodes_gpus_and_get_no_thread_counts(jade, write_config, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1")
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    write_config("printenv JADE_RUNTIME_OUTPUT CUDA_VISIBLE_DEVICES OMP_NUM_THREADS")
    jade("submit-jobs config.json -l -o runs/a --no-reports")
    assert Path("runs/a/job-stdio/1.o").read_text() == "runs/a\n0,1\n"


def test_periodic_statistics_and_a_jobs_own_events(jade, write_config):
    Path("job.py").write_text(
        "import os, time\n"
        "from walkaway.jade import StructuredErrorLogEvent, log_event, setup_event_logging\n"
        "os.mkdir('output/job-outputs/<b>')\n"
        "setup_event_logging('output/job-outputs/<b>/events.log')\n"
        "try:\n    1 / 0\nexcept ZeroDivisionError:\n"
        "    log_event(StructuredErrorLogEvent('<b>', 'Error', 'result', 'It broke', Source='x'))\n"
        "from walkaway.jade import EventsSummary\n"
        "while len(EventsSummary('output').samples) < 5:\n    time.sleep(1)\n"
    )
    write_config({"name": "<b>", "command": f"{shlex.quote(sys.executable)} job.py"})
    jade("submit-jobs config.json -l -r 1 -m cpu -m mem -m disk -m network -m process")
    for kind in KINDS:
        table = duckdb.sql(f"select count(columns(*)) from 'output/events/{kind.event}.parquet'")
        assert table.columns == [*kind.labels, *kind.metrics] and all(table.fetchall()[0])
    summary = load_data("output/stats_summary.json")
    memory = next(item for item in summary if item["type"] == "Memory")
    assert 0 < memory["minimum"]["used"] <= memory["average"]["used"] < memory["maximum"]["total"]
    assert CpuStatsViewer(EventsSummary("output")).get_stats_summary() == summary[:1]
    assert "division by zero" in Path("output/errors.txt").read_text()
    assert json.loads(jade("show-events -j -c Error"))[0]["data"]["lineno"] == 6
    assert "bytes_consumed" in jade("show-events") and float(jade("stats exec-time --no-human-readable")) > 0
    page = Path("output/stats/ProcessStatsViewer__rss.html").read_text()
    assert "&lt;b&gt;" in page and "<b>" not in page
    assert "no statistic 'gpu'" in jade("stats show gpu", 1)


def test_collect_ends_on_sigterm_and_its_parquet_files_can_be_read(jade):
    with in_background(f"stats collect -i 0.1 --no-disk --plots -p {os.getpid()}") as process:
        log = Path("stats/samples.jsonl")
        wait_for(lambda: log.exists() and log.read_text().count("\n") > 3, "samples")
        process.terminate()
        assert process.wait() == 0
    log.unlink()  # What is left is what JADE would leave.
    assert {item["type"] for item in json.loads(jade("stats show -j -o stats"))} == {
        "CPU",
        "Memory",
        "Network",
        "Process",
    }
    assert Path("stats/stats/ProcessStatsViewer__rss.html").exists()


def test_a_pipeline_with_a_faulty_generator_is_mended_and_completed(jade, write_config):
    write_config("false", "printenv JADE_PIPELINE_STAGE_ID JADE_PIPELINE_STATUS_FILE", path="template.json")
    Path("make.sh").write_text(
        "echo $JADE_PIPELINE_STAGE_ID >> made\n"
        "test $JADE_PIPELINE_STAGE_ID = 1 -o -e mended &&\n"
        'cp template.json "config-stage$JADE_PIPELINE_STAGE_ID.json"'
    )
    jade("pipeline create -l --no-reports" + " -a 'sh make.sh'" * 3)
    assert "exited with 1" in jade("pipeline submit pipeline.json", 1)
    assert "submit-next-stage output --stage-num 2" in jade("pipeline status")
    Path("mended").touch()
    jade("pipeline submit-next-stage output --stage-num 1 --return-code 0", 1)
    jade("pipeline submit-next-stage output --stage-num 2 --return-code 0")
    state = load_data("output/pipeline.json")
    assert (state["is_complete"], state["stage_num"]) == (True, 4)
    assert [stage["return_code"] for stage in state["stages"]] == [0, 0, 0]
    assert Path("output/output-stage3/job-stdio/2.o").read_text() == "3\noutput/pipeline.json\n"
    jade("resubmit-jobs output/output-stage1")
    assert (
        Path("made").read_text().split() == ["1", "2", "2", "3"]
        and load_data("output/pipeline.json") == state
    )

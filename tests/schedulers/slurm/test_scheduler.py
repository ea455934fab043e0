"""Misbehaviour that the real testbed cannot show, from stand-in executables."""

import os
import shlex
from pathlib import Path

import psutil
import pytest

from chaos.testbed.harness import wait_for
from walkaway.schedulers.base import Order, QueueRow
from walkaway.schedulers.slurm import commands
from walkaway.schedulers.slurm.preflight import count_gpus
from walkaway.schedulers.slurm.scheduler import SlurmScheduler
from walkaway.schedulers.slurm.squeue import HEADER, parse_queue
from walkaway.workflow.model.settings import Group

FAILED = "sbatch: error: Batch job submission failed: "
POLICY = FAILED + "Job violates accounting/QOS policy (job submit limit, user's size and/or time limits)"


def submit(layout, count=1, timeout_s=60):
    order = Order("ab", layout.root, 5, "5", "default", Group(), count=count)
    return SlurmScheduler(layout, "ab", timeout_s).submit(order)


def prints(text):
    return f"printf %s {shlex.quote(text)}"


def listing(*rows):
    return "".join(f"{line}\n" for line in (HEADER, *rows))


@pytest.mark.parametrize(
    ("said", "kind"),
    [
        (FAILED + "Invalid qos specification", "permanent"),
        (
            "Scratch is temporarily slow; arrays timed out\n" + FAILED + "Invalid feature specification",
            "permanent",
        ),
        ("sbatch: error: QOSMaxWallDurationPerJobLimit\n" + POLICY, "permanent"),
        ("sbatch: error: Please name a project\n" + FAILED + "Unspecified error", "permanent"),
        ("sbatch: error: QOSMaxSubmitJobPerUserLimit\n" + POLICY, "limit"),
        ("sbatch: error: MaxSubmitJobsPerAccount\n" + POLICY, "limit"),
        (POLICY, "limit"),
        ("sbatch: error: MaxNodePerAccount\n" + POLICY, "permanent"),
        (FAILED + "MaxJobCount limit reached", "passing"),
        (FAILED + "Rate limit exceeded, please retry later", "passing"),
        (FAILED + "Licenses currently unavailable", "passing"),
        (FAILED + "Requested reservation not usable now", "passing"),
        (FAILED + "Job can not start due to maintenance reservation.", "passing"),
        (FAILED + "Partition in DOWN state", "passing"),
        (FAILED + "Connection forced closed by quiesce timeout", "unknown"),
        (FAILED + "Connection rejected by handler", "unknown"),
        (FAILED + "Process is shutting down and closing all communications", "unknown"),
        (FAILED + "Unable to process outgoing file descriptor", "unknown"),
        (FAILED + "Kernel reported delayed socket error after successful write()", "unknown"),
        (FAILED + "Read would block", "unknown"),
        (FAILED + "Unable to contact slurm controller (connect failure)", "passing"),
        (FAILED + "Resource temporarily unavailable", "passing"),
        (FAILED + "Unable to contact slurm controller (receive failure)", "unknown"),
        (FAILED + "Zero Bytes were transmitted or received", "unknown"),
        ("", "unknown"),
        ("the wrapper could not write its log", "unknown"),
        ("Submitting from compute nodes is not allowed", "permanent"),
        ("Job arrays are disabled", "arrays"),
        ("sbatch: error: Job arrays are not allowed here\n" + FAILED + "Access/permission denied", "arrays"),
    ],
)
def test_refusals_are_told_apart_and_never_retried(layout, stand_in, said, kind):
    calls = stand_in("sbatch", f"{prints(said)} >&2; exit 1")
    refusal = submit(layout, count=2)
    assert refusal.kind == kind
    assert said in refusal.message
    assert len(calls.read_text().splitlines()) == 1


@pytest.mark.parametrize(
    "printed",
    [
        "34;alps\n",
        "Down for 2 days from 9:00\n34\nBalance: 1200\n",
        "\x1b[32m34\x1b[0m\r\n",
        "Submitted batch job 34 on cluster alps\n",
        "2026\n34\n",
        "Welcome to 7 hills!34\n",
    ],
)
def test_the_id_is_found_among_banners(layout, stand_in, printed):
    stand_in("sbatch", prints(printed))
    stand_in(
        "squeue",
        prints(
            listing("wa-ab-5|34|PENDING|0:00|1:00|p|N/A|None|", "wa-ab-4|7|RUNNING|0:00|1:00|p|N/A|None|")
        ),
    )
    assert submit(layout) == ["34"]


@pytest.mark.parametrize(
    "body",
    [
        "true",
        "echo queued",
        "echo 1; echo 2",
        "echo 34; echo log: Permission denied >&2; exit 1",
        "kill -9 $$",
    ],
)
def test_an_unreadable_answer_is_unknown(layout, stand_in, body):
    stand_in("sbatch", body)
    stand_in("squeue", prints(listing()))
    assert submit(layout).kind == "unknown"


def test_a_hanging_wrapper_is_ended_with_its_children(layout, stand_in, tmp_path):
    stand_in("sbatch", f"sleep 600 & echo $! >{tmp_path}/child; wait")
    assert submit(layout, timeout_s=5).kind == "unknown"
    child = int((tmp_path / "child").read_text())

    def gone():
        try:
            return psutil.Process(child).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    wait_for(gone, "the wrapper's child to die")


def test_a_node_without_sbatch_is_told_of_chain(layout):
    Path(layout.environment).write_bytes(b"PATH=/nowhere\0")
    refusal = submit(layout)
    assert refusal.kind == "permanent"
    assert "--chain" in refusal.message


def test_nothing_is_submitted_without_the_saved_environment(layout, stand_in):
    calls = stand_in("sbatch", "echo 1")
    os.unlink(layout.environment)
    assert layout.environment in submit(layout).message
    assert not calls.read_text()


@pytest.mark.parametrize("umask", [0, 0o077])
def test_the_output_folder_is_0755_whatever_the_umask(layout, stand_in, umask):
    stand_in("sbatch", f"test -d {layout.allocation_logs(5)} && echo 1")
    before = os.umask(umask)
    try:
        assert submit(layout) == ["1"]
    finally:
        os.umask(before)
    assert {os.stat(path).st_mode & 0o777 for path in (layout.slurm, layout.allocation_logs(5))} == {0o755}


@pytest.mark.parametrize(
    "body",
    [
        "true",
        "echo Please use our portal",
        prints(listing()) + "; exit 1",
        prints(listing("wa-ab-5|34|RUNNING")),
        prints(listing() + "wa-ab-5|34|RUNNING|0:01|1:00|p|N/A|None|"),
        prints(listing() + "wa-"),
        prints(listing("wa-ab-5|34_[1,4,...]|PENDING|0:00|1:00|p|N/A|None|")),
        "exec sleep 600",
    ],
)
def test_a_doubtful_listing_is_no_answer(layout, stand_in, body):
    stand_in("squeue", body)
    assert SlurmScheduler(layout, "ab", timeout_s=1).queue() is None


def test_rows_are_read_among_banners_and_strangers():
    text = "Welcome | all\n" + listing(
        "odd|name",
        "with a newline|9|RUNNING|0:01|1:00|p|N/A|None|",
        "wa-abc-5|8|RUNNING|0:01|1:00|p|N/A|None|",
        "wa-ab-s34_2|40|RUNNING|1-02:03:04|UNLIMITED|p|N/A|None|",
        "wa-ab-5|34|CANCELLED|0:00|1:00|p|N/A|None|",
        "wa-ab-5|34_[1-3:2%1]|PENDING|0:00|2:00|p|N/A|ReqNodeNotAvail, UnavailableNodes:n[1-2]|",
    )
    reason = "ReqNodeNotAvail, UnavailableNodes:n[1-2]"
    assert parse_queue(text + "Goodbye", "wa-ab-") == [
        QueueRow("40", "s34_2", "running", "RUNNING", elapsed_s=93784),
        QueueRow("34_1", "6", "pending", "PENDING", reason, elapsed_s=0, left_s=120),
        QueueRow("34_3", "8", "pending", "PENDING", reason, elapsed_s=0, left_s=120),
    ]


def row(state, reason="None", partitions="p"):
    return parse_queue(listing(f"wa-ab-5|34|{state}|0:00|1:00|{partitions}|N/A|{reason}|"), "wa-ab-")[0]


@pytest.mark.parametrize(
    ("phase", "states"),
    [
        ("pending", "PENDING REQUEUED REQUEUE_FED REQUEUE_HOLD RESV_DEL_HOLD SPECIAL_EXIT"),
        ("running", "RUNNING CONFIGURING RESIZING SIGNALING STOPPED SUSPENDED"),
        ("ending", "COMPLETING STAGE_OUT"),
        ("ended", "BOOT_FAIL CANCELLED COMPLETED DEADLINE FAILED NODE_FAIL OUT_OF_MEMORY PREEMPTED TIMEOUT"),
        ("unknown", "HIBERNATING ? running REVOKED"),
    ],
)
def test_states_have_phases(phase, states):
    assert {row(state).phase for state in states.split()} == {phase}


def test_only_lasting_reasons_never_start():
    lasting = "PartitionNodeLimit QOSMaxWallDurationPerJobLimit AssocMaxMemPerNode QOSMinGRES InvalidAccount"
    passing = "JobHeldUser JobHeldAdmin QOSMaxNodePerUserLimit AssocMaxJobsLimit PartitionDown Dependency"
    reasons = [*lasting.split(), "ReservationInvalid", "launch failed requeued held"]
    assert [reason for reason in reasons if not row("PENDING", reason).never_starts] == []
    assert [reason for reason in passing.split() if row("PENDING", reason).never_starts] == []
    assert not row("FAILED", "BadConstraints").never_starts


def test_one_partitions_limit_does_not_doom_a_job_that_waits_in_several():
    assert not row("PENDING", "PartitionTimeLimit", "debug,long").never_starts
    assert not row("PENDING", "AccountNotAllowed", "owners,shared").never_starts
    assert row("PENDING", "DependencyNeverSatisfied", "debug,long").never_starts


def test_scancel_is_repeated_a_bounded_number_of_times(layout, stand_in, tmp_path):
    scheduler = SlurmScheduler(layout, "ab")
    calls = stand_in("scancel", f"test -e {tmp_path}/tried || ! touch {tmp_path}/tried")
    assert scheduler.cancel(["34_2", "40"])
    assert calls.read_text() == "34_2 40\n" * 2
    calls = stand_in("scancel", "exit 8")
    assert not scheduler.cancel(["40"])
    assert calls.read_text() == "40\n" * 3


def test_scancel_gets_nothing_but_ids(layout, stand_in):
    calls = stand_in("scancel", "true")
    scheduler = SlurmScheduler(layout, "ab")
    assert scheduler.cancel([])
    assert not scheduler.cancel(["--me"])
    assert not calls.read_text()


@pytest.mark.parametrize(
    ("gres", "gpus"),
    [
        ("(null)", 0),
        ("gpu", 1),
        ("gpu:a100", 1),
        ("gpu:2080ti:4(S:0,1),gpu:v100:2,shard:8", 6),
        ("gpumem:8", 0),
    ],
)
def test_gpus_are_counted(gres, gpus):
    assert count_gpus(gres) == gpus


def test_the_queue_lists_named_allocations_and_the_users_own_on_request():
    text = listing(
        "my_study:wa-ab-5|34|PENDING|0:00|1:00|p|N/A|None|",
        "my_study:wa-abc-5|35|PENDING|0:00|1:00|p|N/A|None|",
        "a|name|7|36_2|RUNNING|0:01|1:00|p|N/A|None|",
    )
    rows = parse_queue(text, "wa-ab-", also=["36_2", "37"])
    assert [(row.scheduler_id, row.token, row.phase) for row in rows] == [
        ("34", "5", "pending"),
        ("36_2", "", "running"),
    ]
    assert parse_queue(listing("mine|36|RUNNING"), "wa-ab-", also=["36"]) is None


@pytest.mark.parametrize(
    ("storage", "never_starts"),
    [("(null)", False), ("accounting_storage/none", False), ("accounting_storage/slurmdbd", True)],
)
def test_an_invalid_account_means_nothing_without_accounting(layout, stand_in, storage, never_starts):
    stand_in("squeue", prints(listing("wa-ab-5|34|PENDING|0:00|1:00|p|N/A|InvalidAccount|")))
    calls = stand_in("scontrol", f"echo 'AccountingStorageType   = {storage}'")
    scheduler = SlurmScheduler(layout, "ab")
    assert [scheduler.queue()[0].never_starts for _ in range(2)] == [never_starts] * 2
    assert calls.read_text() == "show config\n"


def test_sbatch_is_not_left_to_wait_for_a_full_controller(layout, stand_in):
    said = "sbatch: error: Slurm job queue full, sleeping and retrying"
    stand_in("sbatch", f"echo '{said}' >&2; sleep 600")
    refusal = submit(layout, timeout_s=600)
    assert (refusal.kind, refusal.message) == ("passing", said)


def test_a_slow_sbatch_gets_all_of_a_long_script(layout, stand_in, tmp_path, monkeypatch):
    monkeypatch.setattr(commands, "LOOK_S", 0.01)
    stand_in("sbatch", f"sleep 0.2; cat >{tmp_path}/script; echo 34")
    order = Order("ab", layout.root, 5, "5", "default", Group(preamble="#" * 100_000))
    assert SlurmScheduler(layout, "ab").submit(order) == ["34"]
    assert "#" * 100_000 in (tmp_path / "script").read_text()


@pytest.mark.parametrize(("version", "is_passed"), [("24.05.8", False), ("24.11.0", True), ("26.05.3", True)])
def test_oom_kill_step_is_turned_off_where_slurm_knows_it(layout, stand_in, version, is_passed):
    stand_in("srun", f"echo slurm {version}")
    calls = stand_in("sbatch", "echo 34")
    assert submit(layout) == ["34"]
    assert ("--oom-kill-step=0" in calls.read_text().split()) == is_passed

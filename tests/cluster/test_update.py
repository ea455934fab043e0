import time

import pytest

from chaos.checker import check_folder
from tests.cluster.support import QUICK
from tests.pipeline import go_through_a_week

pytestmark = pytest.mark.testbed


def test_each_edit_of_a_pipeline_runs_just_the_needed_jobs_over_the_network_filesystem(make_flow):
    flow = make_flow(nodes=2, fs="nfs")

    def settle():
        flow.until_queue_is_empty()
        time.sleep(flow.cluster.cache_s)  # Nothing tells when this client's cache has expired.

    options = ("-A", "test", "-t", "10", "--cpus-per-node", "1", "--jobs-per-node", "1", *QUICK)
    go_through_a_week(flow.folder, flow.side / "log", flow.walkaway, options, settle)
    assert check_folder(flow.output, []) == []


def test_refresh_env_replaces_the_waiting_allocations_and_lets_running_jobs_finish(make_flow):
    flow = make_flow(nodes=2)
    jobs = [flow.job("long", flow.gate()), flow.job("picky", '[ "$MENDED" = yes ]')]
    flow.submit(jobs)
    flow.until(lambda: flow.outcomes("picky") == ["failed"], "the failure")
    flow.walkaway("update", "--refresh-env", env={"MENDED": "yes"})
    flow.until(lambda: flow.successes("picky"), "the second try")
    flow.open()
    flow.finish()
    assert flow.starts() == {"long": 1, "picky": 2}

import os
import shutil
import subprocess
import sys

import pytest

from tests.runner.real_node import make_rig_fixture  # noqa: F401
from walkaway.eventstore.format.events import Aggregated, Sampled
from walkaway.machine.energy import EnergyMeter
from walkaway.machine.samplers import MachineSampler, Summary, find_processes
from walkaway.workflow.model.settings import Monitoring

HOG = f"{sys.executable} -c 'b = b\"x\" * (60 << 20)\nwhile True: pass'; true"


def test_periodic_samples_cover_the_node_and_a_jobs_tree(make_rig):
    rig = make_rig(monitoring=Monitoring("periodic", 0.05))
    job = rig.start(HOG)

    def busy():
        samples = (sample.values for sample in rig.of_type(Sampled) if sample.job == job)
        return [values for values in samples if values["rss_bytes"] > 60 << 20 and values["cpu_percent"] > 0]

    assert rig.until(busy)[0]["processes"] == 2
    rig.close()
    metrics = {name for sample in rig.of_type(Sampled) if sample.job is None for name in sample.values}
    assert metrics >= {
        "cpu_percent",
        "memory_used_bytes",
        "disk_read_bytes_per_s",
        "network_sent_bytes_per_s",
    }
    assert not rig.of_type(Aggregated)


def test_aggregation_reports_a_job_as_it_ends_and_the_node_at_close(make_rig):
    rig = make_rig(monitoring=Monitoring("aggregation", 0.02))
    job = rig.start("sleep 100")
    rig.until(lambda: rig.node._executor.running[job].sampled_rss_bytes and rig.of_type(Aggregated))
    assert [event.job for event in rig.of_type(Aggregated)] == [None]
    rig.node.signal(job, "KILL")
    assert 0 < rig.finish(job).max_rss_bytes < 20 << 20
    rig.close()
    first, of_job, last = rig.of_type(Aggregated)
    assert (of_job.job, of_job.attempt, of_job.values["processes"]) == (job, 1, (1, 1, 1))
    assert last.job is None
    assert last.samples > first.samples


def test_summary_and_choice_of_stats():
    summary = Summary()
    for values in ({"a": 1.0}, {"a": 5.0, "b": 2.0}, {"a": 3.0}):
        summary.add(values)
    assert (summary.samples, summary.values()) == (3, {"a": (1, 3, 5), "b": (2, 2, 2)})
    assert set(MachineSampler(["memory"], "/nowhere").sample()) == {"memory_used_bytes", "memory_percent"}


def test_processes_are_found_by_id_or_name(tmp_path):
    name = f"w{os.urandom(4).hex()}"
    shutil.copy(shutil.which("bash"), tmp_path / name)
    with subprocess.Popen([tmp_path / name, "-c", "echo; read"], stdin=-1, stdout=-1) as child:
        child.stdout.readline()
        assert find_processes(names=[name]) == [child.pid]
        assert child.pid in find_processes([os.getpid()])
        assert find_processes([os.getpid()], children=False) == [os.getpid()]


def test_rapl_survives_wrap_around_and_reset_and_counts_nothing_twice(tmp_path):
    zones = {"intel-rapl:0": "package-0", "intel-rapl:0:0": "core", "intel-rapl-mmio:0": "package-0"}

    def show(joules):
        for zone, name in zones.items():
            folder = tmp_path / "class/powercap" / zone
            folder.mkdir(parents=True, exist_ok=True)
            (folder / "name").write_text(name)
            (folder / "max_energy_range_uj").write_text(str(262_000 * 10**6))
            (folder / "energy_uj").write_text("" if joules is None else str(joules * 10**6))

    show(260_000)
    meter = EnergyMeter(0, str(tmp_path))
    steps = [(261_000, 1000), (500, 2500), (None, 2500), (2500, 4500), (100, 4600), (200_000, 4600)]
    for step, (counter, total) in enumerate(steps, 1):
        show(counter)
        assert meter.joules(10 * step) == pytest.approx(total)


def test_crays_counter_and_none(tmp_path):
    assert EnergyMeter(0, str(tmp_path)).joules(1) is None
    counter = tmp_path / "cray/pm_counters/energy"
    counter.parent.mkdir(parents=True)
    counter.write_text("5000 J 1700000000 us\n")
    sampler = MachineSampler([], str(tmp_path))
    for value, total in ((5700, 700), (40, 740)):
        counter.write_text(f"{value} J 1700000001 us\n")
        assert sampler.sample() == {"energy_joules": total}

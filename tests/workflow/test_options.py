import random
from datetime import timedelta

import pytest

from walkaway.common.errors import InputError
from walkaway.common.units import format_duration, format_size, parse_duration, parse_size
from walkaway.workflow.model.jobs import Resize
from walkaway.workflow.model.settings import Monitoring, Timing
from walkaway.workflow.spec.options import Options

DURATIONS = {
    "90s": 90,
    "0.2s": 0.2,
    "1h30m": 5400,
    "1 hour 5 min": 3900,
    "PT1H30M": 5400,
    "P1DT2S": 86402,
    "30": 1800,
    30: 1800,
    "4:05": 245,
    "4:00:01": 14401,
    "1-2": 93600,
    "1-2:03": 93780,
    "1-0:0:5": 86405,
}
SIZES = {"512M": 512 << 20, "80GB": 80 << 30, "1.5 gib": 3 << 29, "100": 100 << 20, 2: 2 << 20, "7b": 7}


def test_durations_and_sizes():
    assert {text: parse_duration(text) for text in DURATIONS} == DURATIONS
    assert {text: parse_size(text) for text in SIZES} == SIZES
    assert [format_duration(s) for s in (0.2, 3600, 90061)] == ["0:00:01", "1:00:00", "1-01:01:01"]
    assert [format_size(b) for b in (0, 10 << 30, 3 << 29)] == ["0B", "10G", "1.5G"]


@pytest.mark.parametrize("parse", [parse_duration, parse_size])
@pytest.mark.parametrize(
    "value", ["", "-5", -1, True, "1h30", "P1M", "PT", "1,5", "1:2:3:4", float("nan"), 10**400]
)
def test_what_is_neither_is_refused(parse, value):
    with pytest.raises(InputError):
        parse(value)


def test_formatted_values_read_back():
    rng = random.Random(1)
    for _ in range(2000):
        seconds, size = rng.randrange(10**7), rng.randrange(1 << rng.randint(1, 49))
        assert parse_duration(format_duration(seconds)) == seconds
        assert parse_size(format_size(size)) == pytest.approx(size, rel=0.01)


def test_changes_are_keyed_by_stored_names():
    options = Options.of(
        walltime=timedelta(hours=1), max_nodes="3", max_failures="none", chain=2, memory="1G"
    )
    assert options.group_changes() == {"walltime_s": 3600, "max_nodes": 3}
    assert options.limit_changes() == {"max_failures": None, "chain": 2}
    assert options.resize("big") == Resize(group="big", memory_bytes=1 << 30)
    assert Options().resize(None) is None


def test_a_bare_interval_counts_seconds():
    options = Options(lease="5", idle=0, monitor_interval=2, monitor_stats="cpu, disk")
    assert options.timing(Timing()) == Timing(lease_s=5, idle_s=0)
    assert options.monitoring(Monitoring()) == Monitoring(interval_s=2, stats=("cpu", "disk"))


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"wall_time": "1h"}, "Did you mean 'walltime'"),
        ({"max_nodes": 0}, "--max-nodes: must be at least 1"),
        ({"account": "a\nb"}, "--account: .*one line"),
        ({"walltime": "0"}, "--walltime: must be longer"),
    ],
)
def test_refusals(given, message):
    with pytest.raises(InputError, match=message):
        Options.of(**given).group_changes()

"""Resource measurements under JADE's names."""

import contextlib
import json
import os
from collections import defaultdict
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from walkaway.common.errors import InputError
from walkaway.jade.files import local_time, replacing

if TYPE_CHECKING:
    from walkaway.jade.outputs.outcomes import Outcomes

Row = dict[str, Any]
Samples = dict[str, list[Row]]  # By Kind.event. A row has a timestamp, a source and a value for each column.
FIGURES = ("average", "minimum", "maximum")
COLLECTED_FILE = "samples.jsonl"

_MIB = 1 << 20
_CPU_MODES = ("user", "nice", "system", "idle", "iowait", "irq", "softirq", "steal", "guest", "guest_nice")
_MEMORY = ("total", "available", "used", "free", "active", "inactive", "buffers", "cached", "shared", "slab")


class Kind(NamedTuple):
    title: str
    short: str  # On the command line.
    event: str
    metrics: dict[str, str]  # JADE's column to our metric.

    @property
    def viewer(self) -> str:
        return f"{self.title.capitalize()}StatsViewer"

    @property
    def labels(self) -> tuple[str, ...]:
        return ("timestamp", "source", "name") if self.title == "Process" else ("timestamp", "source")

    def is_count(self, column: str) -> bool:
        return not (self.title == "CPU" or column.endswith(("percent", "seconds", "MB/s", "IOPS")))

    def convert(self, values: Mapping[str, float]) -> Row:
        return {
            column: values[metric] / _MIB if column.endswith("MB/s") else values[metric]
            for column, metric in self.metrics.items()
            if metric in values
        }

    def is_in(self, values: Mapping[str, float]) -> bool:
        return any(metric in values for metric in self.metrics.values() if metric != "interval_seconds")


CPU = Kind(
    "CPU", "cpu", "cpu_stats", {"cpu_percent": "cpu_percent"} | {m: f"cpu_{m}_percent" for m in _CPU_MODES}
)
MEMORY = Kind(
    "Memory", "mem", "mem_stats", {"percent": "memory_percent"} | {m: f"memory_{m}_bytes" for m in _MEMORY}
)
DISK = Kind(
    "Disk",
    "disk",
    "disk_stats",
    {
        "elapsed_seconds": "interval_seconds",
        "read_count": "disk_reads",
        "write_count": "disk_writes",
        "read_bytes": "disk_read_bytes",
        "write_bytes": "disk_write_bytes",
        "read_time": "disk_read_ms",
        "write_time": "disk_write_ms",
        "read MB/s": "disk_read_bytes_per_s",
        "write MB/s": "disk_write_bytes_per_s",
        "read IOPS": "disk_reads_per_s",
        "write IOPS": "disk_writes_per_s",
    },
)
NETWORK = Kind(
    "Network",
    "net",
    "net_stats",
    {
        "elapsed_seconds": "interval_seconds",
        "bytes_recv": "network_received_bytes",
        "bytes_sent": "network_sent_bytes",
        "packets_recv": "network_received_packets",
        "packets_sent": "network_sent_packets",
        **{fault: f"network_{fault}" for fault in ("dropin", "dropout", "errin", "errout")},
        "recv MB/s": "network_received_bytes_per_s",
        "sent MB/s": "network_sent_bytes_per_s",
    },
)
PROCESS = Kind("Process", "proc", "process_stats", {"rss": "rss_bytes", "cpu_percent": "cpu_percent"})
NODE_KINDS = (CPU, DISK, MEMORY, NETWORK)
KINDS = (*NODE_KINDS, PROCESS)


def add_sample(
    samples: Samples, unix_s: float, source: str, name: str | None, values: Mapping[str, float]
) -> None:
    """`name` is None for the node's own measurements."""
    kinds = NODE_KINDS if name is None else (PROCESS,)
    for kind in kinds:
        if kind.is_in(values):
            labels = dict(zip(kind.labels, (local_time(unix_s), source, name), strict=False))
            samples.setdefault(kind.event, []).append(labels | kind.convert(values))


def derive_samples(outcomes: "Outcomes") -> Samples:
    samples: Samples = {}
    sources = outcomes.history.sources()
    for runner, each in sorted(outcomes.history.samples, key=lambda pair: pair[1].time):
        name = None if each.job is None else outcomes.names[each.job]
        add_sample(samples, each.time, sources[runner], name, each.values)
    return samples


def derive_summary(outcomes: "Outcomes", samples: Samples) -> list[Row]:
    """The items of stats_summary.json."""
    if outcomes.view.state.settings.monitoring.mode != "aggregation":
        return summarize(samples)
    sources, items = outcomes.history.sources(), []
    for (runner, job, _), aggregate in outcomes.history.aggregates.items():
        kinds = NODE_KINDS if job is None else (PROCESS,)
        for kind in kinds:
            item: Row = {"batch": sources[runner], "type": kind.title}
            if job is not None:
                item |= {"name": outcomes.names[job], "samples": aggregate.samples}
            for figure, index in (("average", 1), ("minimum", 0), ("maximum", 2)):
                values = {metric: extent[index] for metric, extent in aggregate.values.items()}
                item[figure] = kind.convert(values) if kind.is_in(values) else {}
            items.append(item)
    return items


def read_collected(output: str) -> Samples:
    """What `stats collect` has logged so far."""
    samples: Samples = {}
    with open(f"{output}/{COLLECTED_FILE}", "rb") as log:
        for line in log:
            with contextlib.suppress(ValueError, TypeError):  # Cut short by a kill.
                add_sample(samples, *json.loads(line))
    return samples


def summarize(samples: Samples) -> list[Row]:
    items = []
    for kind in KINDS:
        subjects = defaultdict[tuple[str, ...], list[Row]](list)
        for row in samples.get(kind.event, ()):
            subjects[tuple(row[label] for label in kind.labels[1:])].append(row)
        for (source, *name), rows in subjects.items():
            item: Row = {"batch": source, "type": kind.title}
            if name:
                item["name"] = name[0]
            item |= {figure: {} for figure in FIGURES}
            for column in kind.metrics:
                if values := [row[column] for row in rows if row.get(column) is not None]:
                    item["average"][column] = sum(values) / len(values)
                    item["minimum"][column], item["maximum"][column] = min(values), max(values)
            items.append(item)
    return items


def write_parquet(output: str, samples: Samples) -> None:
    for kind in KINDS:
        if not (rows := samples.get(kind.event)):
            continue
        from walkaway.eventstore.packs.duck import connect, sql_text

        types = dict.fromkeys(kind.labels, "VARCHAR")
        types |= {column: "BIGINT" if kind.is_count(column) else "DOUBLE" for column in kind.metrics}
        select = f"select unnest(from_json(?::varchar, {sql_text(json.dumps([types]))}), recursive := true)"
        options = f"format parquet, kv_metadata {{pandas: {sql_text(_pandas_metadata(types))}}}"
        with replacing(f"{output}/events/{kind.event}.parquet") as temporary, connect() as connection:
            connection.execute(f"copy ({select}) to {sql_text(temporary)} ({options})", [json.dumps(rows)])


def _pandas_metadata(types: dict[str, str]) -> str:
    """It makes pandas take the timestamp for the index."""
    kinds = {"VARCHAR": ("unicode", "object"), "BIGINT": ("int64", "int64"), "DOUBLE": ("float64", "float64")}
    columns = [
        {"name": name, "field_name": name, "pandas_type": kinds[sql][0], "numpy_type": kinds[sql][1]}
        | {"metadata": None}
        for name, sql in types.items()
    ]
    return json.dumps(
        {"index_columns": ["timestamp"], "column_indexes": [], "columns": columns, "pandas_version": "2.0.0"}
    )


def read_parquet(output: str) -> Samples:
    import duckdb

    from walkaway.eventstore.packs.duck import connect, plain_path, sql_text

    samples: Samples = {}
    for kind in KINDS:
        path = os.path.abspath(f"{output}/events/{kind.event}.parquet")
        if not os.path.exists(path):
            continue
        try:
            literal = sql_text(f"{plain_path(os.path.dirname(path))}/{kind.event}.parquet")
            with connect() as connection:
                cursor = connection.execute(f"from read_parquet({literal}, hive_partitioning = false)")
                names = [column[0] for column in cursor.description]
                samples[kind.event] = [dict(zip(names, row, strict=True)) for row in cursor.fetchall()]
        except duckdb.Error as error:
            raise InputError(f"{path} cannot be read ({error}). Restore or remove it.") from None
    return samples

"""JADE's readers of resource statistics."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, ClassVar

from walkaway.jade.events import EventsSummary
from walkaway.jade.files import file_stem, put
from walkaway.jade.outputs import statistics
from walkaway.jade.outputs.plots import Series, page
from walkaway.jade.outputs.statistics import FIGURES, Kind, Row
from walkaway.jade.tables import format_bytes, format_table, printable
from walkaway.workflow.jade.files import FilePath


class StatsViewerBase:
    kind: ClassVar[Kind]

    def __init__(self, events: EventsSummary) -> None:
        self._events = events
        self._rows = events.samples.get(self.kind.event, [])

    @classmethod
    def metric(cls) -> str:
        return cls.kind.title

    @classmethod
    def get_printable_value(cls, field: str, val: Any) -> str:
        if not isinstance(val, int | float):
            return "" if val is None else str(val)
        if "bytes" in cls.kind.metrics.get(field, "") and cls.kind.is_count(field):
            return format_bytes(val)
        return f"{val:.3f}"

    def iter_batch_names(self) -> Iterator[str]:
        return iter(dict.fromkeys(item["batch"] for item in self.get_stats_summary()))

    def get_dataframe(self, batch: str) -> Any:
        frame = self._events.get_dataframe(self.kind.event)
        return frame if frame.empty else frame[frame["source"] == batch]

    def get_stats_summary(self) -> list[Row]:
        return [item for item in self._events.stats_summary if item["type"] == self.kind.title]

    def show_stats(self, show_all_timestamps: bool = True) -> None:
        print(self.describe(show_all_timestamps))

    def show_stat_totals(self, stats_to_total: Iterable[str]) -> None:
        print(self._totals(list(stats_to_total)))

    def describe(self, every_sample: bool) -> str:
        """Empty if nothing of this kind was measured."""
        parts = []
        samples = defaultdict[tuple[str, str | None], list[Row]](list)
        if every_sample:
            for row in self._rows:
                samples[row["source"], row.get("name")].append(row)
        for item in self.get_stats_summary():
            if columns := list(item["average"]):
                lines = [(row["timestamp"], row) for row in samples[item["batch"], item.get("name")]]
                lines += [(figure.capitalize(), item[figure]) for figure in FIGURES]
                title = " ".join([self.kind.title, item["batch"], item.get("name", "")])
                parts.append(f"{printable(title.strip())}\n{self._table('stat', columns, lines)}\n")
        if self._rows and self.kind in (statistics.DISK, statistics.NETWORK):
            parts.append(self._totals(list(filter(self.kind.is_count, self.kind.metrics))))
        return "\n".join(parts)

    def _totals(self, columns: list[str]) -> str:
        lines = []
        for batch in [*self.iter_batch_names(), "total"]:
            rows = [row for row in self._rows if batch in (row["source"], "total")]
            lines.append((batch, {column: sum(row.get(column) or 0 for row in rows) for column in columns}))
        return f"{self.kind.title} totals\n{self._table('source', columns, lines)}\n"

    def _table(self, corner: str, columns: list[str], lines: list[tuple[str, Row]]) -> str:
        cells = ([label, *(self.get_printable_value(c, row.get(c)) for c in columns)] for label, row in lines)
        return format_table([corner, *columns], cells)

    def plot_to_file(self, output_dir: FilePath) -> list[str]:
        """A page for each node, or for each metric of the jobs' processes. Returns their paths."""
        pages: dict[str, dict[str, dict[str, Series]]] = {}
        for row in self._rows:
            for column in self.kind.metrics:
                if row.get(column) is not None:
                    subject, line = (column, row["name"]) if "name" in row else (row["source"], column)
                    series = pages.setdefault(subject, {}).setdefault(column, {}).setdefault(line, [])
                    series.append((row["timestamp"], row[column]))
        paths = []
        for subject, charts in pages.items():
            paths.append(os.path.join(output_dir, f"{self.kind.viewer}__{file_stem(subject)}.html"))
            put(paths[-1], page(f"{self.kind.title}: {subject}", charts, self.get_printable_value))
        return paths


class CpuStatsViewer(StatsViewerBase):
    kind = statistics.CPU


class DiskStatsViewer(StatsViewerBase):
    kind = statistics.DISK


class MemoryStatsViewer(StatsViewerBase):
    kind = statistics.MEMORY


class NetworkStatsViewer(StatsViewerBase):
    kind = statistics.NETWORK


class ProcessStatsViewer(StatsViewerBase):
    kind = statistics.PROCESS


VIEWERS = (CpuStatsViewer, DiskStatsViewer, MemoryStatsViewer, NetworkStatsViewer, ProcessStatsViewer)


def describe_stats(
    events: EventsSummary, viewers: Iterable[type[StatsViewerBase]] = VIEWERS, *, every_sample: bool = False
) -> str:
    parts = filter(None, (viewer(events).describe(every_sample) for viewer in viewers))
    return "\n".join(parts) or "No such statistics were recorded."

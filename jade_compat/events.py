"""JADE's structured events: how a job logs them, and how a script reads them afterwards."""

import glob
import json
import logging
import os
import sys
import time
import traceback
from collections.abc import Iterator
from functools import cached_property
from importlib import import_module
from typing import TYPE_CHECKING, Any, Self

import msgspec

from walkaway.common.errors import InputError, WalkawayError
from walkaway.jade.files import holds_workflow, local_time
from walkaway.jade.outputs import statistics
from walkaway.jade.tables import format_table, printable
from walkaway.workflow.jade.files import FilePath, load_data

if TYPE_CHECKING:
    from walkaway.jade.outputs.outcomes import Outcomes

EVENT_CATEGORY_ERROR = "Error"
EVENT_CATEGORY_HPC = "HPC"
EVENT_CATEGORY_RESOURCE_UTIL = "ResourceUtilization"
EVENT_NAME_UNHANDLED_ERROR = "unhandled_error"

_LOGGER = "walkaway.jade.events"


class StructuredLogEvent:
    def __init__(self, source: str, category: str, name: str, message: str, **data: Any) -> None:
        self.source, self.category, self.name, self.message = source, category, name, message
        self.event_class = type(self).__name__
        self.timestamp = data.pop("timestamp", None) or local_time(time.time())
        self.data = data

    @classmethod
    def deserialize(cls, record: dict[str, Any]) -> Self:
        event = cls.__new__(cls)
        vars(event).update(record)
        return event

    def base_field_names(self) -> list[str]:
        return ["timestamp", "source", "message"]

    def field_names(self) -> list[str]:
        return [*self.base_field_names(), *self.data]

    def values(self) -> list[Any]:
        return [self.timestamp, self.source, self.message, *self.data.values()]

    def to_dict(self) -> dict[str, Any]:
        return dict(vars(self))

    def __str__(self) -> str:
        return json.dumps(self.to_dict(), sort_keys=True, default=str)


class StructuredErrorLogEvent(StructuredLogEvent):
    """Made in an `except` block, it records the exception and where it was raised."""

    def __init__(self, source: str, category: str, name: str, message: str, **data: Any) -> None:
        kind, error, trace = sys.exc_info()
        if trace is not None and "exception" not in data:
            frame = traceback.extract_tb(trace)[-1]
            data |= {"exception": str(kind), "error": str(error)}
            data |= {"filename": os.path.basename(frame.filename), "lineno": frame.lineno}
        super().__init__(source, category, name, message, **data)


def setup_event_logging(filename: FilePath, mode: str = "w") -> logging.Logger:
    """Events that a job logs to job-outputs/<name>/events.log join those of the run."""
    logger = logging.getLogger(_LOGGER)
    for handler in list(logger.handlers):
        logger.removeHandler(handler)
        handler.close()
    logger.addHandler(logging.FileHandler(filename, mode, encoding="utf-8"))
    logger.setLevel(logging.INFO)
    logger.propagate = False
    return logger


def log_event(event: StructuredLogEvent) -> None:
    logging.getLogger(_LOGGER).info("%s", event)


class EventsSummary:
    """A walkaway folder is read from its history, so also mid-run. Any other is read from events/."""

    RESOURCE_STATS = frozenset(kind.event for kind in statistics.KINDS)

    def __init__(
        self, output_dir: FilePath, preload: bool = False, optimize_resoure_stats: bool = True
    ) -> None:
        self.output = os.fspath(output_dir)
        if not os.path.isdir(os.path.join(self.output, "events")):
            raise InputError(f"{self.output} has no events/. Name the output folder of a run with -o.")

    @classmethod
    def of(cls, outcomes: "Outcomes") -> Self:
        summary = cls(outcomes.view.layout.root)
        summary._outcomes = outcomes
        return summary

    @cached_property
    def _outcomes(self) -> "Outcomes | None":
        from walkaway.jade.outputs.outcomes import Outcomes
        from walkaway.reports.workflow_view import read

        return Outcomes(read(self.output)) if holds_workflow(self.output) else None

    @cached_property
    def samples(self) -> statistics.Samples:
        if self._outcomes is not None:
            return statistics.derive_samples(self._outcomes)
        if self._files(statistics.COLLECTED_FILE):
            return statistics.read_collected(self.output)
        return statistics.read_parquet(self.output)

    @cached_property
    def stats_summary(self) -> list[statistics.Row]:
        """The items of stats_summary.json."""
        if self._outcomes is not None:
            return statistics.derive_summary(self._outcomes, self.samples)
        aggregated = [item for path in self._files("stats/*_resource_stats.json") for item in load_data(path)]
        return aggregated or statistics.summarize(self.samples)

    @cached_property
    def events(self) -> list[StructuredLogEvent]:
        from walkaway.jade.outputs.log_events import derive_events

        records = self._read_event_files() if self._outcomes is None else derive_events(self._outcomes)
        classes = {"StructuredErrorLogEvent": StructuredErrorLogEvent}
        return [classes.get(each["event_class"], StructuredLogEvent).deserialize(each) for each in records]

    def _read_event_files(self) -> list[dict[str, Any]]:
        from walkaway.jade.outputs.log_events import LoggedEvent

        records = []
        for path in self._files("events/*.json"):
            try:
                records += msgspec.to_builtins(msgspec.convert(load_data(path), list[LoggedEvent]))
            except msgspec.ValidationError as error:
                raise InputError(f"{path} is not a list of events ({error}). Restore or remove it.") from None
        return records

    def _files(self, pattern: str) -> list[str]:
        return sorted(glob.glob(os.path.join(glob.escape(self.output), pattern)))

    def iter_events(self, name: str) -> Iterator[StructuredLogEvent]:
        if name in self.RESOURCE_STATS:
            for row in self.samples.get(name, ()):
                data = {key: value for key, value in row.items() if key not in ("timestamp", "source")}
                event = StructuredLogEvent(row["source"], EVENT_CATEGORY_RESOURCE_UTIL, name, "A sample")
                event.timestamp, event.data = row["timestamp"], data
                yield event
        yield from (event for event in self.events if event.name == name)

    def list_events(self, name: str) -> list[StructuredLogEvent]:
        return list(self.iter_events(name))

    def list_unique_names(self) -> list[str]:
        return sorted({event.name for event in self.events})

    def list_unique_categories(self) -> list[str]:
        return sorted({event.category for event in self.events})

    def names_in_category(self, category: str) -> list[str]:
        return sorted({event.name for event in self.events if event.category == category})

    def get_dataframe(self, name: str) -> Any:
        """The periodic samples of one kind, such as "cpu_stats", as a pandas DataFrame."""
        try:
            pandas = import_module("pandas")
        except ImportError:
            raise WalkawayError("A DataFrame needs pandas. Install it with `pip install pandas`.") from None
        rows = self.samples.get(name)
        return pandas.DataFrame(rows).set_index("timestamp") if rows else pandas.DataFrame()

    def get_bytes_consumed(self) -> int:
        """The size of the whole output folder."""
        from walkaway.jade.outputs.log_events import folder_bytes

        return folder_bytes(self.output)

    def get_config_exec_time(self) -> float:
        """Seconds from the submission to the end of the last job."""
        from datetime import datetime

        marks = self.list_events("submit_completed")
        if len(marks) < 2:
            raise InputError(f"{self.output} records no end of the run. Wait until it is complete.")
        first, last = (datetime.fromisoformat(marks[index].timestamp) for index in (0, -1))
        return (last - first).total_seconds()

    def to_json(self) -> str:
        return json.dumps([event.to_dict() for event in self.events], indent=2)

    def describe(self, name: str) -> str:
        events = self.list_events(name)
        if not events:
            return printable(f"No event is named {name}.")
        keys = list(dict.fromkeys(key for event in events for key in event.data))
        rows = ([*event.values()[:3], *(event.data.get(key, "") for key in keys)] for event in events)
        table = format_table([*events[0].base_field_names(), *keys], rows)
        return f"{printable(f'Events named {name} in {self.output}')}\n{table}\nTotal events: {len(events)}\n"

    def describe_category(self, category: str) -> str:
        tables = map(self.describe, self.names_in_category(category))
        return "\n".join(tables) or printable(f"No event is in the category {category}.")

    def show_events(self, name: str) -> None:
        print(self.describe(name))

    def show_events_in_category(self, category: str) -> None:
        print(self.describe_category(category))

    def show_event_names(self) -> None:
        print(printable(f"Names:  {' '.join(self.list_unique_names())}"))

    def show_event_categories(self) -> None:
        print(printable(f"Categories:  {' '.join(self.list_unique_categories())}"))
